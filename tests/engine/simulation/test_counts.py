import numpy as np
import pytest
from scipy import stats

from prefect_ensemble.engine.simulation.counts import binomial, poisson

SHARES = np.r_[1e-12, np.random.default_rng(0).random(500), 1 - 1e-9]


@pytest.mark.parametrize("mean", [0, 1e-3, 0.7, 7.9, 8.1, 40, 3e6])
def test_poisson_draws_are_the_quantiles_of_their_shares(mean):
    np.testing.assert_array_equal(poisson(SHARES, mean), stats.poisson.ppf(SHARES, mean))


@pytest.mark.parametrize("n", [0, 1, 17, 400, 38_000_000])
@pytest.mark.parametrize("p", [0, 1e-7, 0.03, 0.5, 0.8, 1])
def test_binomial_draws_are_the_quantiles_of_their_shares(n, p):
    rare = stats.binom.ppf(SHARES, n, min(p, 1 - p))
    np.testing.assert_array_equal(binomial(SHARES, n, p), n - rare if p > 0.5 else rare)


@pytest.mark.parametrize(("n", "p"), [(-1, 0.5), (3, 1.1), (3, np.nan), (2.5, 0.5)])
def test_what_numpy_refuses_is_refused(n, p):
    with pytest.raises((ValueError, TypeError)):
        binomial(SHARES, np.full(len(SHARES), n), p)
