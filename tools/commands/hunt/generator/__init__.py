"""Makes valid modules at random: new ones, and mutants of others."""
