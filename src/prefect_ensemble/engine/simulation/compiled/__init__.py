"""Models with `compiled = True`: their own methods, and the loop around them, run by Numba."""
