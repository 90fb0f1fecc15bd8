"""Reading and comparing listings."""
