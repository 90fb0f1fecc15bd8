"""What fits: the largest size of a program, and a table of its settings."""
