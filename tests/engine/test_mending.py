"""Bad members: what they keep, how they are told of, and starting them again."""

import json
import shutil

import numpy as np
import pytest

from prefect_ensemble import (
    EnsembleError,
    InputError,
    Process,
    Study,
    debug,
    param,
    simulate,
    state,
)
from prefect_ensemble.analysis.scoring.scorecard import read_scorecard
from prefect_ensemble.analysis.search.reductions import reduce_output
from prefect_ensemble.cli import main
from prefect_ensemble.store import nonfinite
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.reader import OutputReader
from tests.analysis.support import gauge, line
from tests.engine.faults import Crash, dying
from tests.support import calls, clock, copy_of, in_memory, results, run, write

NAN = np.nan


class Count(Process):
    """x = rate * time, but for the step in which it fails or overflows."""

    rate: float = param(1.0)
    fails_at: int = param(-1)
    overflows_at: int = param(-1)
    x: float = state()
    gain: float = state()

    def initialize(self, ctx):
        self.x = 0.0

    def step(self, ctx):
        if ctx.step == self.fails_at:
            raise ZeroDivisionError("no water")
        self.gain = np.inf if ctx.step == self.overflows_at else self.rate
        self.x += self.gain


def counting(stop=6, **keys):
    return Study(**{"model": Count, "clock": clock(stop), "retries": 0} | keys)


def faulty_model(folder, gain, fails):
    write(
        folder,
        m_py=f"""
        from prefect_ensemble import Process, param, state

        class M(Process):
            rate: float = param(1.0)
            x: float = state()

            def initialize(self, ctx):
                self.x = 0.0

            def step(self, ctx):
                self.x += self.rate * ({gain} if self.rate == 2 and ctx.step > 3 else 1)
                assert not ({fails} and self.x > 30)
        """,
    )
    keys = {"sweep": {"rate": [1, 2]}, "checkpoint": {"every_steps": 1}}
    return counting(model=f"{folder}/m.py:M", outputs="x", **keys)


def test_after_an_accepted_change_a_failed_member_starts_again(tmp_path):
    place = in_memory()
    assert run(faulty_model(tmp_path, 10, True), place).failed == 1
    summary = run(faulty_model(tmp_path, 1, True), place, accept_change=True)
    assert (summary.computed, summary.cached) == (1, 1)
    np.testing.assert_array_equal(results(place).x, np.outer([1, 2], range(7)))


@pytest.mark.slow
def test_a_redo_that_is_killed_anywhere_is_finished_by_the_same_command(tmp_path):
    start = in_memory()
    assert run(faulty_model(tmp_path, "1e999", False), start).nonfinite == 1
    mended, options = faulty_model(tmp_path, 1, False), {"accept_change": True, "redo": "nonfinite"}
    mended = mended.replace(checkpoint={})
    counted = dying(copy_of(start))
    assert run(mended, counted, **options).computed == 1
    for operation in range(counted.volume.operations):
        place = copy_of(start)
        doomed = dying(place, operation)
        with pytest.raises(Crash):
            run(mended, doomed, **options)
        doomed.volume.bury(place.lock, "some")
        assert run(mended, place, **options).nonfinite == 0
        np.testing.assert_array_equal(results(place).x, np.outer([1, 2], range(7)))


@pytest.mark.parametrize(
    ("redo", "count"), [("0,2", 2), ([1], 1), (0, 1), ("0-2", 3), ("failed", 0)]
)
def test_redo_computes_those_members_and_no_others(redo, count):
    place, study = in_memory(), counting(sweep={"rate": [1, 2, 3]})
    run(study, place)
    summary = run(study, place, redo=redo)
    assert (summary.computed, summary.cached) == (count, 3 - count)
    assert results(place).x[:, -1].values.tolist() == [6, 12, 18]


@pytest.mark.parametrize(
    ("redo", "message"), [("7", "0 to 1"), ("faild", "names no member"), ("1", "not in this study")]
)
def test_redo_refuses_what_names_no_member_of_the_study(redo, message):
    place = in_memory()
    run(counting(sweep={"rate": [1, 2]}), place)
    with pytest.raises(InputError, match=message):
        run(counting(sweep={"rate": [1]}), place, redo=redo)


def test_a_failed_member_is_readable_up_to_the_moment_that_its_error_names():
    dates = {"start": "2020-01-01", "stop": "2020-01-07", "step": "1d"}
    place = in_memory()
    summary = run(counting(clock=dates, sweep={"fails_at": [-1, 4, 0]}), place)
    assert [each.error.splitlines()[1] for each in summary.failures] == [
        "At step 4, time 2020-01-05.",
        "At step 0, time 2020-01-01.",
    ]
    np.testing.assert_array_equal(results(place).x[1:], [[0, 1, 2, 3, 4, NAN, NAN], [NAN] * 7])
    assert summary.nonfinite == 0


def test_a_failed_member_keeps_the_statistics_of_its_whole_intervals():
    outputs = [{"variables": "x", "every": 2, "reduce": "sum", "dim": "pair"}]
    place = in_memory()
    run(counting(outputs=outputs, sweep={"fails_at": [-1, 5]}), place)
    np.testing.assert_array_equal(results(place).x_sum, [[3, 7, 11], [3, 7, NAN]])


def test_what_a_failed_member_keeps_does_not_pass_for_its_whole_run():
    place = in_memory()
    run(counting(sweep={"fails_at": [-1, 4]}), place)
    output = OutputReader(place, read_catalog(place), "x")
    np.testing.assert_array_equal(reduce_output(output, "max", np.arange(2)), [6, NAN])


@pytest.mark.parametrize("observed", [5, 9])
def test_members_that_a_later_stop_leaves_behind_stay_readable_and_scored(tmp_path, observed):
    store, truth = tmp_path / "s.zarr", gauge(2 * np.arange(observed))
    simulate(line(truth), store)
    later = line(truth, slopes=[4], clock=clock(8))
    found = simulate(later, store)
    np.testing.assert_array_equal(found.height[1], [0, 2, 4, 6, 8, *[NAN] * 4])
    card = read_scorecard(locate(store), later)
    assert card.best[0].parameters == {"slope": 2}
    assert card.observations[0].partial == (2 if observed == 9 else 0)
    whole = simulate(line(truth, clock=clock(8)), store)
    assert whole.gauge__height__rmse[0] == pytest.approx(np.mean(np.arange(observed) ** 2) ** 0.5)


def test_nonfinite_members_are_counted_in_every_later_run_and_by_status(tmp_path, capsys):
    store, sweep = tmp_path / "s.zarr", {"overflows_at": [-1, 3, 7]}
    for stop, count in [(6, 1), (6, 1), (9, 2)]:
        summary = run(counting(stop, sweep=sweep), store)
        assert (summary.nonfinite, summary.failed) == (count, 0)
        assert summary.first_nonfinite == "member 1 (overflows_at=3) in gain, first at 4"
    assert main(["status", str(store), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["done"], report["nonfinite"]) == (3, 2)
    assert report["nonfinite_members"][1]["where"] == "gain, first at 8"


def test_finite_results_are_not_read_back(monkeypatch):
    monkeypatch.delattr(nonfinite, "_read")
    for stop in (4, 8):
        assert run(counting(stop, sweep={"rate": [1, 2]}), in_memory()).nonfinite == 0


def test_debug_raises_the_models_own_error_for_the_stores_member(tmp_path):
    store = tmp_path / "s.zarr"
    run(counting(sweep={"fails_at": [-1]}), store)
    study = counting(sweep={"fails_at": [4, -1]}, store=store)
    assert debug(study, 0) == {"x": 6, "gain": 1}
    with pytest.raises(ZeroDivisionError, match="no water") as caught:
        debug(study, 1)
    assert caught.value.__notes__ == ["At step 4, time 4.", "In member 1 (fails_at=4)."]
    assert results(store).sizes["member"] == 1
    with pytest.raises(InputError, match="from 0 to 1"):
        debug(study, 2)


class Vandal(Count):
    store: str = param("")

    def step(self, ctx):
        if ctx.step == 4 and not calls["deletions"]:
            calls["deletions"] += 1
            shutil.rmtree(self.store)


def test_a_store_that_is_deleted_during_its_run_is_an_error_and_can_be_made_again(tmp_path):
    store = tmp_path / "s.zarr"
    study = counting(model=Vandal, outputs="x", parameters={"store": str(store)})
    calls.clear()
    with pytest.raises(EnsembleError, match="deleted during the run"):
        run(study, store)
    assert run(study, store).computed == 1
