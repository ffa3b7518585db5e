"""Optimisation in few runs, by a surrogate of the model that is searched in its place.

Each round learns a surrogate from the runs so far, and tries it on many candidates near the best
points. It runs those that promise most, weighed against their distance from earlier runs (Regis and
Shoemaker 2007). Part of each round goes to the best points of other basins, and all of it once the
best basin has nothing left to give. With several objectives, a round takes the candidates that lie
furthest beyond the Pareto front.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from prefect_ensemble.methods.pareto import front, margins
from prefect_ensemble.methods.protocol import Answers, Floats, Problem, Report, Round, Rounds
from prefect_ensemble.methods.regression.predictor import Predictor, features, joined

Positions = NDArray[np.intp]

_ROUND, _FEWEST_IN_ROUND, _MOST_ROUNDS = 10, 4, 30
_FEWEST_TO_LEARN_FROM, _MOST_TO_LEARN_FROM = 4, 200
_CANDIDATES, _REFINEMENTS, _LEADERS = 300, 3, 8
_AXES_MOVED_AT_ONCE = 20
_TRUST = (1.0, 0.95, 0.8, 0.5, 0.9, 0.3)
"""How much the prediction counts beside the distance from earlier runs, for each pick in turn."""
_BASINS, _BASIN_WIDTH = 6, 0.25
"""The width is a root mean square over the axes."""
_LEAST_GAIN = 0.002
"""A basin that promises less than this share of the losses' spread has no more to give."""
_LAST_DRAWS = 2**14


def fewest_runs(dimensions: int, size: int | None) -> int:
    return 3 * (size or _FEWEST_IN_ROUND)


def surrogate(problem: Problem, rng: np.random.Generator) -> Rounds:
    assert problem.budget
    budget = left = problem.budget
    size = problem.size or max(min(budget // 8, _ROUND), _FEWEST_IN_ROUND, budget // _MOST_ROUNDS)
    rounds = [problem.known] if problem.known and len(problem.known.points) else []
    survey = min(max(2 * size, 2 * problem.dimensions + 2), budget // 3)
    while left > 0:
        runs = joined(rounds) if rounds else None
        tried = _Tried(problem, runs)
        known = int(runs.ok.sum()) if runs else 0
        if runs is None or known < _FEWEST_TO_LEARN_FROM or len(runs.points) < survey:
            count = min(-(-max(survey - len(tried), 1) // size) * size, left)
            tried.pick(qmc.LatinHypercube(problem.dimensions, rng=rng).random(count), count)
        else:
            count = min(size, left)
            choose = _lower_the_best if problem.objectives == 1 else _advance_the_front
            choose(problem, runs, tried, count, rng)
        if len(tried.picked) < count:
            tried.pick(problem.draw(max(_LAST_DRAWS // problem.dimensions, count), rng), count)
        if not tried.picked:
            return Report(converged=True)
        rounds.append((yield Round(np.array(tried.picked))))
        left -= len(rounds[-1].points)
    return Report()


class _Tried:
    """The points that have been run, and those that are picked for the next round."""

    def __init__(self, problem: Problem, runs: Answers | None) -> None:
        self._problem = problem
        self._run = problem.snap(runs.points) if runs else np.empty((0, problem.dimensions))
        self._seen = {row.tobytes() for row in self._run}
        self.picked: list[Floats] = []

    def __len__(self) -> int:
        return len(self._run)

    def fresh(self, points: Floats) -> Floats:
        """Keep those that meet the constraints, and whose members are new."""
        points = self._problem.snap(points[self._problem.allows(points)])
        return points[[row.tobytes() not in self._seen for row in points]]

    def pick(self, points: Floats, up_to: int) -> None:
        for point in self.fresh(points):
            if len(self.picked) < up_to and point.tobytes() not in self._seen:
                self._seen.add(point.tobytes())
                self.picked.append(point)

    def distances(self, points: Floats) -> Floats:
        """Measure how far each point lies from the nearest that was run or picked."""
        others = np.vstack([self._run, *self.picked])
        return np.asarray(_distances(self._problem, points, others).min(axis=1))


def _lower_the_best(
    problem: Problem, runs: Answers, tried: _Tried, count: int, rng: np.random.Generator
) -> None:
    order = np.argsort(runs.losses[:, 0], kind="stable")[: runs.ok.sum()]
    best, middle = runs.losses[order[[0, len(order) // 2]], 0]
    predictors: dict[bytes, Predictor] = {}
    for leader, distances in itertools.islice(_basins(problem, runs, order), _BASINS):
        near = order[np.sort(np.argsort(distances)[:_MOST_TO_LEARN_FROM])]
        if near.tobytes() not in predictors:
            predictors[near.tobytes()] = Predictor(problem, runs, near)
        neighbours = min(problem.dimensions + 4, _AXES_MOVED_AT_ONCE, len(order) - 1)
        radius = min(np.sort(distances)[neighbours], _BASIN_WIDTH)
        predict, centre = predictors[near.tobytes()], runs.points[[leader]]
        points, losses = _explore(problem, tried, predict, centre, radius, np.ravel, rng)
        if leader == order[0]:
            nearest_best = points, losses[:, 0]
        else:
            # From a basin's edge, the way down may well lead into a better basin.
            rivals = runs.points[order[: max(np.flatnonzero(order == leader)[0] // 4, 1)]]
            is_apart = _distances(problem, points, rivals).min(axis=1) > _BASIN_WIDTH
            points, losses = points[is_apart], losses[is_apart]
        gain = runs.losses[leader, 0] - losses.min(initial=np.inf)
        is_spent = gain < _LEAST_GAIN * (middle - best) and radius < _BASIN_WIDTH / 4
        share = int(leader == order[0]) if is_spent else -((len(tried.picked) - count) // 2)
        _pick_in_turn(tried, points, losses[:, 0], len(tried.picked) + share)
        if len(tried.picked) == count:
            break
    # Half of what is left polishes the best point, and the caller draws the rest from anywhere.
    _pick_in_turn(tried, *nearest_best, (len(tried.picked) + count + 1) // 2)


def _basins(problem: Problem, runs: Answers, order: Positions) -> Iterator[tuple[int, Floats]]:
    """Yield the runs that have no better one nearby, best first, with their distances to all."""
    for rank, leader in enumerate(order):
        distances = _distances(problem, runs.points[[leader]], runs.points[order])[0]
        if not (distances[:rank] < _BASIN_WIDTH).any():
            yield int(leader), distances


def _pick_in_turn(tried: _Tried, points: Floats, losses: Floats, up_to: int) -> None:
    for trust in itertools.cycle(_TRUST):
        if len(tried.picked) >= up_to or not len(points):
            return
        merits = trust * _shares(losses) - (1 - trust) * _shares(tried.distances(points))
        tried.pick(points[[merits.argmin()]], up_to)
        is_left = (points != points[merits.argmin()]).any(axis=1)
        points, losses = points[is_left], losses[is_left]


def _advance_the_front(
    problem: Problem, runs: Answers, tried: _Tried, count: int, rng: np.random.Generator
) -> None:
    is_front, ok = front(runs.losses), np.flatnonzero(runs.ok)
    reached = runs.losses[is_front]
    # A poor run may be best in one objective by a hair, so the front's own ends are no measure.
    low, high = np.quantile(np.vstack([reached, reached.min(axis=0)]), [0, 0.75], axis=0)
    scales = np.where(high > low, high - low, runs.losses[ok].std(axis=0) + 1e-100)
    reached = reached / scales
    order = ok[np.argsort(-margins(runs.losses[ok] / scales, reached), kind="stable")]
    predict = Predictor(problem, runs, order[:_MOST_TO_LEARN_FROM])

    def shortfall(losses: Floats) -> Floats:
        return -margins(losses / scales, reached)

    centres = runs.points[is_front]
    points, losses = _explore(problem, tried, predict, centres, 0.15, shortfall, rng)
    for _ in range(min(count - max(count // _ROUND, 1), len(points))):
        best = shortfall(losses).argmin()
        tried.pick(points[[best]], count)
        reached = np.vstack([reached, losses[best] / scales])
        points, losses = np.delete(points, best, axis=0), np.delete(losses, best, axis=0)


def _explore(
    problem: Problem,
    tried: _Tried,
    predict: Predictor,
    centres: Floats,
    radius: float,
    badness: Callable[[Floats], Floats],
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Return new points near the centres, and their predicted losses, closing in on the best."""
    points, losses = np.empty((0, problem.dimensions)), np.empty((0, problem.objectives))
    for refinement in range(_REFINEMENTS + 1):
        new = tried.fresh(_around(problem, centres, radius / 2**refinement, rng))
        if len(new):
            points, losses = np.vstack([points, new]), np.vstack([losses, predict(new)])
            leaders = _LEADERS * problem.objectives**2
            centres = points[np.argsort(badness(losses), kind="stable")[:leaders]]
    is_hopeful = np.isfinite(losses).all(axis=1)
    return points[is_hopeful], losses[is_hopeful]


def _around(problem: Problem, centres: Floats, radius: float, rng: np.random.Generator) -> Floats:
    shape = _CANDIDATES * problem.objectives, problem.dimensions
    is_moved = rng.random(shape) * problem.dimensions < _AXES_MOVED_AT_ONCE
    steps = radius * rng.uniform(0.1, 1, (shape[0], 1)) * rng.standard_normal(shape) * is_moved
    points = (rng.choice(centres, shape[0]) + steps).clip(1e-9, 1 - 1e-9)
    # A short step never reaches another whole number or option, so some are drawn afresh.
    is_discrete = (problem.snap(points) != points).any(axis=0)
    is_redrawn = is_discrete & (rng.random(shape) * max(is_discrete.sum(), 1) < 0.3)
    return np.where(is_redrawn, rng.random(shape), points)


def _distances(problem: Problem, points: Floats, others: Floats) -> Floats:
    between = cdist(features(problem, points), features(problem, others))
    return np.asarray(between / np.sqrt(problem.dimensions))


def _shares(values: Floats) -> Floats:
    """Scale the values to run from 0 to 1, with the highest tenth counted alike."""
    low, high = np.quantile(values, [0, 0.9])
    return np.asarray(np.minimum((values - low) / (high - low or 1), 1))
