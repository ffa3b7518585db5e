"""What `open_results` returns works with xarray as any dataset does."""

import numpy as np
import xarray as xr

from prefect_ensemble import simulate
from tests.support import walk


def test_stores_of_different_sizes_can_be_aligned(tmp_path):
    few, many = (simulate(walk(drift=range(n)), tmp_path / f"{n}.zarr").position for n in (2, 3))
    padded, _ = xr.align(few, many, join="outer")
    np.testing.assert_array_equal(padded[:2], many[:2])
    assert padded.load()[2].isnull().all()
