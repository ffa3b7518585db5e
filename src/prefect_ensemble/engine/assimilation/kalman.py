"""The ensemble transform Kalman filter, with the symmetric square root (Hunt and others, 2007).

With localization each cell gets an analysis of its own, in which far observations weigh less.
"""

from collections.abc import Iterator

import numpy as np

from prefect_ensemble.engine.assimilation.localization import tapers
from prefect_ensemble.engine.assimilation.meeting import Filter, Piece
from prefect_ensemble.study.observations.matched import Floats, Positions

# A forecast of 0 has no logarithm, so it counts as this share of the observation.
_SMALLEST_RATIO = 1e-3
# A replacement moves by this share of another member's anomaly, or it would stay a twin.
_NUDGE = 0.1


class KalmanFilter(Filter):
    def _prepare(self) -> Iterator[str]:
        scaled, observed = [], []
        self._floors: dict[str, float] = {}
        for each, entries, forecasts in self.by_variable():
            values = each.values[entries]
            if each.error.kind == "lognormal":
                forecasts = np.log(np.maximum(forecasts, _SMALLEST_RATIO * values))
                if values.size:
                    self._floors[each.variable] = _SMALLEST_RATIO * values.min()
                values = np.log(values)
            scaled.append(forecasts / each.scales[entries])
            observed.append(values / each.scales[entries])
        mean = (forecasts := np.concatenate(scaled, axis=1)).mean(axis=0)
        self._anomalies, self._innovations = forecasts - mean, np.concatenate(observed) - mean
        failed = np.setdiff1d(np.arange(self.count), self.alive, assume_unique=True).tolist()
        pairs = self.rng("donors").choice(self.alive, (2, len(failed))).tolist() if failed else []
        self.donors = dict(zip(failed, pairs[0], strict=True)) if failed else {}
        self._nudgers = pairs[1] if failed else []
        return self.doubts_about(self._anomalies, self._innovations)

    def _update(self, piece: Piece, cells: Positions, values: Floats) -> Floats:
        survivors = values[self.alive]
        # A straight line through values and their logarithms would overshoot the observation.
        in_logs = (survivors > self._floors.get(piece.name, np.inf)).all(axis=0)
        positive = survivors[:, in_logs]
        survivors[:, in_logs] = logarithms = np.log(positive)
        survivors = self._moved(piece, cells, survivors)
        survivors[:, in_logs] = positive * np.exp(survivors[:, in_logs] - logarithms)
        result = np.empty_like(values)
        result[self.alive] = survivors
        if self.donors:
            nudges = _NUDGE * (result[self._nudgers] - survivors.mean(axis=0))
            result[list(self.donors)] = result[list(self.donors.values())] + nudges
        return result

    def _moved(self, piece: Piece, cells: Positions, survivors: Floats) -> Floats:
        mean = survivors.mean(axis=0)
        anomalies = survivors - mean
        local = tapers(self.assimilation, self.step, piece, cells, len(self.alive))
        if local is None:
            survivors = mean + _transform(self._anomalies, self._innovations, anomalies)
        for columns, observations, weights in local or ():
            roots = np.sqrt(weights)
            seen = self._anomalies[:, observations].transpose(1, 0, 2) * roots[:, None]
            own = anomalies[:, columns].T[..., None]
            moved = _transform(seen, self._innovations[observations] * roots, own)
            survivors[:, columns] = mean[columns] + moved[..., 0].T
        return survivors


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
