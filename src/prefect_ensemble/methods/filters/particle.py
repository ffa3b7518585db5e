"""The bootstrap particle filter. It resamples at every label, so all members weigh the same."""

import math

import numpy as np

from prefect_ensemble.methods.filters.base import (
    Cells,
    Comparison,
    Filter,
    ImpossibleObservationsError,
)
from prefect_ensemble.methods.filters.localization import Floats, Positions

# Liu and West (2001): parameters have no noise of their own, so copies are drawn apart by this
# share of their spread, and towards their mean by as much as keeps that spread.
_JITTER = 0.1
_MIXED_MEMBERS = 8


class ParticleFilter(Filter):
    resamples = True

    @classmethod
    def log_likelihood(cls, comparison: Comparison) -> float:
        """Give the logarithm of the members' mean likelihood."""
        logs = comparison.log_likelihoods
        assert logs is not None
        return float(np.logaddexp.reduce(logs) - math.log(len(logs)))

    def _prepare(self) -> None:
        likelihoods = self.comparison.log_likelihoods
        assert likelihoods is not None
        if not np.isfinite(best := np.max(likelihoods)):
            raise ImpossibleObservationsError
        weights = np.exp(likelihoods - best)
        weights /= weights.sum()
        everyone = np.zeros((1, self.count))
        everyone[0, self.alive] = weights
        donors = systematic_donors(everyone, self.rng("resampling").random(1)).tolist()
        self.donors = {member: donor for member, donor in enumerate(donors) if donor != member}
        self.effective_size = 1 / (weights**2).sum()

    def _update(self, values: Floats, columns: Positions, cells: Cells) -> Floats:
        result = values.copy()
        result[list(self.donors)] = values[list(self.donors.values())]
        if not cells.are_parameters:
            return result
        mean = result.mean(axis=0)
        if self.settings.jitters_jointly:
            jitter = _JITTER * self._drawn_like(result - mean)
        else:
            noise = self.rng(cells.key).standard_normal(result.shape)
            jitter = _JITTER * result.std(axis=0) * noise
        return np.asarray(mean + np.sqrt(1 - _JITTER**2) * (result - mean) + jitter)

    def _drawn_like(self, anomalies: Floats) -> Floats:
        """Draw noise with the members' covariance, as random sums of a few members' anomalies.

        Every call takes the same sums, so the covariance between its cells and another's holds too.
        """
        rng, size = self.rng("jitter"), (_MIXED_MEMBERS, self.count)
        chosen, weights = rng.integers(self.count, size=size), rng.standard_normal(size)
        total = sum(
            each[:, None] * anomalies[rows] for rows, each in zip(chosen, weights, strict=True)
        )
        return np.asarray(total / math.sqrt(_MIXED_MEMBERS))


def systematic_donors(weights: Floats, shares: Floats) -> Positions:
    """Resample each row of weights with its one uniform number, and give each particle's donor.

    Particles count through all rows. One that is drawn keeps its place, so few states are copied.
    """
    size, edges = weights.shape[1], weights.cumsum(axis=1)
    below = np.ceil(size * (edges / edges[:, -1:]) - shares[:, None]).astype(np.intp)
    below[edges == edges[:, -1:]] = size  # whatever the rounding
    copies = np.diff(below, axis=1, prepend=0).ravel()
    donors = np.arange(len(copies))
    donors[copies == 0] = np.repeat(donors, np.maximum(copies - 1, 0))
    return donors
