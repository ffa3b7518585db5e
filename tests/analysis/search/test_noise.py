"""Searches on a random walk with a drift, whose likelihood and posterior have closed forms."""

import json
import random

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from prefect_ensemble import (
    InputError,
    Process,
    Study,
    debug,
    open_results,
    param,
    simulate,
    state,
)
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.likelihood import open_terms
from prefect_ensemble.analysis.scoring.residuals import Residuals
from prefect_ensemble.analysis.search.journal import Journal
from prefect_ensemble.analysis.search.noise.filtering import Filtering
from prefect_ensemble.analysis.search.posterior.inference import Inference
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import locate
from tests.analysis.search.test_calibration import calibrated, search
from tests.analysis.search.test_posterior import priors, sampled
from tests.analysis.support import gauge
from tests.conftest import ROOT

TIMES = np.arange(1, 13)
SEEN = np.array([2.5, 1.0, 3.5, 6.0, 5.1, 7.9, 7.0, 6.2, 9.4, 12.0, 11.1, 13.3])
STEPS = np.minimum.outer(TIMES, TIMES)


class Walk(Process):
    slope: float = param(0.0)
    height: float = state()

    def initialize(self, ctx):
        self.height = 0 * self.slope

    def step(self, ctx):
        self.height = self.height + self.slope + ctx.rng.normal()


class Walks(Walk):
    vectorized = True


class CompiledWalk(Walk):
    compiled = True


class GlobalWalk(Walk):
    def step(self, ctx):
        self.height += self.slope + random.gauss(0, 1)


class Steady(Walks):
    def step(self, ctx):
        self.height = self.height + self.slope


class Unsaved(Walks):
    checkpointable = False


class Cliff(Walk):
    """Of the paths that it would have, those below 0 at the second step end there."""

    stops: bool = param(False)

    def after_step(self, ctx):
        if ctx.step == 1 and np.any(self.height < 0):
            if not np.all(self.stops):
                raise ValueError("it has fallen")
            ctx.stop(self.height < 0)


class Cliffs(Cliff):
    vectorized = True


class Arrivals(Process):
    vectorized = True

    slope: float = param(1.0)
    height: float = state()

    def initialize(self, ctx):
        self.height = 0 * self.slope

    def step(self, ctx):
        self.height = 1.0 * ctx.rng.binomial(ctx.rng.poisson(2 * self.slope), 0.5)


def walk(folder, model=Walks, error=1.0, length=12, **keys):
    observed = gauge(SEEN[:length], TIMES[:length], error={"normal": error})
    clock = {"stop": length, "step": 1}
    return priors(folder, **keys).replace(model=model, validation=observed, clock=clock)


def exact(slope, seen=SEEN):
    steps = STEPS[: len(seen), : len(seen)]
    return stats.multivariate_normal(slope * steps[-1], steps + np.eye(len(seen))).logpdf(seen)


def filtered(study, slopes, particles, **others):
    """Give the filters' estimates, and the log likelihoods of the paths in the final store."""
    inference, runner = Inference(study), AnalysisRunner()
    with Lease(inference._rounds) as writer:
        trials = inference._trials(Journal(writer), runner)
        filtering = Filtering(trials, inference.trial_cases, particles)
        given = others or {"slope": slopes}
        cases = {name: np.array(values, float) for name, values in given.items()}
        logs, fitted = filtering.log_likelihoods(cases, repeats=True), filtering.with_paths(cases)
    inference._evaluator.run(fitted, runner, retry_failed=False)
    return logs, fitted["the path's log likelihood"], open_results(inference.place.location)


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        (Walks, {}),
        pytest.param(Walk, {"checkpoint": {"every_steps": 1}}, marks=pytest.mark.slow),
        pytest.param(Steady, {"perturb": {"height": {"normal": 1}}}, marks=pytest.mark.slow),
        pytest.param(GlobalWalk, {}, marks=pytest.mark.slow),
        pytest.param(CompiledWalk, {}, marks=pytest.mark.slow),
    ],
)
def test_the_filter_gives_the_likelihood_and_members_retrace_its_paths(
    tmp_path, audited, model, keys
):
    study = walk(tmp_path, model, length=6).replace(**keys)
    logs, of_paths, members = filtered(study, [0.8, 1.2], 300)
    np.testing.assert_allclose(logs, [exact(0.8, SEEN[:6]), exact(1.2, SEEN[:6])], atol=0.6)
    np.testing.assert_allclose(of_paths, stats.norm(members.height[:, 1:]).logpdf(SEEN[:6]).sum(1))


def test_a_set_has_the_same_likelihood_whatever_its_companions(tmp_path):
    alone = filtered(walk(tmp_path / "a"), [1.2], 20)[0]
    assert alone[0] == filtered(walk(tmp_path / "b"), [0.3, 1.2, 2], 20)[0][1]


@pytest.mark.parametrize("model", [Cliff, Cliffs])
@pytest.mark.parametrize("stops", [False, True])
def test_a_particle_that_fails_or_stops_costs_one_particle(tmp_path, model, stops):
    # An error so wide that the likelihood is a constant times the share of the paths that go on.
    study = walk(tmp_path, model, error=1e4, length=3, parameters={"stops": stops})
    logs, _, members = filtered(study, [0], 200)
    assert np.exp(logs - 3 * stats.norm(0, 1e4).logpdf(0)) == pytest.approx(0.5, abs=0.11)
    assert members.height[0, 2] >= 0


def test_a_member_whose_filter_loses_all_particles_gets_another(tmp_path):
    study = walk(tmp_path, Cliffs, error=1e4, length=3, parameters={"stops": True})
    logs, _, members = filtered(study, [0] * 20, 2)
    assert np.isnan(logs).any()
    assert members.sizes["member"] == 20
    assert (members.height[:, 2] >= 0).all()


@pytest.mark.slow
def test_the_residuals_of_fitted_paths_are_as_independent_as_the_errors(tmp_path):
    # Those of the paths' mean would have a correlation of -0.31, and a deviation of 0.74.
    steps, errors = np.random.default_rng(0).normal(size=(2, 300))
    seen = gauge(steps.cumsum() + errors, np.arange(1, 301), error={"normal": 1})
    study = walk(tmp_path).replace(validation=seen, clock={"stop": 300, "step": 1})
    filtered(study, [0] * 12, 100)
    place = locate(tmp_path / "s-posterior.zarr")
    (term,) = open_terms(study, place, read_catalog(place))
    residuals = Residuals.of(term, np.arange(12), {})
    assert residuals.mean.std() == pytest.approx(1, abs=0.12)
    assert not list(residuals.warnings())


def test_a_plan_says_when_particles_would_multiply_its_runs(tmp_path):
    assert Inference(walk(tmp_path)).may_take_particles
    assert not Inference(walk(tmp_path, particles=30)).may_take_particles
    assert not Inference(priors(tmp_path)).may_take_particles


def test_a_rerun_takes_only_the_best_members(tmp_path):
    study = walk(tmp_path, length=3, members=12, particles=30)
    later = gauge(name="later", rerun={"clock": {"stop": 4, "step": 1}, "best": 3})
    result = sampled(study.replace(validation=[*study.validation, later]))
    assert open_results(tmp_path / "s-posterior-rerun-later.zarr").sizes["member"] == 3
    assert open_results(result.store).later__height__rmse.count() == 3


def test_counts_that_are_summed_over_intervals(tmp_path):
    seen = gauge([4, 9], [0, 3], error={"normal": 1}) | {"compare": {"height_sum": "height"}}
    outputs = [{"variables": ["height"], "every": 3, "reduce": "sum"}]
    study = walk(tmp_path, Arrivals, length=7, ranges={"slope": [0, 4]})
    logs, of_paths, members = filtered(study.replace(validation=seen, outputs=outputs), [2], 4000)
    counts = np.arange(40)
    each = stats.norm(counts).pdf([[4], [9]]) @ stats.poisson(6).pmf(counts)
    assert logs[0] == pytest.approx(np.log(each).sum(), abs=0.1)
    assert of_paths[0] == pytest.approx(stats.norm(members.height_sum[0, :2]).logpdf([4, 9]).sum())


@pytest.mark.slow
@pytest.mark.parametrize(("model", "length"), [(Walks, 12), (Unsaved, 4)])
def test_the_posterior_and_its_paths_are_the_exact_ones(tmp_path, audited, model, length):
    study = walk(tmp_path, model, length=length, members=300)
    result, times, seen = sampled(study), TIMES[:length], SEEN[:length]
    paths = STEPS[:length, :length] + np.outer(times, times)
    inverse = np.linalg.inv(paths + np.eye(length))
    slope, deviation = result.parameters["slope"], np.sqrt(1 - times @ inverse @ times)
    assert slope.mean == pytest.approx(1 + times @ inverse @ (seen - times), abs=deviation / 4)
    assert slope.sd == pytest.approx(deviation, rel=0.15)
    evidence = stats.multivariate_normal(times, paths + np.eye(length)).logpdf(seen)
    assert result.log_evidence == pytest.approx(evidence, abs=0.3)
    assert not result.warnings
    members = open_results(result.store)
    spread = np.sqrt((paths - paths @ inverse @ paths).diagonal())
    np.testing.assert_allclose(members.height[:, 1:].std("member"), spread, rtol=0.2)
    own = stats.norm(members.height[:, 1:]).logpdf(seen).sum(axis=1)
    np.testing.assert_allclose(members.log_likelihood, own)
    assert sampled(study).computed == 0
    if model.checkpointable:
        clock = {"start": length, "stop": length + 4, "step": 1}
        later = simulate(Study(model=model, clock=clock, start_from=result.store))
        np.testing.assert_array_equal(later.height[:, 0], members.height[:, -1])
        noise = later.height[:, -1] - later.height[:, 0] - 4 * later.slope
        assert float(noise.std()) == pytest.approx(2, rel=0.15)


def test_a_posterior_that_is_cut_short_goes_on_to_the_same_members(tmp_path, monkeypatch):
    keys = {"length": 3, "members": 12, "particles": 30}
    whole = open_results(sampled(walk(tmp_path / "whole", **keys)).store)
    with monkeypatch.context() as patch:
        patch.setattr(Filtering, "with_paths", lambda *_: pytest.fail("killed"))
        with pytest.raises(pytest.fail.Exception):
            sampled(walk(tmp_path, **keys))
    result = sampled(walk(tmp_path, **keys))
    assert result.computed == 12
    np.testing.assert_array_equal(open_results(result.store).height, whole.height)
    with pytest.raises(InputError, match="random paths"):
        simulate(walk(tmp_path, **keys).replace(sweep={"slope": [1]}), result.store)
    with pytest.raises(InputError, match="would not retrace"):
        debug(walk(tmp_path, **keys), 0, result.store)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        pytest.param({"error": 1e-5}, "even a filter of 20,000", marks=pytest.mark.slow),
        pytest.param({"model": Unsaved}, "no mean over paths gives", marks=pytest.mark.slow),
        ({"particles": 2}, "too unsteady"),
        ({"budget": 1000}, "at least 6,800 runs"),
        ({"method": "smoother"}, "method: smc"),
    ],
)
def test_paths_that_cannot_give_the_likelihood_are_refused(tmp_path, keys, message):
    keys = keys | {"error": 0.01} if "model" in keys else keys
    with pytest.raises(InputError, match=message):
        sampled(walk(tmp_path, **keys))


def test_rounds_in_which_an_earlier_release_took_one_path_are_refused(tmp_path):
    study = walk(tmp_path)
    inference = Inference(study)
    with Lease(locate(inference._rounds.location)) as writer:
        writer.put(
            "subject.json", json.dumps({"format": 1, "subject": inference._subject}).encode()
        )
    with pytest.raises(InputError, match="earlier release took one path"):
        sampled(study)


class Sited(Walks):
    site: str = param("a")


def test_a_calibration_finds_the_greatest_likelihood_of_each_site(tmp_path):
    seen = np.stack([SEEN[:6], -SEEN[:6] / 2])
    data = xr.Dataset({"height": (("site", "time"), seen)}, {"site": ["a", "b"], "time": TIMES[:6]})
    observed = {"name": "g", "data": data, "compare": "height", "error": {"normal": 1}}
    options = [-3, -0.6, 0.3, 1.3, 3]
    keys = {"ranges": {"slope": {"choice": options}}, "objective": "likelihood", "for_each": "site"}
    study = search(tmp_path, observed, sweep={"site": ["a", "b"]}, **keys)
    result = calibrated(study := study.replace(model=Sited, clock={"stop": 6, "step": 1}))
    assert result.cases == [{"site": "a", "slope": 1.3}, {"site": "b", "slope": -0.6}]
    scores = [each.scores["log likelihood"] for each in result.choices]
    np.testing.assert_allclose(scores, [exact(1.3, seen[0]), exact(-0.6, seen[1])], atol=0.3)
    assert calibrated(study).choices == result.choices


def test_a_calibration_that_cannot_filter_takes_the_mean_of_replicates_and_never_one(tmp_path):
    keys = {"ranges": {"slope": {"choice": [-1, 1]}}, "objective": "likelihood", "budget": 4000}
    study = search(tmp_path, gauge([2], [1], error={"normal": 1}), **keys).replace(model=Unsaved)
    with pytest.raises(InputError, match="Add replicates"):
        calibrated(study)
    result = calibrated(study.replace(replicates=2000), overwrite=True)
    assert result.score == pytest.approx(stats.norm(1, 2**0.5).logpdf(2), abs=0.05)


@pytest.mark.slow
def test_measles_in_consett_has_the_published_likelihood(tmp_path):
    """Its whole posterior takes minutes, and is in benchmarks/measles.py."""
    study = Study.from_file(ROOT / "deployments/measles/study.yaml").replace(store=tmp_path / "s")
    fit = {"beta": [3.629251], "rho": [0.0556942], "eta": [0.612564]}
    assert filtered(study, None, 5000, **fit)[0][0] == pytest.approx(-104.27, abs=0.4)
