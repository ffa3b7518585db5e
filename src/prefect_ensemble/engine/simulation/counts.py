"""Binomial and Poisson draws for whole arrays, each from one uniform number of its own.

NumPy's generators take a varying number of bits for a count, so a member's draw would depend on its
companions'. These invert the distribution function, by walking from a good first guess.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]
_SMALL_MEAN = 8
"""Below this, walking up from 0 is quicker than evaluating the distribution function."""
_NEGLIGIBLE = 1e-18


def poisson(shares: Floats, lam: Any = 1.0) -> NDArray[np.int64]:
    mean = np.broadcast_to(lam, shares.shape).astype(float).ravel()
    if not ((mean >= 0) & (mean < 2**53)).all():
        raise ValueError("lam < 0, lam is too large or lam is NaN")
    counts, masses = np.zeros(mean.size), np.exp(-mean)
    totals = masses.copy()
    if (large := np.flatnonzero(mean > _SMALL_MEAN)).size:
        own = mean[large]
        k = counts[large] = _guess(shares.ravel()[large], own, own, 1)
        totals[large] = special.pdtr(k, own)
        masses[large] = np.exp(special.xlogy(k, own) - own - special.gammaln(k + 1))
    _walk(shares.ravel(), counts, masses, totals, lambda k, at: mean[at] / (k + 1))
    return counts.astype(np.int64).reshape(shares.shape)


def binomial(shares: Floats, n: Any, p: Any) -> NDArray[np.int64]:
    trials = np.broadcast_to(n, shares.shape).astype(np.int64, casting="safe").ravel()
    chance = np.broadcast_to(p, shares.shape).astype(float).ravel()
    if not ((trials >= 0) & (chance >= 0) & (chance <= 1)).all():
        raise ValueError("n < 0, p < 0, p > 1 or p is NaN")
    rare = np.minimum(chance, 1 - chance)
    mean, odds = trials * rare, rare / (1 - rare)
    counts, masses = np.zeros(mean.size), np.exp(trials * np.log1p(-rare))
    totals = masses.copy()
    if (large := np.flatnonzero(mean > _SMALL_MEAN)).size:
        size, q, own = trials[large], rare[large], mean[large]
        k = counts[large] = _guess(shares.ravel()[large], own, own * (1 - q), 1 - 2 * q, size - 1)
        totals[large] = special.betainc(size - k, k + 1, 1 - q)
        ways = -special.betaln(size - k + 1, k + 1) - np.log1p(size)
        masses[large] = np.exp(ways + k * np.log(q) + (size - k) * np.log1p(-q))
    _walk(
        shares.ravel(), counts, masses, totals, lambda k, at: (trials[at] - k) / (k + 1) * odds[at]
    )
    found = counts.astype(np.int64)
    return np.where(chance > 0.5, trials - found, found).reshape(shares.shape)


def _guess(shares: Floats, mean: Floats, variance: Floats, skew: Any, most: Any = None) -> Floats:
    """Give the Cornish-Fisher quantile. `skew` is the third cumulant over the variance."""
    scores = special.ndtri(shares)
    guess = np.round(mean + np.sqrt(variance) * scores + skew * (scores**2 - 1) / 6)
    return np.asarray(guess.clip(0, most))


def _walk(
    shares: Floats,
    counts: Floats,
    masses: Floats,
    totals: Floats,
    ratio: Callable[[Floats, NDArray[np.intp]], Floats],
) -> None:
    """Move each count to the least whose cumulated mass reaches its share.

    `ratio` gives the mass of the next count over that of this one.
    """
    up = np.flatnonzero(shares > totals)
    down = np.flatnonzero((shares <= totals - masses) & (counts > 0))
    while up.size:
        mass = masses[up] = masses[up] * ratio(counts[up], up)
        total = totals[up] = totals[up] + mass
        counts[up] += mass > 0
        up = up[(shares[up] > total) & (mass > _NEGLIGIBLE)]
    while down.size:
        total = totals[down] = totals[down] - masses[down]
        count = counts[down] = counts[down] - 1
        mass = masses[down] = masses[down] / ratio(count, down)
        down = down[(shares[down] <= total - mass) & (count > 0) & (mass > _NEGLIGIBLE)]
