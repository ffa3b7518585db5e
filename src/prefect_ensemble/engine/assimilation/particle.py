"""The bootstrap particle filter. It resamples at every label, so all members weigh the same."""

from collections.abc import Iterator

import numpy as np

from prefect_ensemble.engine.assimilation.meeting import Filter, Piece
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.study.observations.matched import Floats, Positions

# Liu and West (2001): parameters have no noise of their own, so copies are drawn apart by this
# share of their spread, and towards their mean by as much as keeps that spread.
_JITTER = 0.1
_FEWEST_THAT_COUNT = 2.0


class ParticleFilter(Filter):
    def _prepare(self) -> Iterator[str]:
        likelihoods = sum(
            each.error.log_likelihood(each.values[entries], forecasts, each.scales[entries]).sum(1)
            for each, entries, forecasts in self.by_variable()
        )
        if not np.isfinite(best := np.max(likelihoods)):
            raise EnsembleError(
                f"No member could have led to the observations at {self.label}. Check them, or "
                "choose a kind of error that allows for them."
            )
        weights = np.exp(likelihoods - best)
        weights /= weights.sum()
        # Systematic resampling. A member that is drawn keeps its place, so few states are copied.
        points = (self.rng("resampling").random() + np.arange(self.count)) / self.count
        drawn = self.alive[np.searchsorted(weights.cumsum(), points).clip(max=len(weights) - 1)]
        copies = np.bincount(drawn, minlength=self.count)
        spare = np.repeat(np.arange(self.count), np.maximum(copies - 1, 0))
        self.donors = dict(zip(np.flatnonzero(copies == 0).tolist(), spare.tolist(), strict=True))
        if 1 / (weights**2).sum() < min(_FEWEST_THAT_COUNT, self.count / 2):
            yield (
                "The ensemble has collapsed at {label}: one member has nearly all the weight. Use "
                "more members or a larger error, or method: kalman."
            )
        yield from self.doubts_about(*self._in_units_of_error())

    def passes_over(self, values: Floats) -> bool:
        """Never, as members are copied whole."""
        return False

    def _update(self, piece: Piece, cells: Positions, values: Floats) -> Floats:
        result = values.copy()
        result[list(self.donors)] = values[list(self.donors.values())]
        if piece.variable.kind != "param":
            return result
        mean, noise = result.mean(axis=0), self.rng(piece.key).standard_normal(result.shape)
        kept = np.sqrt(1 - _JITTER**2)
        return np.asarray(mean + kept * (result - mean) + _JITTER * result.std(axis=0) * noise)

    def _in_units_of_error(self) -> tuple[Floats, Floats]:
        """Roughly, which is enough for a warning."""
        anomalies, innovations = [], []
        for each, entries, forecasts in self.by_variable():
            values, mean = each.values[entries], forecasts.mean(axis=0)
            error = each.error.deviation(np.maximum(values, mean), each.scales[entries])
            anomalies.append((forecasts - mean) / error)
            innovations.append((values - mean) / error)
        return np.concatenate(anomalies, axis=1), np.concatenate(innovations)
