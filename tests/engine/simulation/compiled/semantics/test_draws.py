"""Our tests of a distribution's arguments, against NumPy's own. They run in Python too."""

import inspect
import itertools
import math

import numpy as np
import pytest
from scipy import stats

from prefect_ensemble.engine.simulation.compiled.semantics.draws import _IMPOSSIBLE, _beta, _wald

EDGES = (-1.0, -0.0, 0.0, 0.5, 1.0, 2.0, math.nan)


@pytest.mark.parametrize("name", _IMPOSSIBLE)
def test_arguments_are_impossible_where_numpy_says_so(name):
    draw, is_impossible = getattr(np.random.default_rng(0), name), _IMPOSSIBLE[name]
    names = inspect.signature(is_impossible).parameters
    for values in itertools.product(*([-1, 0, 3] if each == "n" else EDGES for each in names)):
        try:
            result = draw(**dict(zip(names, values, strict=True)))
        except (ValueError, OverflowError):
            assert is_impossible(*values), values
        else:
            assert not is_impossible(*values) or math.isnan(result), values


@pytest.mark.parametrize("shapes", [(0.5, 0.2), (1e-3, 2e-3), (1e-200, 3e-200), (2.0, 0.5)])
def test_beta_gives_numpys_draws_even_where_they_underflow(shapes):
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    drawn = [_beta(ours, *shapes) for _ in range(300)]
    np.testing.assert_allclose(drawn, theirs.beta(*shapes, 300), rtol=1e-12)


def test_wald_follows_its_distribution_where_the_mean_dwarfs_the_scale():
    rng, mean, scale = np.random.default_rng(0), 1e6, 1e-3
    drawn = [_wald(rng, mean, scale) for _ in range(2000)]
    assert stats.kstest(drawn, stats.invgauss(mean / scale, scale=scale).cdf).pvalue > 0.01
