"""Inside the worker: stages, passes, figures and recordings."""
