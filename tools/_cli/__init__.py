"""What the commands share: options, messages and parallel work."""
