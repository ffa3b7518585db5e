"""Importing this loads all of Numba, most of which waits for the first function to be compiled."""

import numba

numba.njit("void()")(lambda: None)
