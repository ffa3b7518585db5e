"""What the driver does for every method: budgets, resuming, and the members of other runs."""

import json
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import (
    EnsembleError,
    InputError,
    Process,
    Study,
    open_results,
    param,
    simulate,
    state,
)
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.search.calibration import Calibrator
from prefect_ensemble.analysis.search.posterior.inference import Inference
from prefect_ensemble.cli import main
from prefect_ensemble.runtime.events import listening
from tests.analysis.search.test_calibration import calibrated, search
from tests.analysis.search.test_posterior import HEIGHTS, priors, sampled
from tests.analysis.support import gauge
from tests.support import write

UNSEEDED = """
    import numpy as np
    class Unseeded:
        def __init__(self, dimensions, rng):
            self.dimensions = dimensions
        def ask(self, n):
            return np.random.default_rng().random((n, self.dimensions))
        def tell(self, points, losses):
            assert np.allclose(losses, abs(5 * points[:, 0] - 2))
"""


class Interrupted(AnalysisRunner):
    """Ends the search once some rounds have run, before the last of them is in the journal."""

    def __init__(self, rounds):
        super().__init__()
        self.rounds = rounds

    def run(self, setup, **options):
        summary = super().run(setup, **options)
        self.rounds -= "trial" not in setup.place.name
        if not self.rounds:
            raise KeyboardInterrupt
        return summary


def own_search(folder, text, **keys):
    write(folder, own_py=text)
    return search(folder, gauge([2], [1]), method=f"{folder}/own.py:Unseeded", **keys)


def test_a_resumed_search_does_not_depend_on_proposing_the_same_points(tmp_path):
    study = own_search(tmp_path, UNSEEDED, budget=15)
    with pytest.raises(KeyboardInterrupt):
        Calibrator(study).run(Interrupted(2))
    result = calibrated(study)
    assert (result.members, result.computed) == (15, 3)
    assert open_results(result.store).sizes["member"] == 15


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(n, self.dimensions)", "(n, 3)", r"has the shape \(6, 3\)"),
        ("return np", "return 1 + np", "numbers from 0 to 1, and one of them is 1"),
        ("self.dimensions = dimensions", "1 / 0", "ZeroDivisionError"),
        ("def tell", "def told", "has no 'tell'"),
    ],
)
def test_a_faulty_search_of_the_users_is_explained(tmp_path, old, new, message):
    with pytest.raises(EnsembleError, match=message):
        calibrated(own_search(tmp_path, UNSEEDED.replace(old, new)))


@pytest.mark.parametrize(("budget", "method"), [(59, "surrogate"), (60, "cmaes")])
def test_the_default_method_follows_from_the_budget(tmp_path, budget, method):
    assert Calibrator(search(tmp_path, method=None, budget=budget)).method == method


def test_a_budget_that_is_too_small_names_a_method_that_fits(tmp_path):
    with pytest.raises(InputError, match=r"at least 16 runs.*method: surrogate, which fits"):
        Calibrator(search(tmp_path, population=None, budget=15))
    with pytest.raises(InputError, match=r"smc needs.*method: .*emulator"):
        Inference(priors(tmp_path, members=None, budget=300))


@pytest.mark.slow
def test_a_sampler_stops_at_its_budget_and_goes_on_with_more(tmp_path):
    study = priors(tmp_path, {"normal": 0.001}, members=20, budget=200)
    with pytest.raises(EnsembleError, match="of its budget of 200"):
        Inference(study).run(first := AnalysisRunner())
    result = sampled(priors(tmp_path, {"normal": 0.001}, members=20))
    assert first.computed == result.runs - result.computed <= 200


@pytest.mark.slow
def test_cmaes_spends_what_is_left_on_restarts(tmp_path):
    result = calibrated(search(tmp_path, budget=60, tolerance=0.1))
    assert (result.converged, result.runs) == (True, 60)
    assert result.parameters["slope"] == pytest.approx(2, abs=0.1)


@pytest.mark.slow
def test_the_surrogate_learns_from_the_store_and_keeps_its_method_when_the_budget_grows(tmp_path):
    study = search(tmp_path, method=None, population=None, budget=12)
    swept = study.replace(sweep={"slope": [0, 0.5, 1, 1.5, 2.5, 3, 4, 5, 99]})
    simulate(swept, tmp_path / "s-calibration.zarr")
    result = calibrated(study)
    assert (result.method, result.computed, result.members) == ("surrogate", 12, 20)
    assert result.parameters["slope"] == pytest.approx(2, abs=0.02)
    assert (
        Calibrator(search(tmp_path, method=None, population=None, budget=600)).method == "surrogate"
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["smoother", "emulator"])
def test_a_posterior_in_few_runs_resumes_to_the_same_bits(tmp_path, method):
    def study(folder):
        return priors(folder, method=method, members=60, budget=180)

    unbroken = sampled(study(tmp_path / "unbroken"))
    with pytest.raises(KeyboardInterrupt):
        sampled(study(tmp_path), first := Interrupted(2))
    resumed = sampled(study(tmp_path))
    assert first.computed + resumed.computed == unbroken.computed == unbroken.runs <= 180
    xr.testing.assert_equal(open_results(resumed.store), open_results(unbroken.store))
    precision = 1 + np.square(np.arange(5)).sum()
    slope, deviation = resumed.parameters["slope"], precision**-0.5
    assert slope.mean == pytest.approx((1 + HEIGHTS @ np.arange(5)) / precision, abs=deviation / 2)
    assert slope.sd == pytest.approx(deviation, rel=0.3)
    assert resumed.misfits[-1]["gauge"] < 1 < resumed.misfits[0]["gauge"]
    assert sampled(study(tmp_path)).computed == 0


class Field(Process):
    depth: np.ndarray = param(np.zeros(12), dims="x")
    gain: float = param(1.0)
    head: np.ndarray = state(dims="x")

    def initialize(self, ctx):
        self.head = self.gain * self.depth


@pytest.mark.slow
def test_a_field_is_estimated_and_its_members_run_again_with_other_settings(tmp_path):
    well = xr.DataArray([2.0], {"x": [0]}, name="head")
    prior = {"depth": {"normal": [0, 1], "correlation": {"x": 4}}}
    study = Study(
        model=Field,
        validation={"name": "well", "data": well, "compare": "head", "error": {"normal": 0.1}},
        posterior={"method": "smoother", "ranges": prior, "budget": 150},
        store=tmp_path / "s",
    )
    members = open_results(sampled(study).store)
    kriged = 2 / 1.01 * np.exp(-np.arange(12) / 4)
    np.testing.assert_allclose(members.depth.mean("member"), kriged, atol=0.35)
    cases = {"store": tmp_path / "s-posterior.zarr"}
    again = simulate(Study(model=Field, cases=cases, parameters={"gain": 3}))
    np.testing.assert_allclose(again["head"], 3 * members.depth)


def test_the_cases_of_a_store_leave_out_what_the_study_sets(tmp_path):
    study = search(tmp_path, sweep={"slope": [1, 2], "level": [0, 5]})
    simulate(study.replace(replicates=2), store := tmp_path / "swept.zarr")
    again = study.replace(sweep={}, cases={"store": store}, parameters={"level": 7})
    assert simulate(again).height[:, -1].values.tolist() == [11, 11, 15, 15]
    with pytest.raises(InputError, match="differ in no parameter"):
        simulate(again.replace(sweep={"slope": [3]}))


@pytest.mark.slow
def test_rounds_are_refused_once_the_model_gives_other_numbers(tmp_path, monkeypatch):
    model = """
        import ctypes
        from prefect_ensemble import Process, param, state
        class Ramp(Process):
            slope: float = param(1.0)
            height: float = state()
            def initialize(self, ctx):
                self.height = 0.0
            def step(self, ctx):
                is_set = ctypes.CDLL(None).getenv(b"STEEP" + b"ER")
                self.height += self.slope * (2 if is_set and ctx.step == 3 else 1)
    """
    write(tmp_path, ramp_py=model)
    study = priors(tmp_path, members=8).replace(model=f"{tmp_path}/ramp.py:Ramp")
    with pytest.raises(KeyboardInterrupt):
        sampled(study, Interrupted(2))
    monkeypatch.setenv("STEEPER", "1")
    with pytest.raises(InputError, match="a member of the finished rounds had the log likelihood"):
        sampled(study)
    monkeypatch.delenv("STEEPER")
    result = sampled(study)
    assert result.computed == result.runs - 16


def test_progress_counts_the_whole_search(tmp_path):
    heard = []
    with listening(heard.append):
        calibrated(search(tmp_path, budget=12))
    assert [each.done for each in heard] == sorted(each.done for each in heard)
    assert heard[-1] == replace(heard[0], done=12, total=12, ended=12)


def test_the_plan_tells_the_runs_of_each_search(tmp_path, capfd):
    model = "def cost(x: float) -> dict:\n    return {'y': x * x}\n"
    study = """
        model: cost.py:cost
        calibrate: {ranges: {x: [-1, 1]}, objective: {minimize: y}, budget: 50}
        sensitivity: {ranges: {x: [-1, 1]}, n: 8}
        posterior: {ranges: {x: [-1, 1]}}
    """
    write(tmp_path, cost_py=model, study_yaml=study)
    assert main(["plan", str(tmp_path / "study.yaml"), "--json"]) == 0
    searches = json.loads(capfd.readouterr().out)["searches"]
    assert "Give one an error" in searches.pop("posterior")["refused"]
    assert [(each["method"], each["runs"]) for each in searches.values()] == [
        ("surrogate", 50),
        ("sobol", 24),
    ]


@pytest.mark.slow
def test_a_search_is_refused_each_time_that_its_members_cannot_be_reproduced(tmp_path, audited):
    model = """
        import numpy as np
        from prefect_ensemble import Process, param, state
        class Careless(Process):
            slope: float = param(1.0)
            height: float = state()
            def initialize(self, ctx):
                self.height = np.random.default_rng().normal()
    """
    write(tmp_path, careless_py=model)
    keys = {"model": f"{tmp_path}/careless.py:Careless", "watch": {"repeat_within": 60}}
    for _ in range(2):
        with pytest.raises(EnsembleError, match="cannot be reproduced"):
            calibrated(search(tmp_path).replace(**keys))


def test_cases_that_hold_large_arrays_are_not_spelled_out_in_the_record(tmp_path):
    cases = [{"depth": np.full(6000, depth).tolist()} for depth in (1.0, 2.0)]
    simulate(Study(model=Field, cases=cases), tmp_path / "s")
    assert "<12000 values>" in (tmp_path / "s/zarr.json").read_text()
