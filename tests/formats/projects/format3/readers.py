import numpy as np
import xarray as xr


def series(path):
    values = np.loadtxt(path)
    return xr.DataArray(values, {"time": np.arange(len(values))}, name="rain")
