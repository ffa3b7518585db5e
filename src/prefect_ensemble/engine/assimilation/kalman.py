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
        for each, entries, forecasts in self.by_variable():
            values = each.values[entries]
            if each.error.kind == "lognormal":
                forecasts = np.log(np.maximum(forecasts, _SMALLEST_RATIO * values))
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
        floors = self._floors(piece, cells, survivors)
        old = survivors[:, in_logs := np.isfinite(floors)]
        positive = np.maximum(old, floors[in_logs])
        survivors[:, in_logs] = logarithms = np.log(positive)
        survivors = self._moved(piece, cells, survivors)
        factors = np.exp(survivors[:, in_logs] - logarithms)
        # A value below its floor rises as the floor would, and falls by a share of itself.
        survivors[:, in_logs] = np.maximum(old * factors, old + positive * (factors - 1))
        result = np.empty_like(values)
        result[self.alive] = survivors
        if self.donors:
            nudges = _NUDGE * (result[self._nudgers] - survivors.mean(axis=0))
            result[list(self.donors)] = result[list(self.donors.values())] + nudges
        return result

    def _floors(self, piece: Piece, cells: Positions, survivors: Floats) -> Floats:
        """The least value that counts in each cell, or infinity if it is not updated in logarithms.

        Where no observation holds the result in place, members near 0 would make the others soar.
        """
        own: dict[int, float] = {}
        for each, entries, _ in self.by_variable():
            if each.variable == piece.name and each.error.kind == "lognormal":
                observed = each.cells(self.step, piece.shape) - piece.cells.start
                own.update(zip(observed, _SMALLEST_RATIO * each.values[entries], strict=True))
        least = min(own.values(), default=np.inf)
        floors = np.where((survivors > least).all(axis=0), least, np.inf)
        is_observed = np.isin(cells, list(own))
        floors[is_observed] = [own[cell] for cell in cells[is_observed]]
        return floors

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
