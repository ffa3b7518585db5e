"""A program that runs once for each step is a model like any other."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import (
    ExternalProgram,
    InputError,
    Process,
    Study,
    check,
    index,
    param,
    posterior,
    simulate,
    state,
)
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.step_check import compare_steps
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.store.place import in_memory
from tests.model.adapters.program.conftest import lines_in, script

# The level rises by the inflow in each unit of time. The padding makes the state a large one.
TANK = """
    echo "$1 $2" >> $HERE/starts
    [ -e scrap ] && exit 9
    [ "$2" = "$FAILS_AT" ] && { echo junk > level.rst; exit 1; }
    level=$(cat level.rst 2>/dev/null || echo 0)
    level=$((level + $1 * ($3 - $2)))
    echo $level > level.rst
    [ $2 = 0 ] && head -c $PADDING /dev/zero > padding.rst
    [ $(wc -c < padding.rst) = $PADDING ] || exit 8
    touch scrap
    printf 'time,level\\n%s,-1\\n%s,%s\\n' $2 $3 $level > out.csv
"""
WORDS = ["{{ inflow | int }}", "{{ clock_start | int }}", "{{ clock_stop | int }}"]


@pytest.fixture(params=[10, 100_000], ids=["small", "large"])
def tank(request, monkeypatch):
    monkeypatch.setenv("HERE", str(Path.cwd()))
    monkeypatch.setenv("PADDING", str(request.param))
    script("tank", TANK)

    def study(stop, start=0, program=None, **keys):
        options = {"results": {"out.csv": "time"}, "outputs": ["level"], "folder": Path.cwd()}
        options |= {"restart": ["*.rst"], "parameters": {"inflow": 1}} | (program or {})
        model = ExternalProgram(["./tank", *WORDS], stepped=True, **options)
        clock = {"start": start, "stop": stop, "step": 1}
        return Study(model=model, clock=clock, **{"watch": {"repeat_within": 0}} | keys)

    return study


large = pytest.mark.parametrize("tank", [100_000], indirect=True, ids=["large"])


def starts_during(action):
    before = len(lines_in("starts"))
    return action(), sorted(lines_in("starts")[before:])


def bundles(folder="a.zarr.checkpoints"):
    return list(Path(folder).rglob("bundle-*"))


@pytest.mark.slow
@pytest.mark.parametrize("tank", [10], indirect=True)
@pytest.mark.parametrize(("outputs", "to_find_them"), [(["level"], 0), (None, 1)])
def test_a_search_starts_the_program_as_often_as_its_budget_says(tank, outputs, to_find_them):
    seen = xr.DataArray([50.0], {"time": [1]})
    gauge = {"name": "g", "data": seen, "compare": "level", "error": {"normal": 9}}
    priors = {"method": "smoother", "members": 4, "budget": 12, "ranges": {"inflow": [0, 99]}}
    program = {"outputs": outputs, "parameters": {"inflow": 1.0}}
    posterior(tank(1, program=program, validation=gauge, posterior=priors, store="a.zarr"))
    assert len(lines_in("starts")) == 12 + to_find_them


def test_a_later_stop_runs_only_the_new_steps(tank):
    sweep = {"inflow": [1, 10]}
    simulate(tank(3, sweep=sweep), "a.zarr")
    assert len(lines_in("starts")) == 2 * 3
    results, starts = starts_during(lambda: simulate(tank(5, sweep=sweep), "a.zarr"))
    np.testing.assert_array_equal(results.level, np.outer([1, 10], [np.nan, 1, 2, 3, 4, 5]))
    assert starts == ["1 3", "1 4", "10 3", "10 4"]


@large
def test_a_failure_repeats_one_step_and_only_the_last_files_stay(tank, monkeypatch):
    monkeypatch.setenv("FAILS_AT", "4")
    with pytest.raises(EnsembleError, match="exit code 1"):
        simulate(tank(6, retries=0), "a.zarr")
    monkeypatch.delenv("FAILS_AT")
    results, starts = starts_during(lambda: simulate(tank(6), "a.zarr"))
    assert (results.level.values[0, 1:].tolist(), starts) == ([1, 2, 3, 4, 5, 6], ["1 4", "1 5"])
    assert len(bundles()) == 1


@pytest.mark.slow
@large
def test_files_are_thinned_while_the_member_runs(tank):
    counts = []
    program = {"prepare": lambda folder, values: counts.append(len(bundles()))}
    for stop in (1, 8):
        simulate(tank(stop, program=program, watch={"ignore": ["counts"]}), "a.zarr")
    assert max(counts) == 2


@pytest.mark.slow
@large
def test_damaged_files_cost_the_steps_since_the_checkpoint_before(tank, caplog):
    for stop in (2, 3):
        simulate(tank(stop, checkpoint={"keep_last": 2}), "a.zarr")
    newest = max((each / "0" for each in bundles()), key=lambda part: part.stat().st_mtime_ns)
    newest.write_bytes(b"!" + newest.read_bytes()[1:])
    results, starts = starts_during(lambda: simulate(tank(4), "a.zarr"))
    assert (results.level.values[0, 1:].tolist(), starts) == ([1, 2, 3, 4], ["1 2", "1 3"])
    assert "missing or damaged" in caplog.text


@large
def test_files_move_with_their_checkpoints_to_an_archive_and_to_another(tank):
    for stop, archive in [(2, "first"), (3, "first"), (4, "second")]:
        study = tank(stop, checkpoint={"archive": archive})
        results, starts = starts_during(lambda study=study: simulate(study, "a.zarr"))
        assert (len(bundles(archive)), bundles()) == (1, [])
    assert (results.level.values[0, -1], starts) == (4, ["1 3"])


@pytest.mark.slow
def test_scenarios_start_from_the_files_of_another_study(tank):
    simulate(tank(3, checkpoint={"archive": "archive"}), "a.zarr")
    keys = {"start": 3, "start_from": "a.zarr", "sweep": {"inflow": [0, 100]}}
    simulate(tank(4, **keys), "b.zarr")
    results = simulate(tank(5, **keys), "b.zarr")
    assert results.level.values.tolist() == [[3, 3, 3], [3, 103, 203]]


@large
def test_a_revised_input_repeats_only_the_steps_since(tank):
    def run(inflow):
        series = xr.DataArray(np.array(inflow, float), {"time": range(6)})
        study = tank(6, parameters={"inflow": series}, checkpoint={"revise_within": 2})
        return simulate(study, "a.zarr").level.values[0, 1:].tolist()

    assert run([1, 2, 3, 4, 5, 6]) == [1, 3, 6, 10, 15, 21]
    levels, starts = starts_during(lambda: run([1, 2, 3, 4, 50, 6]))
    assert (levels, starts) == ([1, 3, 6, 10, 60, 66], ["50 4", "6 5"])


class Tank(Process):
    inflow: float = param(1.0)
    level: float = state()

    def initialize(self, ctx):
        self.level = 0.0

    def step(self, ctx):
        self.level += int(self.inflow) * ctx.dt


@pytest.mark.slow
@large
@pytest.mark.parametrize("block", [4, 1], ids=["one block", "distributed"])
def test_a_particle_filter_copies_the_files(tank, block):
    observed = xr.DataArray([7.0, 12.0], {"time": [2, 4]}, name="level")
    keys = {
        "encoding": {"level": {"chunks": {"member": block}}},
        "sweep": {"inflow": [1.0, 3.0, 4.0, 9.0]},
        "validation": {"name": "g", "data": observed, "compare": "level", "error": {"normal": 1}},
        "assimilate": {"observations": ["g"], "method": "particle", "update": ["inflow"]},
    }
    found = simulate(study := tank(5, **keys), "a.zarr").level.values[:, 1:]
    np.testing.assert_array_equal(found, simulate(study.replace(model=Tank)).level[:, 1:])
    assert set(found[:, 1]) <= {6, 8}
    assert len(bundles()) <= 4


@large
def test_a_kalman_filter_cannot_move_results(tank):
    observed = xr.DataArray([7.0], {"time": [2]}, name="level")
    keys = {
        "replicates": 4,
        "validation": {"name": "g", "data": observed, "compare": "level", "error": {"normal": 1}},
        "assimilate": {"observations": ["g"], "update": ["level"]},
    }
    with pytest.raises(InputError, match="goes on from its restart files"):
        simulate(tank(3, **keys))


@pytest.mark.slow
@large
def test_check_tells_whether_two_steps_equal_one_run(tank):
    assert "Two steps give the same as one run of twice the length" in check(tank(2))
    script("tank", TANK.replace("$1 * ($3 - $2)", "$1"))
    setup = Setup(tank(2), in_memory())
    passed, text = compare_steps(setup.spec(), setup.experiment.members, 1e-9)
    assert not passed and "'level' = 2.0, but one run of twice the length gives 1.0" in text


@large
def test_nothing_can_be_compared_before_the_first_step(tank):
    observed = xr.DataArray([0.0, 5.0], {"time": [0, 2]}, name="level")
    gauge = {"name": "g", "data": observed, "compare": "level", "metrics": "bias"}
    with pytest.raises(InputError, match="has no results before its first step"):
        simulate(tank(2, validation=gauge))
    later = gauge | {"window": {"start": 1}}
    assert simulate(tank(2, validation=later)).g__level__bias.item() == 2 - 5


@large
def test_a_program_that_leaves_no_state_fails(tank):
    with pytest.raises(EnsembleError, match=r"left no restart file \*\.chk"):
        simulate(tank(2, program={"restart": ["*.chk"]}, retries=0))


@large
def test_labels_are_known_before_the_first_step(tank):
    def read(path):
        return {"depth": [5, 10], "level": float(path.read_text()) * np.array([1, 2])}

    program = {"results": {"level.rst": read}, "outputs": {"depth": index(), "level": "depth"}}
    results = simulate(tank(2, program=program))
    np.testing.assert_array_equal(results.level.sel(depth=10), [[np.nan, 2, 4]])
