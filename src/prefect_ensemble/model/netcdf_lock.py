"""The NetCDF and HDF5 libraries crash when two threads are inside, even on different files."""

import threading

NETCDF_LOCK = threading.RLock()
"""Held from the opening of a file to its closing. xarray's own locks do not cover all of that."""
