import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from prefect_ensemble import (
    EnsembleError,
    InputError,
    Process,
    Study,
    open_results,
    param,
    posterior,
    simulate,
    state,
    to_arviz,
)
from prefect_ensemble.analysis.plots.posterior import _fits
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.search.posterior.inference import Inference
from prefect_ensemble.methods.protocol import Answers, solve
from prefect_ensemble.methods.smc import Sampler
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate
from tests.analysis.support import SCHOOL, gauge, line
from tests.analysis.test_commands import PNG, command, latest_artifact
from tests.conftest import ROOT
from tests.support import write

MANUAL = (ROOT / "docs/guides/posteriors.md").read_text(encoding="utf-8")
STUDY = re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]
HEIGHTS = np.array([0.7, 2.1, 4.9, 6.2, 8.8])
# By quadrature.
SCHOOL_ANSWER = [(1.735, 0.053), (0.542, 0.045), (0.138, 0.075)]


def sampled(study, runner=None, **options):
    return Inference(study, **options).run(runner or AnalysisRunner())


def priors(folder, error=None, parameters=None, heights=HEIGHTS, **keys):
    keys = {"ranges": {"slope": {"normal": [1, 1]}}, "members": 40} | keys
    observed = gauge(heights, error=error or {"normal": 1})
    return line(
        observed, sweep={}, parameters=parameters, posterior=keys, store=folder / "s", retries=0
    )


def assert_is_the_schools(parameters, runs):
    for found, (mean, deviation) in zip(parameters, SCHOOL_ANSWER, strict=True):
        assert found["mean"] == pytest.approx(mean, abs=0.2 * deviation)
        assert found["sd"] == pytest.approx(deviation, rel=0.15)
    assert runs <= 30_000


@pytest.mark.slow
def test_a_linear_gaussian_case_matches_its_closed_form(tmp_path):
    ranges = {"level": {"normal": [0, 2]}, "slope": {"normal": [1, 1]}}
    heights = xr.Dataset({"height": ("time", HEIGHTS), "sd": ("time", sd := [0.5, 1, 0.5, 2, 1])})
    observed = {"name": "g", "data": heights.assign_coords(time=range(5)), "compare": "height"}
    study = priors(tmp_path, ranges=ranges, members=1000)
    result = sampled(study.replace(validation=observed | {"error": {"normal": "sd"}}))
    design, prior, noise = np.c_[np.ones(5), range(5)], np.diag([4.0, 1.0]), np.diag(sd) ** 2
    marginal = design @ prior @ design.T + noise
    gain = prior @ design.T @ np.linalg.inv(marginal)
    means = [0, 1] + gain @ (HEIGHTS - design[:, 1])
    deviations = np.sqrt((prior - gain @ design @ prior).diagonal())
    for found, mean, deviation in zip(result.parameters.values(), means, deviations, strict=True):
        assert found.mean == pytest.approx(mean, abs=0.12 * deviation)
        assert found.sd == pytest.approx(deviation, rel=0.08)
        assert found.q95 == pytest.approx(mean + 1.645 * deviation, abs=0.25 * deviation)
    evidence = stats.multivariate_normal(design[:, 1], marginal).logpdf(HEIGHTS)
    assert result.log_evidence == pytest.approx(evidence, abs=3 * result.log_evidence_error)
    assert (result.log_evidence_error < 0.1, result.warnings) == (True, [])
    stored = open_results(result.store)
    expected = stats.norm(stored.height, sd).logpdf(HEIGHTS).sum(axis=1)
    np.testing.assert_allclose(stored.log_likelihood, expected)


def test_two_peaks_get_their_shares():
    def log_likelihood(points):
        peaks = stats.norm([0.2, 0.7], 0.03).pdf(points)
        return np.log(peaks @ [0.25, 0.75] + 1e-300)

    rng = np.random.default_rng(0)
    sampler = Sampler(rng.random((2000, 1)), rng)
    solve(sampler.run(), lambda points: Answers(points, -log_likelihood(points)[:, None]))
    assert (sampler.points < 0.45).mean() == pytest.approx(0.25, abs=0.04)
    assert sampler.evidence().log == pytest.approx(0, abs=0.15)


@pytest.mark.slow
def test_the_manuals_example_is_the_boarding_schools_posterior(tmp_path):
    shutil.copy(SCHOOL.with_name("observed.csv"), tmp_path)
    (tmp_path / "flu.yaml").write_text(STUDY)
    result = posterior(tmp_path / "flu.yaml")
    stored = open_results(result.store)
    later = {"clock": {"start": 14, "stop": 15, "step": 0.1}, "start_from": result.store}
    forecast = simulate(Study.from_file(tmp_path / "flu.yaml").replace(validation=[], **later))
    assert_is_the_schools(map(vars, result.parameters.values()), result.runs)
    np.testing.assert_array_equal(forecast.recovered[:, 0], stored.recovered[:, -1])
    assert [Path(each).read_bytes()[:4] for each in result.pictures.values()] == [PNG] * 4
    assert float(stored.dispersion.mean()) == pytest.approx(result.parameters["dispersion"].mean)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 5))
def test_the_boarding_school_on_other_seeds(tmp_path, seed):
    result = sampled(Study.from_file(SCHOOL).replace(store=tmp_path / "flu.zarr", seed=seed))
    assert_is_the_schools(map(vars, result.parameters.values()), result.runs)


@pytest.mark.slow
def test_the_command_and_its_report(tmp_path, prefect_api):
    result = json.loads(command("posterior", SCHOOL, "--store", tmp_path / "p.zarr", "--json"))
    assert_is_the_schools(result["parameters"].values(), result["runs"])
    assert latest_artifact("boarding-school-posterior").count("image/png") == 4


def test_a_flow_to_deploy_is_refused_at_once_without_priors_or_errors():
    from prefect_ensemble.flows import posterior_flow

    with pytest.raises(InputError, match="give the priors"):
        posterior_flow(line())
    with pytest.raises(InputError, match="Give one an error"):
        posterior_flow(line(posterior={"ranges": {"slope": [0, 1]}}))


def test_the_prior_that_is_drawn_has_many_points_and_meets_the_constraints(tmp_path):
    study = priors(tmp_path, ranges={"level": [0, 1], "slope": [0, 1]}, require="level < slope")
    drawn = Inference(study).prior(20_000)
    assert len(drawn["level"]) == pytest.approx(10_000, rel=0.03)
    assert drawn["level"].mean() == pytest.approx(1 / 3, abs=0.01)


def test_a_set_that_was_held_back_is_drawn_with_the_error_of_another(tmp_path):
    sets = gauge(error={"normal": 3}), gauge(name="later"), gauge(name="other", compare="whole")
    simulate(study := line(*sets), tmp_path / "s")
    place = locate(tmp_path / "s")
    fits = _fits(study, place, read_catalog(place))
    assert [(title, term.comparison.set_name, term.error.scale) for title, term in fits] == [
        ("gauge", "gauge", 3),
        ("later, held back, with the error of gauge", "later", 3),
    ]


@pytest.mark.slow
def test_an_interrupted_run_gives_the_same_bits_and_repeats_nothing(tmp_path):
    class DiesInTheThirdRound(AnalysisRunner):
        def run(self, setup, **options):
            summary = super().run(setup, **options)
            if self.computed == 120:
                raise KeyboardInterrupt
            return summary

    unbroken = sampled(priors(tmp_path / "unbroken"))
    with pytest.raises(KeyboardInterrupt):
        sampled(priors(tmp_path), DiesInTheThirdRound())
    resumed = sampled(priors(tmp_path))
    assert (unbroken.computed, resumed.computed) == (unbroken.runs, unbroken.runs - 120)
    assert resumed.log_evidence == unbroken.log_evidence
    xr.testing.assert_equal(open_results(resumed.store), open_results(unbroken.store))
    assert sampled(priors(tmp_path)).computed == 0
    assert not list(tmp_path.glob("s-posterior-rounds/*.zarr*"))
    for change, words in [
        ({"heights": HEIGHTS + 1}, "the observations"),
        ({"error": {"normal": 2}}, "the errors"),
        ({"ranges": {"slope": [0, 3]}}, "the priors"),
        ({"parameters": {"level": 1}}, "the parameter level"),
    ]:
        with pytest.raises(InputError, match=words):
            sampled(priors(tmp_path, **change))
    other = sampled(priors(tmp_path, heights=HEIGHTS / 2), overwrite=True)
    assert open_results(other.store).slope.mean() == pytest.approx(1.1, abs=0.1)


def test_rounds_without_their_store_still_know_the_models_files_and_outputs(tmp_path):
    model = f"""
        from prefect_ensemble import Process, param, state
        class Ramp(Process):
            slope: float = param(1.0)
            height: float = state()
            def initialize(self, ctx):
                with open({str(tmp_path / "level.txt")!r}) as file:
                    self.height = float(file.read())
            def step(self, ctx):
                self.height += self.slope
    """
    write(tmp_path, level_txt="0", ramp_py=model)
    mean = {"variables": "height", "at": "end", "reduce": "mean"}
    observed = {"name": "g", "data": xr.DataArray(2.0), "compare": "height_mean"}
    study = priors(tmp_path, members=8).replace(
        model=f"{tmp_path}/ramp.py:Ramp",
        outputs=mean,
        validation=observed | {"error": {"normal": 9}},
    )
    shutil.rmtree(sampled(study).store)
    with pytest.raises(InputError, match="the compared outputs"):
        sampled(study.replace(outputs=mean | {"from": 2}))
    write(tmp_path, level_txt="0.0")
    with pytest.raises(InputError, match=r"level\.txt"):
        sampled(study)
    assert sampled(study, accept_change=True).computed == 8
    assert sampled(study).computed == 0


class Switch(Process):
    size: int = param(1)
    sign: str = param("plus")
    push: float = param(0.0)
    height: float = state()

    def initialize(self, ctx):
        self.height = float(self.size if self.sign == "plus" else -self.size)

    def step(self, ctx):
        self.height += self.push


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_discrete_parameters_keep_their_weights_in_the_store_a_forecast_and_arviz(tmp_path):
    ranges = {"size": [1, 3], "sign": {"choice": ["plus", "minus"]}}
    keys = {"ranges": ranges, "members": 800, "require": "size != 2"}
    study = priors(tmp_path, {"normal": 2}, heights=[1], **keys).replace(model=Switch)
    result = sampled(study)
    weights = stats.norm([1, 3, -1, -3], 2).pdf(1)
    plus = weights[:2].sum() / weights.sum()
    assert result.parameters["sign"].shares["plus"] == pytest.approx(plus, abs=0.05)
    assert result.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.06)
    stored = open_results(result.store)
    assert (stored.sizes["member"], set(stored["size"].values)) == (800, {1, 3})
    later = {"clock": {"start": 4, "stop": 5, "step": 1}, "sweep": {"push": [0, 10]}}
    forecast = simulate(Study(model=Switch, start_from=result.store, **later))
    assert forecast.height[:, -1].mean() == pytest.approx(float(stored.height.mean()) + 5)
    arviz = pytest.importorskip("arviz")
    summary = arviz.summary(to_arviz(result.store), var_names="size", kind="stats", round_to=8)
    assert summary["mean"].item() == pytest.approx(result.parameters["size"].mean)


def test_failed_members_have_no_likelihood_and_are_counted(tmp_path):
    result = sampled(priors(tmp_path, parameters={"steepest": 2.0}))
    rounds = [np.load(file) for file in tmp_path.glob("s-posterior-rounds/*.npz")]
    assert result.failed == sum((each["slope"] > 2).sum() for each in rounds) > 0
    assert open_results(result.store).slope.max() <= 2
    assert "too steep" in result.warnings[-1]


def test_members_that_stop_before_the_last_observation_are_counted_too(tmp_path):
    result = sampled(priors(tmp_path, ranges={"slope": [1, 3], "stop_at": [0, 6]}, members=20))
    rounds = [np.load(file) for file in tmp_path.glob("s-posterior-rounds/*.npz")]
    assert result.failed == sum((each["stop_at"] <= 3).sum() for each in rounds) > 0
    assert "stopped before the last observation" in result.warnings[-1]


@pytest.mark.slow
@pytest.mark.parametrize("others", [{}, {"level": [0, 2]}, {"level": {"choice": [0, 1]}}])
def test_a_forecast_may_set_a_parameter_of_the_posterior(tmp_path, caplog, others):
    study = priors(tmp_path, {"normal": 9}, ranges={"slope": [0, 3]} | others, members=12)
    ends = np.sort(open_results(store := sampled(study).store).height[:, -1])
    later = {"clock": {"start": 4, "stop": 5, "step": 1}, "start_from": store, "validation": []}
    later |= {"sweep": {"slope": [0, 10]}, "replicates": 2}
    forecast = simulate(study.replace(posterior=None, **later))
    for slope in (0, 10):
        heights = forecast.height.values[forecast.slope == slope, -1]
        np.testing.assert_array_equal(np.sort(heights), ends.repeat(2) + slope)
    assert all("replicates all come out alike" in each for each in caplog.messages)
    with pytest.raises(InputError, match="sets 'slope', so the posterior's values of it would not"):
        simulate(study.replace(**later))


def test_a_collapse_is_reported(tmp_path):
    assert "collapsed" in sampled(priors(tmp_path, {"normal": 3}, members=8)).warnings[0]


def test_priors_that_cannot_give_the_observations_end_the_run(tmp_path):
    with pytest.raises(EnsembleError, match="No member from the priors"):
        sampled(priors(tmp_path, parameters={"stop_at": 1}))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ranges": {"slope": [0, 1], "sigma": [0, 1]}}, "no parameter 'sigma'"),
        ({"require": "slope > 50"}, "none of"),
        ({"error": "poisson"}, "need counts"),
        ({"error": {"normal": "s"}, "ranges": {"slope": [0, 1], "s": [-1, 1]}}, "more than 0"),
        ({"error": {"normal": "s"}, "ranges": {"s": [0, 1]}}, "no parameter of the model has"),
        ({"error": {"normal": "whole"}, "ranges": {"slope": [0, 1], "whole": [0, 1]}}, "twice"),
    ],
)
def test_refusals_write_nothing(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        sampled(priors(tmp_path, **keys))
    assert not list(tmp_path.iterdir())


def test_a_posterior_refuses_common_noise(tmp_path):
    with pytest.raises(InputError, match="under the same random numbers"):
        sampled(priors(tmp_path).replace(noise="common"))


def test_a_posterior_needs_errors(tmp_path):
    with pytest.raises(InputError, match="Give one an error"):
        sampled(priors(tmp_path).replace(validation=gauge()))
