"""The forms of a calibration's objective. A line has height = level + slope * time."""

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import InputError, Study, calibrate, open_results, simulate
from prefect_ensemble.analysis.search.calibration import Calibrator
from tests.analysis.search.test_calibration import calibrated, search
from tests.analysis.support import Line, Plane, gauge
from tests.analysis.test_commands import PNG

SLOPES = {"slope": {"choice": [0, 1, 2, 3, 4, 5]}}
ONE, FOUR = gauge([1], [1], name="one"), gauge([4], [1], name="four")
STEPS = gauge([1], [1], name="steps", compare="whole")


def among_slopes(folder, *sets, **keys):
    return search(folder, *sets, ranges=SLOPES, method=None, **keys)


def test_the_likelihood_weighs_each_set_by_its_error(tmp_path):
    sets = ONE | {"error": {"normal": 1}}, FOUR | {"error": {"normal": 2**0.5}}
    result = calibrated(among_slopes(tmp_path, *sets, objective="likelihood"))
    # The weighted mean is (1 + 4 / 2) / (1 + 1 / 2).
    assert result.parameters == {"slope": 2}
    assert result.score == pytest.approx(-0.5 - 1 - np.log(2 * np.pi * 2**0.5))
    assert str(result).startswith("The search tried every possible member")


def test_the_scale_of_an_error_is_fitted_too(tmp_path):
    observed = gauge([3, -1, 7, 3], error={"normal": "sigma"})
    ranges = SLOPES | {"sigma": {"choice": [1, 2, 3, 4]}}
    study = search(tmp_path, observed, ranges=ranges, objective="likelihood")
    result = calibrated(study)
    # With a slope of 2 the residuals are 3, -3, 3 and -3, and with 1 they are 3, -2, 5 and 0.
    assert result.parameters["sigma"] == 3
    assert (result.cases, result.computed) == ([{"slope": 2}], 6)


def test_each_term_of_a_weighted_sum_counts_in_its_own_sense(tmp_path):
    sets = gauge([0, 1], name="one", metrics="nse"), FOUR | {"metrics": "mae"}
    weights = {"one__height__nse": 1, "four__height__mae": 4}
    result = calibrated(among_slopes(tmp_path, *sets, objective=weights))
    # The loss is 2 (slope - 1)² - 1 + 4 (4 - slope).
    assert (result.parameters, result.score) == ({"slope": 2}, pytest.approx(9))


def test_an_output_needs_no_observations(tmp_path):
    spec = {"ranges": SLOPES, "objective": {"maximize": "height", "reduce": "sum"}}
    study = Study(model=Line, clock={"stop": 4, "step": 1}, calibrate=spec)
    result = calibrate(study, tmp_path / "s")
    assert (result.parameters, result.score, result.scores) == ({"slope": 5}, 50, None)


def test_several_objectives_give_the_members_that_none_beats(tmp_path):
    study = among_slopes(tmp_path, FOUR, objective=["four__height__rmse", {"minimize": "height"}])
    result = calibrate(study)
    assert open_results(result.store).slope[result.front].values.tolist() == [4, 3, 2, 1, 0]
    assert result.cases == [{"slope": slope} for slope in (4, 3, 2, 1, 0)]
    assert (tmp_path / "s-calibration-front.png").read_bytes().startswith(PNG)


def test_several_variables_are_fitted_together_or_refused(tmp_path):
    error = {"error": {"normal": 1}}
    assert Calibrator(among_slopes(tmp_path, ONE | error, STEPS | error)).objectives.names == [
        "log likelihood"
    ]
    assert Calibrator(among_slopes(tmp_path, ONE, FOUR)).objectives.names == ["one__height__rmse"]
    with pytest.raises(InputError, match=r"\[one__height__rmse, steps__whole__rmse\] for a Pareto"):
        Calibrator(among_slopes(tmp_path, ONE | error, STEPS))


def test_sets_at_different_places_are_not_taken_for_one_that_is_held_back(tmp_path):
    def well(y):
        depth = xr.DataArray([[[1.0]]], {"time": [1], "y": [y], "x": [0]}, name="depth")
        return {"name": f"well{y}", "data": depth, "compare": "depth"}

    with pytest.raises(InputError, match="2 variables or places are compared"):
        Calibrator(among_slopes(tmp_path, well(0), well(1)).replace(model=Plane))


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        ([], "it is empty"),
        (["gauge__height__rmse"] * 2, "one objective twice"),
        ({"gauge__height__rmse": -1}, "must be a number above 0"),
        ({"minimize": "hight"}, "Did you mean 'height'"),
        ({"minimize": "height", "maximize": "whole"}, "give a list"),
        ({"minimize": "height", "reduce": "median"}, "reduce"),
        ("height", "write {minimize: height}"),
        ("likelihood", "Give one an error"),
        (["gauge__height__rmse", {"minimize": "height"}], "Use method: surrogate"),
    ],
)
def test_a_wrong_objective_is_refused(tmp_path, objective, message):
    with pytest.raises(InputError, match=message):
        Calibrator(search(tmp_path, objective=objective))


def test_the_surrogate_learns_from_each_sites_own_observations(tmp_path):
    heights = [[1, 2, 3], [np.nan, np.nan, 22]]
    data = xr.DataArray(heights, {"level": [0, 10], "time": [1, 2, 3]}, name="height")
    keys = {"for_each": "level", "method": "surrogate", "population": 4, "budget": 12}
    result = calibrated(search(tmp_path, gauge(data=data), sweep={"level": [0, 10]}, **keys))
    assert [case["slope"] for case in result.cases] == pytest.approx([1, 4], abs=0.01)


@pytest.mark.slow
def test_for_each_value_there_is_a_search_in_the_same_rounds(tmp_path):
    keys = {"for_each": "level", "budget": 24}
    study = search(tmp_path, gauge([8], [2]), sweep={"level": [0, 4]}, **keys)
    result = calibrated(study)
    expected = [
        {"level": level, "slope": pytest.approx(4 - level / 2, abs=0.3)} for level in (0, 4)
    ]
    assert result.cases == expected
    assert result.members <= 48
    assert result.rounds <= 4
    again = simulate(study.replace(sweep={}, cases=result.cases))
    assert again.height.sel(time=2).values == pytest.approx([8, 8], abs=0.6)
