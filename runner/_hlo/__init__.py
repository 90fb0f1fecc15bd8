"""The typed model of HLO, and the only code that knows HLO's syntax."""
