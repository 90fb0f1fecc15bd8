"""Is this bad, and in the same way? For reduce, blame and releases."""
