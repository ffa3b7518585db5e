"""What other programs expect of the files that they are given."""

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import Process, Study, export_results, param, simulate, state


class Pond(Process):
    depth: float = param(1.0)
    level: float = state(attrs={"is_gauged": True})

    def initialize(self, ctx):
        self.level = self.depth


STUDY = Study(model=Pond, clock={"stop": 1, "step": 1}, sweep={"depth": [1.0, 2.0]})


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_each_variable_names_its_coordinates_as_cf_asks(tmp_path, name):
    simulate(STUDY, tmp_path / "s.zarr")
    out = export_results(tmp_path / "s.zarr", tmp_path / name)
    with xr.open_dataset(out, decode_cf=False) as raw:
        assert raw.attrs["Conventions"].startswith("CF-")
        named = set(raw.level.attrs["coordinates"].split())
    assert named == {"depth", "replicate", "status", "end_time", "error"}


def test_statistics_name_the_conventions_too(tmp_path):
    simulate(STUDY, tmp_path / "s.zarr")
    out = export_results(tmp_path / "s.zarr", tmp_path / "out.nc", quantiles=0.5)
    assert xr.load_dataset(out).attrs["Conventions"].startswith("CF-")


def test_results_with_a_boolean_attribute_are_saved_as_netcdf(tmp_path):
    simulate(STUDY).to_netcdf(tmp_path / "out.nc", engine="netcdf4")
    level = xr.load_dataset(tmp_path / "out.nc").level
    assert level.attrs["is_gauged"] == 1
    np.testing.assert_array_equal(level, [[1, 1], [2, 2]])
