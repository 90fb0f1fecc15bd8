"""Finds the pass behind a fault, and flags that avoid it. For blame and hunt."""
