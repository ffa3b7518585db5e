"""A finished store of many small members takes few files, and goes on as any other."""

import json
from functools import partial

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import Process, Study, param, state
from prefect_ensemble.cli import main
from prefect_ensemble.engine.planning.decision import decide
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.planning.sizing import choose_blocking
from prefect_ensemble.store.catalog import find_catalog, read_catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import in_memory, locate
from tests.support import calls, clock, results, run, write


class Tank(Process):
    inflow: int = param()
    level: float = state()

    def initialize(self, ctx):
        self.level = 0.0

    def step(self, ctx):
        calls["steps"] += 1
        self.level += self.inflow


def tanks(count=64, stop=2):
    """In blocks of one, as slow members are."""
    return Study(model=Tank, clock=clock(stop), sweep={"inflow": list(range(count))}, batch_size=1)


def assert_filled(place, count, stop):
    expected = np.outer(np.arange(count), np.arange(stop + 1))
    np.testing.assert_array_equal(results(place).level, expected)


@pytest.mark.slow
def test_plan_counts_the_files_and_a_finished_store_has_fewer_than_members(tmp_path, capfd):
    text = "{model: sir, clock: {stop: 2, step: 1}, replicates: 80, batch_size: 1, store: out/s}"
    file = write(tmp_path, s_yaml=text)
    assert main(["plan", str(file), "--json"]) == 0
    plan = json.loads(capfd.readouterr().out)
    run(Study.from_file(file), tmp_path / "out/s")
    count = len(list((tmp_path / "out").rglob("*")))
    assert count < 80 < 5 * 80 < plan["files"]
    assert plan["files_at_end"] == pytest.approx(count, rel=0.25)
    assert (xr.open_zarr(tmp_path / "out/s").infected[:, 0] == 1).all()
    assert run(Study.from_file(file), locate(tmp_path / "out/s")).cached == 80


def test_a_packed_store_is_divided_for_much_work_and_continues_from_its_last_states():
    run(tanks(), place := in_memory())
    assert read_catalog(place).is_packed
    assert decide(Setup(tanks(), place), here=True).blocking is None
    assert decide(Setup(tanks(65), place), here=True).blocking is None
    assert decide(Setup(tanks(66), place), here=True).blocking.block == 1
    assert run(tanks(65), place).computed == 1
    setup = Setup(tanks(65, stop=12), place)
    assert decide(setup, here=True).blocking.block == 1
    calls.clear()
    run(tanks(65, stop=12), place)
    assert 65 * 10 <= calls["steps"] < 65 * 11
    assert_filled(place, 65, 12)
    assert len(place.volume.contents) < 65


@pytest.mark.slow
def test_a_kill_at_any_write_of_packing_loses_nothing(monkeypatch):
    place, moments = in_memory(), []

    def noted(write, *arguments):
        write(*arguments)
        if moments or getattr(find_catalog(place), "working_block", None):
            moments.append(dict(place.volume.contents))

    for name in ("put", "delete"):
        monkeypatch.setattr(place.volume, name, partial(noted, getattr(place.volume, name)))
    run(tanks(), place)
    assert len(moments) > 3 * 64
    # Old files go one by one, and the deletions within one array are alike.
    sizes = np.diff([len(each) for each in moments], prepend=0)
    for number in [n for n, change in enumerate(sizes) if change >= 0 or n % 16 == 0]:
        left = in_memory()
        left.volume.contents.update({k: v for k, v in moments[number].items() if ".lock" not in k})
        assert_filled(left, 64, 2)
        assert run(tanks(), left).cached == 64
        assert len(left.volume.contents) < 32


def test_many_files_are_deleted_with_their_folders_and_no_other_is(tmp_path):
    place, keys = locate(tmp_path / "s.zarr"), [f"s.zarr/x/c/{n // 3}/{n % 3}" for n in range(451)]
    for key in keys:
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).touch()
    with Lease(place) as writer:
        place.volume.delete_all(keys[:-1], writer.grant)
    left = sorted(each.name for each in (tmp_path / "s.zarr/x/c").rglob("*"))
    assert left == ["0", "150"]


def test_very_many_slow_members_share_blocks_from_the_start():
    setup = Setup(tanks().replace(batch_size=None), in_memory())
    catalog = decide(setup, here=True).after.but(members=100_000, seconds_per_member=60.0)
    assert choose_blocking(setup.experiment, catalog).block == 16
