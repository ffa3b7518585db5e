"""What Numba builds into machine code, and keeping stale machine code from being run."""
