"""Finding and running FileCheck."""
