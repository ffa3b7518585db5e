"""One file for each algorithm, on arrays alone: no store, study or executor."""
