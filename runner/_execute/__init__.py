"""Runs a module, or a GPU's thunks and PTX, and compares values."""
