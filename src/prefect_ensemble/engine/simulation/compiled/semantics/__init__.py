"""Where Numba differs from the interpreter: giving Python's answer or error, or a refusal."""
