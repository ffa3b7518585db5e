"""What stores have gained since the first release, as it was first written. Never write it anew.

The studies are in `projects/additions`. After t steps a tank holds start * (1 - leak) ** t.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from prefect_ensemble import InputError, open_results, simulate
from prefect_ensemble.cli import main
from prefect_ensemble.engine.simulation.compiled.checkpoint import State
from prefect_ensemble.format import stored_json
from prefect_ensemble.store.catalog import (
    CATALOG_ATTRIBUTE,
    FORMAT_ATTRIBUTE,
    read_catalog,
    root_attributes,
)
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.place import locate
from tests.formats.golden import (
    assert_as_the_release_continued,
    numbers_in,
    sample_posterior,
    study_of,
    unpack,
)
from tests.support import run

GAUGE = {2: 2.5, 4: 0.25, 6: 0.25, 8: 0.0}
TIMES = np.arange(9)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    """Only to be read."""
    archive = Path(__file__).parent / "v1/additions.tar.gz"
    return unpack(archive, tmp_path_factory.mktemp("additions"))


@pytest.fixture
def folder(golden, name, tmp_path):
    """A copy of the project with the one store."""

    def others(parent, names):
        is_stored = [each for each in names if Path(golden, each).is_dir()]
        return [each for each in is_stored if each.split(".")[0].removesuffix("-rounds") != name]

    return shutil.copytree(golden, tmp_path / "moved", ignore=others)


@pytest.fixture
def continued(folder, name, capsys, caplog):
    """Checks that the store is cached and goes on from `step`. None is for a silent model."""

    def go_on(step, warning=""):
        store = folder / f"{name}.zarr"
        if not name.endswith("_killed"):
            before, summary = numbers_in(store), run(study_of(folder, name), store)
            assert (summary.cached, summary.computed) == (len(before["member"]), 0)
            np.testing.assert_equal(numbers_in(store), before)
        capsys.readouterr()
        found = simulate(study_of(folder, name, "then"), store)
        assert min(map(int, capsys.readouterr().out.split()), default=None) == step
        assert all(warning and warning in each for each in caplog.messages)
        assert main(["verify", str(store)]) == 0
        assert_as_the_release_continued(folder, name)
        return found

    return go_on


def exact(found):
    return 8 * (1 - found.leak.values[:, None]) ** TIMES


@pytest.mark.parametrize(
    ("name", "step"),
    [("statistics", 6), slow("vectorized_statistics", None), slow("compiled", None)],
)
def test_statistics_go_on_from_the_middle_of_an_interval(continued, step):
    found = continued(step)
    spells = exact(found)[:, 1:].reshape(2, 2, 4)
    np.testing.assert_allclose(found.level, exact(found))
    for method in ("mean", "sum", "min"):
        np.testing.assert_allclose(found[f"level_{method}"], getattr(spells, method)(axis=2))
    np.testing.assert_allclose(found.level_max, [6, 4])
    np.testing.assert_array_equal([found.level_argmax, found.level_argmin], [[1, 1], [8, 8]])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["global_generator", "accepted_change"])
def test_generators_go_on(continued):
    found = continued(6)
    np.testing.assert_allclose(found.level, exact(found))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["warm_up"])
def test_a_warm_up_stays_unsaved(continued):
    found = continued(6)
    np.testing.assert_allclose(found.level, exact(found)[:, 5:])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["labels"])
def test_cases_keep_their_names_and_their_values_of_several_kinds(continued):
    found = continued(None)
    assert found.site.values.tolist() == ["north", "south"]
    assert found.setting.values.tolist() == [1, "auto"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["declared"])
def test_a_declaration_with_an_unsaved_output_keeps_its_digest(continued):
    found = continued(None)
    assert "lost" not in found
    np.testing.assert_allclose(found.level, [6, 4, 2])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["converted_time"])
def test_a_unit_of_time_is_still_converted(continued):
    found = continued(None)
    np.testing.assert_allclose(found.level, exact(found)[:, ::2])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nonfinite"])
def test_members_that_are_not_finite_stay_on_record(folder, name, continued):
    assert read_catalog(locate(folder / f"{name}.zarr")).nonfinite[1] == "1"
    assert np.isinf(continued(6, warning="infinit").level[1]).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distributions"])
def test_a_sample_from_distributions_grows(continued):
    found = continued(None)
    np.testing.assert_allclose(found.level, exact(found))
    assert (found.b < found.d).values.tolist() == [True] * 5


@pytest.mark.parametrize("name", ["revised"])
def test_a_corrected_input_goes_back_to_a_kept_state(continued):
    found = continued(6)
    shower = np.where(TIMES > 6, (1 - found.leak.values[:, None]) ** (TIMES - 7), 0)
    np.testing.assert_allclose(found.level, exact(found) + shower)


@pytest.mark.parametrize(("name", "step"), [slow("opened", 6), ("opened_killed", 0)])
def test_opened_files_are_still_watched(folder, name, continued, step):
    """The kill came between two members, so the second has no checkpoint."""
    for file in (folder / "bonus.txt", folder / "listed.txt"):
        text = file.read_text()
        file.write_text("7")
        with pytest.raises(InputError, match=file.name):
            run(study_of(folder, name), folder / f"{name}.zarr")
        file.write_text(text)
    assert (continued(step).luck.sel(time=5) // 100 == 1).all()


@pytest.mark.parametrize(("name", "step"), [slow("kalman", 6), ("kalman_killed", 4)])
def test_a_kalman_filter_goes_on_as_kalmans_recursion_does(continued, step):
    level, mean, variance = continued(step).level, 8.0, 10 / 3
    for time, seen in GAUGE.items():
        mean, variance = mean / 4, variance / 16
        gain = variance / (variance + 0.5**2)
        mean, variance = mean + gain * (seen - mean), (1 - gain) * variance * 1.25**2
        members = level.sel(time=time).values
        np.testing.assert_allclose([members.mean(), members.var(ddof=1)], [mean, variance])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "step"), [("particle", 6), ("particle_killed", 4)])
def test_a_particle_filter_goes_on_with_copies_of_its_members(continued, step):
    assert np.isin(continued(step).level * 2.0**TIMES, [6, 7, 9, 10]).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["localized"])
def test_a_localized_filter_leaves_distant_cells_alone(continued):
    last = continued(6).levels.sel(time=8)
    np.testing.assert_allclose(last.sel(x=2), [6, 7, 9, 10])
    prior, error = 10 / 3, 0.5**2
    mean = (8 / prior + (10 + 7) / error) / (1 / prior + 2 / error)
    np.testing.assert_allclose(last.sel(x=0).mean(), mean)


@pytest.mark.parametrize(("name", "finished"), [("posterior", 40), slow("posterior_killed", 0)])
def test_a_posterior_replays_its_rounds(folder, name, finished):
    study, bonus = study_of(folder, name), folder / "bonus.txt"
    bonus.write_text("7")
    with pytest.raises(InputError, match=bonus.name):
        sample_posterior(study)
    bonus.write_text("100\n")
    rounds = [np.load(file)["start"] for file in folder.glob(f"{name}-rounds/*.npz")]
    result = sample_posterior(study)
    assert result.computed == result.runs - sum(len(set(each)) for each in rounds) - finished
    assert_as_the_release_continued(folder, name)
    found = open_results(folder / f"{name}.zarr")
    levels = found.start.values[:, None] * 0.5 ** np.array(list(GAUGE))
    scatter = found.scatter.values[:, None]
    likelihood = stats.norm.logpdf(list(GAUGE.values()), levels, scatter).sum(axis=1)
    np.testing.assert_allclose(found.log_likelihood, likelihood)


def test_provenance_has_each_version(golden, tmp_path, capsys):
    store = str(golden / "accepted_change.zarr")
    assert main(["provenance", store, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    (change,) = report["accepted_changes"]
    assert (report["format"], change["computed_before"], change["steps_before"]) == (1, "0-1", 4)
    assert main(["provenance", store, "--extract", str(tmp_path)]) == 0
    assert (tmp_path / "tanks.py").read_text() == (golden / "tanks.py").read_text()
    assert "seed: 1" in (tmp_path / "version-1/accepted_change.yaml").read_text()


def test_a_catalog_is_written_as_it_was_read(golden):
    for place in map(locate, golden.glob("*.zarr")):
        assert stored_json(read_catalog(place)) == root_attributes(place)[CATALOG_ATTRIBUTE]


def test_format_2_is_for_what_the_first_release_would_get_wrong(golden):
    later = {"statistics", "vectorized_statistics", "compiled", "warm_up", "converted_time"}
    for store in golden.glob("*.zarr"):
        place, version = locate(store), 2 if store.stem in later else 1
        assert root_attributes(place)[FORMAT_ATTRIBUTE] == version
        assert read_catalog(place).format_version == version


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("opened_killed", "*/opened/*.json"), ("posterior", "*-rounds/subject.json")],
)
def test_a_record_of_a_later_format_is_refused(folder, name, pattern):
    (file,) = folder.glob(pattern)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    study = study_of(folder, name)
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        sample_posterior(study) if study.posterior else run(study, folder / f"{name}.zarr")


def test_a_compiled_state_of_a_later_format_is_not_loaded(golden):
    place = locate(golden / "compiled.zarr")
    (group,) = CheckpointIndex(place, read_catalog(place)).latest(0).groups
    assert State.decode(group.state).progress["step"].tolist() == [6, 6]
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        State.decode(group.state.replace(b"state 1\n", b"state 99\n"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kalman_killed"])
def test_an_exchange_of_another_format_is_made_again(folder, name):
    meetings = folder / f"{name}.zarr.checkpoints/meetings-1"
    meetings.rename(meetings.with_name("meetings-99"))
    simulate(study_of(folder, name, "then"), folder / f"{name}.zarr")
    assert_as_the_release_continued(folder, name)
