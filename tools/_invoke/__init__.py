"""The ways in which tools ask the compiler, all through its one client."""
