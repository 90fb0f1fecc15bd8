"""XLA's errors."""


class StatusError(Exception):
    """An absl::Status that is not OK. Its text is XLA's message."""
