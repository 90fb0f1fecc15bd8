"""Runs a module on the CPU, and compares values."""
