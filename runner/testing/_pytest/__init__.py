"""pytest's two plugins, and the fixture."""
