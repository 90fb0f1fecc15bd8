"""Other releases, and the package index."""
