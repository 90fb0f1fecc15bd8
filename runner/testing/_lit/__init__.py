"""Our additions to lit."""
