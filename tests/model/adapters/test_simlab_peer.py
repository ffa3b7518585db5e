"""Comparisons with xarray-simlab's own runner, in the last environment that it works in."""

import json
import shutil

import numpy as np
import pytest

from prefect_ensemble import InputError, SimlabModel, open_results, simulate, study_from_setup
from tests.model.adapters.conftest import run_in_peer
from tests.model.adapters.simlab_models import cases

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("simlab")]
CASES = cases()


@pytest.fixture(scope="module")
def old_stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    finished = run_in_peer("simlab", "tests.model.adapters.simlab_models", folder)
    assert finished.returncode == 0, finished.stderr
    return folder


def assert_same(ours, theirs, names, batch_dim):
    assert names
    for name in names:
        mine, expected = ours[name], theirs[name]
        mine = mine.swap_dims(member=batch_dim) if batch_dim else mine.isel(member=0)
        assert mine.dims == expected.dims, name
        np.testing.assert_array_equal(mine, expected, err_msg=name, strict=True)
        assert mine.attrs == expected.attrs
        for dim in set(expected.dims).intersection(expected.coords) - {batch_dim}:
            np.testing.assert_array_equal(ours[dim], theirs[dim])


@pytest.mark.parametrize("name", CASES)
def test_same_numbers_dimensions_types_and_attributes(old_stores, name):
    model, setup, batch_dim, hooks = CASES[name]
    ours = simulate(study_from_setup(setup, SimlabModel(model, hooks=hooks), batch_dim=batch_dim))
    outputs = ["__".join(key) for key in setup.xsimlab.output_vars]
    assert_same(ours, open_results(old_stores / f"{name}.zarr"), outputs, batch_dim)


def test_fastscape_killed_and_resumed(old_stores, tmp_path):
    killed = run_in_peer("fastscape", "tests.model.adapters.run_fastscape", tmp_path, 7)
    assert killed.returncode == 9, killed.stderr
    resumed = run_in_peer("fastscape", "tests.model.adapters.run_fastscape", tmp_path)
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stdout.startswith("6\n7\n8\n9\n0")
    outputs = ["topography__elevation", "drainage__area", "erosion__cumulative_height"]
    for name in ("basic.zarr", "sediment.zarr"):
        ours, theirs = open_results(tmp_path / name), open_results(old_stores / name)
        assert_same(ours, theirs, [*outputs, "terrain__slope"], "batch")
        assert ours.topography__elevation.max() > 10


def test_zeros_in_an_old_store_are_not_missing(old_stores):
    old = open_results(old_stores / "counter.zarr")
    assert old.counter__late.values.tolist() == [0, 1, 2, 3, 4]
    assert old.counter__is_odd.values.tolist() == [True, False, True, False, False]
    assert old.counter__late.dtype == np.int64
    assert old.time.values.tolist() == [0, 1, 2, 3, 4]


def test_pickled_arrays_of_an_old_store_are_left_out(old_stores, tmp_path):
    store = shutil.copytree(old_stores / "counter.zarr", tmp_path / "copy.zarr")
    metadata = store / "counter__early" / ".zarray"
    as_objects = {"dtype": "|O", "filters": [{"id": "pickle", "protocol": 5}]}
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | as_objects))
    with pytest.warns(UserWarning, match="Left out counter__early"):
        old = open_results(store)
    assert "counter__early" not in old
    assert old.counter__late[-1] == 4


def test_another_zarr_2_store_is_refused(tmp_path):
    CASES["counter"].setup.drop_attrs().to_zarr(tmp_path / "other.zarr", zarr_format=2)
    with pytest.raises(InputError, match="not one that xarray-simlab wrote"):
        open_results(tmp_path / "other.zarr")
