"""Predicting the losses of points from the runs so far."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from prefect_ensemble.methods.protocol import Answers, Floats, Problem
from prefect_ensemble.methods.regression.gaussian_process import GaussianProcess
from prefect_ensemble.methods.regression.kernels import robust_spread

_VALUES_AT_ONCE = 2**22


def joined(rounds: Sequence[Answers]) -> Answers:
    values = [each.values for each in rounds if each.values is not None]
    return Answers(
        np.concatenate([each.points for each in rounds]),
        np.concatenate([each.losses for each in rounds]),
        np.concatenate(values) if len(values) == len(rounds) else None,
    )


def features(problem: Problem, points: Floats) -> Floats:
    """Give each option of a choice an axis of its own, since options have no order."""
    options = [
        0.5 * (np.minimum(points[:, [axis]] * count, count - 1).astype(int) == np.arange(count))
        for axis, count in problem.choices.items()
    ]
    return np.hstack([np.delete(points, list(problem.choices), axis=1), *options])


class _Form(NamedTuple):
    """Outputs to learn, and the way from predictions of them, at some points, to losses."""

    outputs: Floats
    losses: Callable[[Floats, Floats], Floats]


class Predictor:
    """Learns the losses, the values at the observations, or their logarithms.

    It takes the form that best predicts the better runs when each is left out. The values are
    mostly far smoother in the parameters than a score that is made from them.
    """

    def __init__(
        self,
        problem: Problem,
        runs: Answers,
        best_first: NDArray[np.intp],
        coordinates: Callable[[Floats], Floats] = np.asarray,
    ) -> None:
        """It learns from the runs `best_first`, none of which has failed, and from all failures."""
        self._problem, self._runs, self._coordinates = problem, runs, coordinates
        points, losses = runs.points[best_first], runs.losses[best_first]
        values = None if runs.values is None else runs.values[best_first]
        inputs, better = self._inputs(points), slice(max(len(points) // 3, 2))
        scales = robust_spread(losses) + np.finfo(float).tiny ** 0.5
        tried = []
        for form in _forms(problem, losses, values):
            process = GaussianProcess(inputs, form.outputs)
            guessed = _usable(form.losses, points[better], process.left_out[better])
            errors = (np.abs(guessed - losses[better]) / scales).mean(axis=1)
            tried.append((np.quantile(errors, 0.7, method="lower"), form, process))
        _, self._form, self._process = min(tried, key=lambda each: each[0])

    def __call__(self, points: Floats) -> Floats:
        """A point is expected to fail, with infinite losses, if the run nearest to it did."""
        width = max(self._form.outputs.shape[1], len(self._runs.points))
        parts = np.array_split(points, 1 + len(points) * width // _VALUES_AT_ONCE)
        return np.concatenate([self._predict(each) for each in parts if len(each)])

    def _predict(self, points: Floats) -> Floats:
        losses = _usable(self._form.losses, points, self._process(self._inputs(points)))
        if not (ok := self._runs.ok).all():
            ours, theirs = (features(self._problem, each) for each in (points, self._runs.points))
            distances = cdist(ours, theirs)
            losses[~ok[distances.argmin(axis=1)]] = np.inf
        return losses

    def _inputs(self, points: Floats) -> Floats:
        inputs = features(self._problem, self._problem.snap(points))
        ordered = points.shape[1] - len(self._problem.choices)
        inputs[:, :ordered] = self._coordinates(inputs[:, :ordered])
        return inputs


def _forms(problem: Problem, losses: Floats, values: Floats | None) -> Iterator[_Form]:
    yield _Form(losses, lambda points, predicted: predicted)
    if (fit := problem.fit) is None or values is None or not np.isfinite(values).all():
        return
    yield _Form(values, fit.losses)
    if values.min() >= 0 and values.max() > 0:
        floor = 1e-6 * np.median(values[values > 0]) if values.min() == 0 else 0
        yield _Form(
            np.log(values + floor),
            lambda points, logs: fit.losses(points, np.maximum(np.exp(logs) - floor, 0)),
        )


@np.errstate(all="ignore")
def _usable(
    losses_of: Callable[[Floats, Floats], Floats], points: Floats, outputs: Floats
) -> Floats:
    losses = losses_of(points, outputs)
    return np.where(np.isfinite(losses), losses, np.inf)
