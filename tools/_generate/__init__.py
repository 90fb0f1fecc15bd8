"""Writes a test's checks from what its RUN lines print, for `hlo-lit new` and `hlo-lit update`."""
