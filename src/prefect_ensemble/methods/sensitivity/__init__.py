"""The designs of sensitivity analysis, and their indices, through SALib."""
