"""A chunk that a purge has removed, or a copy has cut short, is never a result."""

import pickle

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import (
    EnsembleError,
    Process,
    Study,
    export_results,
    index,
    param,
    simulate,
    state,
)
from prefect_ensemble.store import losses
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import in_memory, locate
from prefect_ensemble.store.results import open_place, open_results
from prefect_ensemble.store.verify import find_faults
from tests.support import clock, copy_of, results, run


class Herd(Process):
    births: int = param()
    field: np.ndarray = index()
    size: int = state()
    ages: np.ndarray = state(dims="animal")
    grass: np.ndarray = state(dims="field")

    def initialize(self, ctx):
        self.field, self.grass = np.array([10, 20]), np.ones(2)
        self.size, self.ages = 2, np.zeros(2, int)

    def step(self, ctx):
        self.size += self.births * (ctx.step > 3)
        self.ages = np.arange(self.size)


def herd(stop=6, births=(0, 1, 2)):
    return Study(model=Herd, clock=clock(stop), sweep={"births": list(births)}, batch_size=1)


def chunks_of(place):
    keys = place.volume.sizes(place.name)
    return sorted(key for key in keys if not key.endswith("zarr.json"))


@pytest.fixture(scope="module")
def finished():
    run(herd(), place := in_memory())
    return place


@pytest.mark.slow
@pytest.mark.parametrize("rest", [None, b"cut short"])
def test_whichever_chunk_is_lost_no_wrong_number_is_read_and_a_run_mends_it(finished, rest):
    expected = results(finished)
    assert expected["size"].values[:, -1].tolist() == [2, 4, 6]
    keys = [key for key in chunks_of(finished) if not key.startswith("status")]
    assert "ages_animal_length/c/0/0" in keys  # whose lengths are all usual
    # One block stands for all, but for the lengths.
    for key in [key for key in keys if ("/c/0" not in key and "/c/1" not in key) or "c/0/0" in key]:
        place = copy_of(finished)
        del place.volume.contents[f"{place.name}/{key}"]
        if rest is not None:
            place.volume.contents[f"{place.name}/{key}"] = rest
        with pytest.raises(ValueError if rest else EnsembleError):
            results(place)
        faults = find_faults(place, read_catalog(place))
        assert faults.by_block or faults.in_labels, key
        assert run(herd(), place).computed == len(faults.by_block), key
        assert results(place).equals(expected), key


@pytest.mark.slow
@pytest.mark.parametrize("key", ["size/c/2/0", "ages_animal_length/c/2/0"])
def test_lazy_reading_in_another_process_and_an_export_raise(tmp_path, key, monkeypatch, caplog):
    store = tmp_path / "s.zarr"
    run(herd(), store)
    opened = pickle.loads(pickle.dumps(open_results(store)))
    (store / key).unlink()
    assert opened.ages[1, -1].values[:4].tolist() == [0, 1, 2, 3]
    with pytest.raises(EnsembleError, match=r"missing.*run the study again"):
        opened.load()
    with pytest.raises(EnsembleError, match=key):
        export_results(store, tmp_path / "out.zarr")
    monkeypatch.setattr(losses, "_MOST_FILES_READ", 0)
    assert run(herd(), store).computed == 1
    assert caplog.text.count("has lost results of 1 member") == 1
    assert export_results(store, tmp_path / "out.zarr").exists()


def test_a_lost_score_is_neither_read_nor_exported(tmp_path):
    store, counts = tmp_path / "s.zarr", xr.DataArray([2.0, 3.0], {"time": [1, 6]}, name="size")
    scored = {"name": "count", "data": counts, "compare": "size", "metrics": ["rmse"]}
    simulate(herd().replace(validation=scored), store)
    (store / "count__size__rmse/c.0").unlink()
    with pytest.raises(EnsembleError, match="missing"):
        open_results(store).load()
    with pytest.raises(EnsembleError, match="missing"):
        export_results(store, tmp_path / "out.zarr")


def test_a_filter_starts_again_as_a_whole():
    counts = xr.DataArray([2.0, 3.0], {"time": [1, 2]}, name="infected")
    study = Study(
        model="sir",
        clock=clock(3),
        sweep={"beta": [0.2, 0.4, 0.6, 0.8]},
        validation={"name": "ward", "data": counts, "compare": "infected", "error": {"normal": 1}},
        assimilate={"observations": "ward", "update": ["infected"]},
        encoding={"infected": {"chunks": {"member": 2}}},
    )
    run(study, place := in_memory())
    expected = results(place)
    del place.volume.contents[f"{place.name}/infected/c/1/0"]
    assert run(study, place).computed == 4
    assert results(place).equals(expected)


def test_members_that_come_later_have_all_their_lengths_too(finished):
    place = copy_of(finished)
    run(herd(births=(0, 1, 2, 3)).replace(sweep={"births": [0]}, replicates=2), place)
    del place.volume.contents[f"{place.name}/ages_animal_length/c/3/0"]
    assert list(find_faults(place, read_catalog(place)).by_block) == [3]


def test_the_checkpoints_show_lost_lengths_in_a_store_of_an_earlier_release(finished):
    place = copy_of(finished)
    with Lease(place) as writer:
        read_catalog(place).but(complete_lengths=[]).publish(writer)
        for block in (0, 2):  # the first is one that the release left out
            writer.delete(f"ages_animal_length/c/{block}/0")
    assert list(find_faults(place, read_catalog(place)).by_block) == [2]
    assert run(herd(), place).computed == 1
    assert results(place).equals(results(finished))


def test_chunks_that_no_member_has_reached_are_not_missed(tmp_path):
    run(herd(), tmp_path / "s.zarr")
    run(herd(stop=9, births=[1]), tmp_path / "s.zarr")
    found = open_place(locate(tmp_path / "s.zarr"), grid=False, mask=True).load()
    np.testing.assert_array_equal(found["size"][:, -1], [np.nan, 7, np.nan])
