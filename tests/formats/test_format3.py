"""Stores with all that came after format 2. Once they are released, never write them anew.

The studies are in `projects/format3`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from prefect_ensemble import InputError, open_results, simulate
from prefect_ensemble.format import Kind, Part, Rule
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate
from tests.formats.golden import (
    assert_as_the_release_continued,
    run_calibration,
    sample_posterior,
    study_of,
    unpack,
)
from tests.support import run


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    return unpack(Path(__file__).parent / "v3/format3.tar.gz", tmp_path_factory.mktemp("format3"))


@pytest.fixture
def folder(golden, tmp_path):
    return shutil.copytree(golden, tmp_path / "moved")


def test_the_stores_hold_what_they_were_written_to_cover(golden):
    catalogs = {store.stem: read_catalog(locate(store)) for store in golden.glob("*.zarr")}
    newest = {name for name, catalog in catalogs.items() if catalog.format_version == 3}
    assert newest >= {"onward", "outlook", "kalman", "particle"}
    assert {rule for catalog in catalogs.values() for rule in catalog.rules} == set(Rule)
    assert catalogs["packed"].working_block < catalogs["packed"].block
    for journal in ("cmaes", "surrogate", "smoother"):
        assert json.loads((golden / f"{journal}-rounds/subject.json").read_text())["format"] == 2


@pytest.mark.parametrize(
    "name",
    [
        *["onward", "kalman", "particle", "outlook"],
        *["perturbed", "curious", "layered", "predictive"],
        pytest.param("packed", marks=pytest.mark.slow),
        pytest.param("stepped", marks=pytest.mark.slow),
    ],
)
def test_a_store_goes_on_as_the_release_continued_it(folder, name):
    assert run(study_of(folder, name), folder / f"{name}.zarr").computed == 0
    simulate(study_of(folder, name, "then"), folder / f"{name}.zarr")
    assert_as_the_release_continued(folder, name)


@pytest.mark.parametrize("file", ["bonus.txt", "forcing/more.txt"])
def test_a_file_that_the_model_looked_for_in_vain_is_a_change_when_it_appears(folder, file):
    (folder / file).write_text("1")
    with pytest.raises(InputError, match=Path(file).name):
        simulate(study_of(folder, "curious", "then"), folder / "curious.zarr")


def test_a_program_that_failed_goes_on_from_its_restart_files(folder):
    store = folder / "flaky.zarr"
    assert np.isnan(open_results(store).level[1])
    # It starts from 8 and adds its inflow at each try. Begun anew, it would fail again.
    assert simulate(study_of(folder, "flaky", "then"), store).level.values.tolist() == [9, 12]


@pytest.mark.parametrize("name", ["cmaes", pytest.param("surrogate", marks=pytest.mark.slow)])
def test_a_calibration_runs_the_round_that_its_journal_had_proposed(folder, name):
    before = open_results(folder / f"{name}.zarr").level.values
    result = run_calibration(study_of(folder, name))
    assert (result.members, result.computed) == (12, 8)
    np.testing.assert_array_equal(open_results(result.store).level[:4], before[:4])


def test_a_posterior_of_an_array_is_replayed_and_gives_its_members_to_another_study(folder):
    assert sample_posterior(study_of(folder, "smoother")).computed == 0
    layers = open_results(folder / "smoother.zarr").layers
    predicted = open_results(folder / "predictive.zarr").level
    np.testing.assert_allclose(predicted, np.outer(layers.sum("depth"), [1, 0.5, 0.25]))


@pytest.mark.slow
def test_a_posterior_of_a_noisy_model_is_replayed_with_its_fitted_paths(folder):
    assert Part(Kind.PATHS) in read_catalog(locate(folder / "noisy.zarr")).fingerprint
    assert sample_posterior(study_of(folder, "noisy")).computed == 0
    assert_as_the_release_continued(folder, "noisy")
