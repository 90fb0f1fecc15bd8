"""Runs PTX with NumPy, every thread of a grid at once. It knows nothing of HLO or of XLA."""
