import numpy as np
import xarray as xr

from prefect_ensemble._compat.xarray import LazyArray


class Products(LazyArray):
    shape, dtype = (1000, 1000), np.dtype(int)

    def __init__(self):
        self.values_read = 0

    def _read(self, key):
        values = np.multiply.outer(*(np.arange(1000)[part] for part in key))
        self.values_read += values.size
        return values


def test_only_what_is_selected_is_read():
    products = Products()
    chosen = xr.Variable(["x", "y"], products.as_data()).isel(x=[2, 900], y=slice(3, 5))
    assert products.values_read == 0
    assert chosen.values.tolist() == [[6, 8], [2700, 3600]]
    assert products.values_read == 4
