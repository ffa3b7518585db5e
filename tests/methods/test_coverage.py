"""Over data sets that are drawn from the prior, a 90% interval holds the truth 90% of the time."""

import numpy as np
import pytest
from scipy.special import ndtri

from prefect_ensemble.methods.emulator import emulator
from prefect_ensemble.methods.smc import smc
from prefect_ensemble.methods.smoother import smoother
from tests.methods.problems import Gaussian, fitted

TIMES = np.linspace(0, 2, 8)


def decay(points):
    size, rate = np.exp(0.4 * ndtri(points)).T[..., None]
    return size * np.exp(-rate * TIMES)


def coverage(method, data_sets, **problem):
    """For each of the two parameters."""
    rng, held = np.random.default_rng(0), []
    for seed, truth in enumerate(rng.random((data_sets, 2))):
        fit = Gaussian(decay, rng.normal(decay(truth[None])[0], 0.1), 0.1)
        members = fitted(method, fit, seed, dimensions=2, **problem)[0][-1].points
        low, high = np.quantile(members, [0.05, 0.95], axis=0, method="hazen")
        held.append((low < truth) & (truth < high))
    return np.mean(held, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "data_sets", "problem"),
    [
        (smc, 200, {"size": 200}),
        (smoother, 100, {"size": 25, "budget": 100}),
        (emulator, 20, {"size": 60}),
    ],
)
def test_intervals_hold_the_truth(method, data_sets, problem):
    chance = np.sqrt(0.9 * 0.1 / (2 * data_sets))
    assert coverage(method, data_sets, **problem).mean() == pytest.approx(0.9, abs=2.5 * chance)
