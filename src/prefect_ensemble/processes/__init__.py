"""Child processes, none of which outlives the process that started it, even a killed one."""
