"""Studies: what to run, on which clock, for which members, and what to keep."""
