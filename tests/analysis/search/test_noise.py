"""Searches on a random walk with a drift, whose posterior has a closed form."""

import numpy as np
import pytest
from scipy import stats

from prefect_ensemble import InputError, Process, open_results, param, state
from tests.analysis.search.test_calibration import calibrated, search
from tests.analysis.search.test_posterior import priors, sampled
from tests.analysis.support import gauge

TIMES, SEEN = np.arange(1, 5), np.array([2.5, 1.0, 3.5, 6.0])


class Walk(Process):
    vectorized = True

    slope: float = param(0.0)
    height: float = state()

    def initialize(self, ctx):
        self.height = np.zeros_like(self.slope)

    def step(self, ctx):
        self.height = self.height + self.slope + ctx.rng.normal()


def walk(folder, error=1.0, **keys):
    observed = gauge(SEEN, TIMES, error={"normal": error})
    return priors(folder, **keys).replace(model=Walk, validation=observed)


@pytest.mark.slow
def test_the_posterior_and_its_paths_are_the_exact_ones(tmp_path):
    result = sampled(walk(tmp_path, members=300))
    paths = np.minimum.outer(TIMES, TIMES) + np.outer(TIMES, TIMES)
    inverse = np.linalg.inv(paths + np.eye(4))
    slope, deviation = result.parameters["slope"], np.sqrt(1 - TIMES @ inverse @ TIMES)
    assert slope.mean == pytest.approx(1 + TIMES @ inverse @ (SEEN - TIMES), abs=deviation / 4)
    assert slope.sd == pytest.approx(deviation, rel=0.15)
    evidence = stats.multivariate_normal(TIMES, paths + np.eye(4)).logpdf(SEEN)
    assert result.log_evidence == pytest.approx(evidence, abs=0.3)
    members = open_results(result.store)
    spread = np.sqrt((paths - paths @ inverse @ paths).diagonal())
    np.testing.assert_allclose(members.height[:, 1:].std("member"), spread, rtol=0.2)
    own = stats.norm(members.height[:, 1:]).logpdf(SEEN).sum(axis=1)
    np.testing.assert_allclose(members.log_likelihood, own)
    assert sampled(walk(tmp_path, members=300)).computed == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"error": 0.01}, "no mean over paths gives"),
        ({"particles": 1}, "too unsteady"),
        ({"method": "smoother"}, "method: smc"),
    ],
)
def test_paths_that_cannot_give_the_likelihood_are_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        sampled(walk(tmp_path, **keys))


def test_a_calibration_takes_the_mean_likelihood_of_its_replicates_and_never_one(tmp_path):
    keys = {"ranges": {"slope": {"choice": [-1, 1]}}, "objective": "likelihood", "budget": 4000}
    study = search(tmp_path, gauge([2], [1], error={"normal": 1}), **keys).replace(model=Walk)
    with pytest.raises(InputError, match="Add replicates"):
        calibrated(study)
    result = calibrated(study.replace(replicates=2000), overwrite=True)
    assert result.score == pytest.approx(stats.norm(1, 2**0.5).logpdf(2), abs=0.05)
