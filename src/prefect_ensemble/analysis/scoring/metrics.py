"""The built-in metrics. Those of a member are gathered piece by piece, so no series is held."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.store.derived import Derived
from prefect_ensemble.study.observations.matched import Floats
from prefect_ensemble.study.observations.sections import LOG_NSE, ScoreName

Goal = Literal["lowest", "highest", "zero"]
HIGHER_IS_BETTER = "higher_is_better"
_HIGHER_IS_BETTER = ("nse", "kge", "correlation")
_ROUNDING = 1e-14


class Moments:
    """Sums over pairs of simulated and observed values, for several members at once.

    Pieces are merged by the rule of Chan, Golub and LeVeque. Plain sums of squares would lose the
    variance of values that lie far from zero, such as pressures in pascals.
    """

    def __init__(self, members: int, has_logs: bool = False) -> None:
        self._logs = Moments(members) if has_logs else None
        self.count = np.zeros(members)
        self._means = np.zeros((2, members))
        self._products = np.zeros((2, 2, members))
        self._errors = np.zeros((3, members))

    @np.errstate(all="ignore")
    def add(self, simulated: Floats, observed: Floats) -> None:
        """`simulated` is (member, pair). What is not finite there is left out of the count."""
        if self._logs:
            self._logs.add(np.log(simulated), np.log(observed))
        valid = np.isfinite(simulated)
        count, is_complete = np.count_nonzero(valid, axis=1), valid.all()

        def counted(values: Floats) -> Floats:
            return values if is_complete else np.where(valid, values, 0)

        error = counted(simulated - observed)
        self._errors += [error.sum(1), _dot(error, error), np.abs(error, out=error).sum(1)]
        pair = simulated, observed[None]
        means = np.array([counted(each).sum(1) / np.maximum(count, 1) for each in pair])
        centred = [counted(each - mean[:, None]) for each, mean in zip(pair, means, strict=True)]
        self._products += [[_dot(one, other) for other in centred] for one in centred]
        shift, share = means - self._means, count / np.maximum(self.count + count, 1)
        self._products += shift[:, None] * shift * self.count * share
        self._means += shift * share
        self.count += count

    @np.errstate(all="ignore")
    def metrics(self) -> dict[str, Floats]:
        """NaN where a metric is undefined, as NSE is for observations that never change."""
        bias, mse, mae = self._errors / self.count
        spreads = np.sqrt(self._products.diagonal().T / self.count)
        ours, theirs = np.where(spreads > _ROUNDING * np.abs(self._means), spreads, np.nan)
        correlation = np.clip(self._products[0, 1] / self.count / (ours * theirs), -1, 1)
        balance = self._means[0] / np.where(self._means[1], self._means[1], np.nan)
        of_logs = {}
        if logs := self._logs:
            of_logs[LOG_NSE] = np.where(logs.count == self.count, logs.metrics()["nse"], np.nan)
        return of_logs | {
            "rmse": np.sqrt(mse),
            "mae": mae,
            "bias": bias,
            "nse": 1 - mse / theirs**2,
            "kge": 1 - np.hypot(np.hypot(correlation - 1, ours / theirs - 1), balance - 1),
            "correlation": correlation,
        }


def _dot(one: Floats, other: Floats) -> Floats:
    return np.asarray(np.einsum("mn,mn->m", one, other))


def ensemble_sums(simulated: Floats, observed: Floats, interval: float) -> dict[str, float]:
    """CRPS and coverage, summed over the pairs. `simulated` is (member, pair), and is overwritten.

    At each pair, the ensemble is the members that have a value there.
    """
    simulated.sort(axis=0)
    counts = np.count_nonzero(~np.isnan(simulated), axis=0)
    if (counts == len(simulated)).all():
        return _sums_of_sorted(simulated, observed, interval)
    if not counts.all():
        return dict.fromkeys(("crps", "coverage"), np.nan)
    parts = [
        _sums_of_sorted(simulated[:count, counts == count], observed[counts == count], interval)
        for count in np.unique(counts)
    ]
    return {metric: sum(part[metric] for part in parts) for metric in parts[0]}


def _sums_of_sorted(simulated: Floats, observed: Floats, interval: float) -> dict[str, float]:
    members = len(simulated)
    low, high = np.quantile(simulated, [(1 - interval) / 2, (1 + interval) / 2], axis=0)
    simulated -= observed
    # Half the mean distance between members, which sorted values give without forming the pairs.
    spread = (2 * np.arange(members) - members + 1) @ simulated / members**2
    return {
        "crps": float((np.abs(simulated).mean(axis=0) - spread).sum()),
        "coverage": float(((low <= observed) & (observed <= high)).sum()),
    }


def goal_of(metric: str, attributes: Mapping[str, Any]) -> Goal:
    """`attributes` are those of the stored scores, which say what the name alone does not."""
    if metric in _HIGHER_IS_BETTER or attributes.get(HIGHER_IS_BETTER):
        return "highest"
    return "zero" if metric == "bias" else "lowest"


def loss(goal: Goal, scores: Floats) -> Floats:
    """Scores turned so that lower is better, and no score is worst of all."""
    turned = {"lowest": scores, "highest": -scores, "zero": np.abs(scores)}[goal]
    return np.where(np.isnan(scores), np.inf, turned)


def ranking(goal: Goal, scores: Floats) -> NDArray[np.intp]:
    """The members that have a score, from best to worst."""
    order = np.argsort(loss(goal, scores), kind="stable")
    return order[~np.isnan(scores[order])]


def ranked_by(name: ScoreName, stored: Mapping[str, Derived]) -> NDArray[np.intp]:
    values, attributes = stored[str(name)]
    return ranking(goal_of(name.metric, attributes), values)
