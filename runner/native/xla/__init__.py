"""XLA's classes as Python objects: modules, passes, flags and the cost model."""
