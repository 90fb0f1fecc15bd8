"""From a user's bytes to XLA's modules."""
