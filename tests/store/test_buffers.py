"""Snapshots on their way to chunks: scalars that wait for each other, and large fields."""

import numpy as np
import xarray as xr

from prefect_ensemble import Process, Study, param, state
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import in_memory
from tests.support import clock, results, run


class Counter(Process):
    number: int = param()
    count: float = state()

    def initialize(self, ctx):
        self.count = 100 * self.number if self.number == 3 else 100.0 * self.number

    def step(self, ctx):
        if (self.number, ctx.step) == (7, 4):
            raise RuntimeError("lost count")
        ctx.stop((self.number, ctx.step) == (5, 1))
        self.count += 1


def test_scalars_keep_their_places_beside_members_that_are_cast_stop_or_fail():
    place, encoding = in_memory(), {"count": {"chunks": {"member": 512, "time": 4}}}
    sweep = {"number": list(range(400))}
    run(Study(model=Counter, clock=clock(6), sweep=sweep, encoding=encoding, retries=1), place)
    expected = np.add.outer(100.0 * np.arange(400), np.arange(7))
    expected[5, 3:] = expected[7, 5:] = np.nan
    np.testing.assert_array_equal(results(place)["count"], expected)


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
