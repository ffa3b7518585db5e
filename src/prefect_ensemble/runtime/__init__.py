"""Where work is done: the supervisor, its executors, and their workers."""
