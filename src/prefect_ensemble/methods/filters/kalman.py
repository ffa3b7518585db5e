"""The ensemble transform Kalman filter, with the symmetric square root (Hunt and others, 2007).

With localization each cell gets an analysis of its own, in which far observations weigh less.
"""

import math

import numpy as np

from prefect_ensemble.methods.filters.base import SMALLEST_RATIO, Cells, Comparison, Filter
from prefect_ensemble.methods.filters.localization import Floats, Positions, tapers

# A replacement moves by this share of another member's anomaly, or it would stay a twin.
_NUDGE = 0.1
# Automatic inflation acts on innovations that a sound ensemble would have this rarely.
_RARE = 1e-4
_MOST_INFLATION = 1.2
"""At one update. Larger steps throw parameters against their bounds, and the forecasts suffer."""


class KalmanFilter(Filter):
    @classmethod
    def log_likelihood(cls, comparison: Comparison) -> float:
        """Give that of a normal forecast with the ensemble's mean and covariance."""
        anomalies, innovations, units = comparison.scaled
        seen = anomalies / math.sqrt(len(anomalies) - 1)
        _, singular, right = np.linalg.svd(seen, full_matrices=False)
        along = right @ innovations
        misfit = np.sum((innovations - along @ right) ** 2) + np.sum(along**2 / (1 + singular**2))
        volume = np.log1p(singular**2).sum() + 2 * np.log(math.sqrt(math.tau) * units).sum()
        return float(-(misfit + volume) / 2 - np.log(comparison.observed[comparison.in_logs]).sum())

    def _prepare(self) -> None:
        self._anomalies, self._innovations, _ = self.comparison.scaled
        self._widening = 1.0
        if self.settings.inflation == "auto":
            self._widening = needed_inflation(self._anomalies, self._innovations)
            self._anomalies = self._widening * self._anomalies
        failed = np.setdiff1d(np.arange(self.count), self.alive, assume_unique=True).tolist()
        pairs = self.rng("donors").choice(self.alive, (2, len(failed))).tolist() if failed else []
        self.donors = dict(zip(failed, pairs[0], strict=True)) if failed else {}
        self._nudgers = pairs[1] if failed else []

    def _update(self, values: Floats, columns: Positions, cells: Cells) -> Floats:
        has_logs = self.comparison.in_logs[cells.observed_at[0]].any()
        move = self._moved_in_logs if has_logs else self._moved
        survivors = move(values[self.alive], columns, cells)
        result = np.empty_like(values)
        result[self.alive] = survivors
        if self.donors:
            nudges = _NUDGE * (result[self._nudgers] - survivors.mean(axis=0))
            result[list(self.donors)] = result[list(self.donors.values())] + nudges
        return result

    def _moved_in_logs(self, survivors: Floats, columns: Positions, cells: Cells) -> Floats:
        """A straight line through values and their logarithms would overshoot the observation."""
        floors = self._floors(survivors, columns, cells)
        old = survivors[:, in_logs := np.isfinite(floors)]
        positive = np.maximum(old, floors[in_logs])
        survivors[:, in_logs] = logarithms = np.log(positive)
        survivors = self._moved(survivors, columns, cells)
        factors = np.exp(survivors[:, in_logs] - logarithms)
        # A value below its floor rises as the floor would, and falls by a share of itself.
        survivors[:, in_logs] = np.maximum(old * factors, old + positive * (factors - 1))
        return survivors

    def _floors(self, survivors: Floats, columns: Positions, cells: Cells) -> Floats:
        """Give the least value that counts in each cell, or infinity if it takes no logarithm.

        Where no observation holds the result in place, members near 0 would make the others soar.
        """
        numbers, places = cells.observed_at
        # Of several observations of one cell, the last decides.
        lasts = np.flatnonzero(self.comparison.in_logs[numbers])[::-1]
        places, firsts = np.unique(places[lasts], return_index=True)
        own = SMALLEST_RATIO * self.comparison.observed[numbers[lasts][firsts]]
        floors = np.where((survivors > own.min()).all(axis=0), own.min(), np.inf)
        _, among_columns, among_own = np.intersect1d(columns, places, True, return_indices=True)
        floors[among_columns] = own[among_own]
        return floors

    def _moved(self, survivors: Floats, columns: Positions, cells: Cells) -> Floats:
        mean = survivors.mean(axis=0)
        anomalies = self._widening * (survivors - mean)
        if not cells.axes:
            return np.asarray(mean + _transform(self._anomalies, self._innovations, anomalies))
        for some, observations, weights in tapers(cells.axes, columns, len(self.alive)):
            roots = np.sqrt(weights)
            seen = self._anomalies[:, observations].transpose(1, 0, 2) * roots[:, None]
            own = anomalies[:, some].T[..., None]
            moved = _transform(seen, self._innovations[observations] * roots, own)
            survivors[:, some] = mean[some] + moved[..., 0].T
        return survivors


def needed_inflation(anomalies: Floats, innovations: Floats) -> float:
    """Give the factor on the spread that would explain innovations which are clearly too large.

    Both are in units of the errors. The sum of the squared innovations is tested against an F
    distribution, with Satterthwaite's degrees of freedom for forecasts that are correlated.
    """
    from scipy.special import fdtri

    members, count = anomalies.shape
    gram = (anomalies.T @ anomalies if count < members else anomalies @ anomalies.T) / (members - 1)
    spread, misfit = np.trace(gram), innovations @ innovations
    degrees = (spread + count) ** 2 / (np.sum(gram**2) + 2 * spread + count)
    expected = spread * (1 + 1 / members) + count
    if not spread or misfit <= expected * fdtri(degrees, degrees * (members - 1), 1 - _RARE):
        return 1.0
    return math.sqrt(min(misfit - count, _MOST_INFLATION**2 * spread) / spread)


def _transform(seen: Floats, innovations: Floats, anomalies: Floats) -> Floats:
    """The updated members, less the old mean. Any leading axes count separate analyses.

    `seen` (member, observation) and `innovations` are in units of the observations' errors. Their
    thin SVD stands in for a matrix of members by members, which 10,000 members could not afford.
    """
    degrees = np.sqrt(seen.shape[-2] - 1)
    left, singular, right = np.linalg.svd(seen / degrees, full_matrices=False)
    projected = left.mT @ anomalies
    gains = singular / (1 + singular**2) * (right @ innovations[..., None])[..., 0] / degrees
    shrinkage = 1 / np.sqrt(1 + singular**2) - 1
    moved: Floats = anomalies + (gains[..., None, :] + left * shrinkage[..., None, :]) @ projected
    return moved
