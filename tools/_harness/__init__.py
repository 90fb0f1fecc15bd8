"""Runs a suite's tests with hlo-opt or FileCheck altered."""
