"""A mixture of Student t distributions, from which a sampler proposes along curved ridges."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from prefect_ensemble.methods.protocol import Floats

_DEGREES = 7.0
_MOST_COMPONENTS, _POINTS_PER_SIDE = 8, 12
_ITERATIONS = 25
_PULL = 0.02
"""Each component counts this many points' worth of the whole's covariance, so none collapses."""


def components_for(points: int, sides: int) -> int:
    """Count the components that so many points can support."""
    return min(points // (_POINTS_PER_SIDE * sides), _MOST_COMPONENTS)


@dataclass(frozen=True)
class Mixture:
    """Its arithmetic avoids BLAS, whose last bits depend on the number of threads."""

    weights: Floats
    centres: Floats
    factors: Floats

    @classmethod
    def fit(cls, points: Floats, rng: np.random.Generator) -> "Mixture":
        """Fit it by expectation maximization, to points whose covariance is about the identity."""
        count, size = points.shape
        seeds = rng.choice(points, components_for(count, size), replace=False)
        shares = softmax(-4 * np.square(points[:, None] - seeds).sum(axis=2), axis=1)
        for _ in range(_ITERATIONS):
            totals = shares.sum(axis=0) + _PULL
            centres = np.einsum("nk,ni->ki", shares, points) / totals[:, None]
            apart = points[:, None] - centres
            scatter = np.einsum("nki,nkj->kij", shares[:, :, None] * apart, apart)
            covariances = (scatter + _PULL * np.eye(size)) / totals[:, None, None]
            mixture = cls(totals / totals.sum(), centres, np.linalg.cholesky(covariances))
            shares = softmax(mixture._log_terms(points), axis=1)
        return mixture

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        noise = rng.standard_normal((count, self.centres.shape[1]))
        noise *= np.sqrt(_DEGREES / rng.chisquare(_DEGREES, count))[:, None]
        return np.asarray(
            self.centres[chosen] + np.einsum("nij,nj->ni", self.factors[chosen], noise)
        )

    def log_density(self, points: Floats) -> Floats:
        size = points.shape[1]
        scale = math.lgamma((_DEGREES + size) / 2) - math.lgamma(_DEGREES / 2)
        scale -= size / 2 * math.log(math.pi * _DEGREES)
        return np.asarray(logsumexp(self._log_terms(points), axis=1) + scale)

    def _log_terms(self, points: Floats) -> Floats:
        apart = points[:, None] - self.centres
        white = np.einsum("kij,nkj->nki", np.linalg.inv(self.factors), apart)
        volumes = np.log(self.factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        tails = (_DEGREES + points.shape[1]) / 2 * np.log1p(np.square(white).sum(axis=2) / _DEGREES)
        return np.asarray(np.log(self.weights) - volumes - tails)
