"""Large outputs, whose members each fill several chunks."""

import numpy as np
import xarray as xr

from prefect_ensemble import Process, Study, param, state
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import in_memory
from tests.support import clock, results, run


class Sheet(Process):
    rise: float = param(1.0)
    height: np.ndarray = state(dims=("y", "x"))

    def initialize(self, ctx):
        self.height = np.zeros((250, 250))

    def step(self, ctx):
        self.height += self.rise


def sheets(stop, rises):
    encoding = {"height": {"chunks": {"time": 1}}}
    return Study(model=Sheet, clock=clock(stop), sweep={"rise": rises}, encoding=encoding)


def test_large_chunks_lie_in_one_folder_and_their_store_grows(tmp_path):
    run(sheets(1, [1, 2]), tmp_path / "s.zarr")
    run(sheets(2, [1, 2, 3]), tmp_path / "s.zarr")
    assert not any(each.is_dir() for each in (tmp_path / "s.zarr/height").iterdir())
    height = xr.open_zarr(tmp_path / "s.zarr").height
    np.testing.assert_array_equal(height.min(["y", "x"]), np.outer([1, 2, 3], range(3)))


def test_lengths_that_an_interrupted_run_left_in_a_later_chunk_are_written_over():
    place = in_memory()
    run(sheets(1, [1]), place)
    rows = read_catalog(place).lengths_of("height")[0]
    left = f"{place.name}/{rows.key((0, 2))}"
    place.volume.contents[left] = rows.encode(np.array([[7]]))
    run(sheets(2, [1]), place)
    assert rows.read_chunk(place, (0, 2)).item() == 250
    assert (results(place).height[0, 2] == 2).all()
