"""What a caller asks for, and the command line that says so."""
