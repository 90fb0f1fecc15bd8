"""Snapshots of compiled programs: their files, their comparison, and the report of a run."""
