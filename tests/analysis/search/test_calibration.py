import threading
from dataclasses import replace

import numpy as np
import pytest

from prefect_ensemble import EnsembleError, InputError, Study, open_results
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.scorecard import read_scorecard
from prefect_ensemble.analysis.search.calibration import Calibrator
from prefect_ensemble.store.lease import Lease
from tests.analysis.support import SCHOOL, gauge, line, series


def calibrated(study, **options):
    return Calibrator(study, **options).run(AnalysisRunner())


def search(folder, *sets, sweep=None, parameters=None, **keys):
    keys = {"ranges": {"slope": [0, 5]}, "method": "cmaes", "population": 6, "budget": 24} | keys
    return line(
        *sets,
        sweep=sweep,
        parameters=parameters,
        calibrate=keys,
        store=folder / "s.zarr",
        retries=0,
    )


@pytest.mark.slow
def test_the_boarding_school(tmp_path):
    study = Study.from_file(SCHOOL, ["clock.step=0.1"])
    study = study.replace(store=tmp_path / "flu.zarr")
    result = calibrated(study)
    assert result.parameters == pytest.approx({"beta": 1.6692, "gamma": 0.44345}, rel=0.01)
    assert result.score == pytest.approx(17.159, abs=0.01)
    assert result.converged
    assert open_results(tmp_path / "flu-calibration.zarr").sizes["member"] == result.members


@pytest.mark.slow
def test_hymod_on_a_real_catchment(tmp_path, hymod_file):
    ranges = {"cmax": [1, 500], "bexp": [0.1, 2], "alpha": [0.1, 0.99]}
    study = Study(
        model="hymod",
        clock={"start": "2012-01-01", "stop": "2017-01-01", "step": "1d"},
        parameters={
            "rain": {"file": hymod_file, "variable": "rainfall"},
            "evaporation": {"file": hymod_file, "variable": "TURC"},
        },
        validation={"name": "gauge", "file": hymod_file, "compare": "discharge", "shift": "1d"},
        calibrate={"ranges": ranges | {"Ks": [0.001, 0.1], "Kq": [0.1, 0.99]}, "budget": 880},
        store=tmp_path / "hymod.zarr",
    )
    assert 7.5 < calibrated(study).score < 7.6


def test_the_result_tells_the_best_members_score_on_a_set_that_was_held_back(tmp_path):
    study = search(tmp_path, gauge(), gauge([12], [4], name="later", metrics="mae"), budget=6)
    calibrator = Calibrator(study)
    result = calibrator.run(AnalysisRunner())
    text = str(replace(result, scores=read_scorecard(calibrator.place, study)))
    miss = abs(4 * result.parameters["slope"] - 12)
    assert text.endswith(f"Member {result.member} on later__height: mae {miss:.5g}")


@pytest.mark.slow
def test_an_interrupted_search_gives_the_same_answer_and_repeats_nothing(tmp_path):
    class DiesAfterThreeRounds(AnalysisRunner):
        def run(self, setup, **options):
            summary = super().run(setup, **options)
            if self.computed == 18:
                raise KeyboardInterrupt
            return summary

    unbroken = calibrated(search(tmp_path / "unbroken"))
    with pytest.raises(KeyboardInterrupt):
        Calibrator(search(tmp_path)).run(DiesAfterThreeRounds())
    resumed = calibrated(search(tmp_path))
    assert (resumed.parameters, resumed.score) == (unbroken.parameters, unbroken.score)
    assert (unbroken.computed, resumed.computed) == (24, 6)
    assert calibrated(search(tmp_path, budget=35)).computed == 6
    assert calibrated(search(tmp_path, budget=6), overwrite=True).computed == 6


def test_the_answer_names_its_member(tmp_path):
    result = calibrated(search(tmp_path).replace(replicates=2))
    member = open_results(result.store).isel(member=result.member)
    assert (member.slope, member.replicate) == (result.parameters["slope"], 0)


def test_a_store_in_use_is_refused_at_the_start_and_waited_for_after_that(tmp_path):
    class IsFollowedByAnotherRun(AnalysisRunner):
        def run(self, setup, **options):
            summary = super().run(setup, **options)
            threading.Timer(0.2, Lease(setup.place).release).start()
            return summary

    calibrator = Calibrator(search(tmp_path, budget=12))
    assert calibrator.run(IsFollowedByAnotherRun()).computed == 12
    with Lease(calibrator.place), pytest.raises(InputError, match="is in use by"):
        Calibrator(search(tmp_path))


@pytest.mark.slow
def test_other_observations_or_another_model_are_never_answered_from_the_past(tmp_path):
    assert calibrated(search(tmp_path)).parameters["slope"] == pytest.approx(2, abs=0.2)
    steeper = gauge([0, 4, 8, 12, 16], metrics="nse")
    assert calibrated(search(tmp_path, steeper)).parameters["slope"] == pytest.approx(4, abs=0.2)
    with pytest.raises(InputError, match="the parameter level"):
        calibrated(search(tmp_path, parameters={"level": 1}))


def test_failed_members_rank_last_and_are_counted(tmp_path):
    result = calibrated(search(tmp_path, parameters={"steepest": 2.5}))
    assert result.failed == (open_results(result.store).slope > 2.5).sum() > 0
    assert result.parameters["slope"] == pytest.approx(2, abs=0.2)


@pytest.mark.slow
def test_a_constraint_keeps_the_search_from_the_best_point_and_fails_no_member(tmp_path):
    ranges = {"slope": {"loguniform": [0.01, 10]}, "level": {"choice": [-5, 0]}}
    keys = {"ranges": ranges, "require": "slope < steepest", "budget": 180}
    result = calibrated(search(tmp_path, parameters={"steepest": 1.5}, **keys))
    assert result.parameters == pytest.approx({"slope": 1.5, "level": 0}, abs=0.1)
    assert open_results(result.store).slope.max() < 1.5
    assert not result.failed


def test_a_search_with_no_score_at_all_ends(tmp_path):
    with pytest.raises(EnsembleError, match="No member of the first round"):
        calibrated(search(tmp_path, parameters={"stop_at": 1}))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ranges": {"slop": [0, 1]}}, "Did you mean 'slope'"),
        ({"ranges": {"slope": [1, 0]}}, r"Write it as \[low, high\]"),
        ({"require": ["slope > 5"]}, "require: none of"),
        ({"budget": 5}, "more than the budget"),
        ({"objective": "rmse"}, "Did you mean 'gauge__height__rmse'"),
        ({"sweep": {"level": [0, 1]}}, "varies 'level', which has no range"),
    ],
)
def test_refusals_write_nothing(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        calibrated(search(tmp_path, **keys))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_longer_clock_judges_every_round_on_all_the_observations(tmp_path):
    study = search(tmp_path, gauge([0, 2, 4, 6, 8, 10.001]))
    calibrated(study)
    result = calibrated(study.replace(clock={"stop": 5, "step": 1}))
    errors = result.parameters["slope"] * np.arange(6) - [0, 2, 4, 6, 8, 10.001]
    assert result.score == pytest.approx(np.sqrt(np.mean(errors**2)))


@pytest.mark.slow
def test_a_revised_input_is_not_passed_over(tmp_path):
    def fitted(last_slope):
        slopes = series([2, 2, 2, last_slope])
        study = search(tmp_path, parameters={"slope": slopes}, ranges={"level": [-3, 3]})
        return calibrated(study.replace(checkpoint={"revise_within": 2}))

    fitted(2)
    result = fitted(7)
    errors = result.parameters["level"] + np.array([0, 0, 0, 0, 5])
    assert result.score == pytest.approx(np.sqrt(np.mean(errors**2)))
