"""External programs: input files in, result files out."""
