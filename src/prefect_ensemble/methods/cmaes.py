"""The evolution strategy CMA-ES (Hansen 2016), through the cmaes library, with restarts."""

from collections.abc import Generator
from typing import Any

import numpy as np

from prefect_ensemble.errors import import_extra
from prefect_ensemble.methods.protocol import Answers, Floats, Problem, Report, Round, Rounds

POPULATION_PER_PARAMETER = 16
"""Several times CMA-ES's own default: a round should keep many workers busy, and a
large population is less easily caught by a local optimum."""
_FIRST_SPREAD = 0.25
_SURVEY_POINTS = 200
_MOST_REDRAWS = 100


def fewest_runs(dimensions: int, size: int | None) -> int:
    """Give the size of one round."""
    return size or POPULATION_PER_PARAMETER * dimensions


def cmaes(problem: Problem, rng: np.random.Generator) -> Rounds:
    """Descend from the middle of the ranges, and then from random points while the budget lasts."""
    assert problem.budget is not None
    size = fewest_runs(problem.dimensions, problem.size)
    last, (start, spread) = problem.budget // size, _starting_point(problem)
    seed, number, converged = problem.seed % 2**32, 0, False
    while number < last:
        optimiser = import_extra("cmaes", "calibrate", "CMA-ES").CMA(
            mean=start.copy(),
            sigma=spread,
            bounds=np.tile([0.0, 1.0], (problem.dimensions, 1)),
            seed=seed,
            population_size=size,
        )
        number, has_converged = yield from _descend(optimiser, problem, range(number, last))
        converged |= has_converged
        start, seed = problem.draw(1, rng)[0], int(rng.integers(2**32))
    return Report(converged)


def _descend(
    optimiser: Any, problem: Problem, numbers: range
) -> Generator[Round, Answers, tuple[int, bool]]:
    """Run these rounds until they draw together. Returns the next number, and whether they did."""
    for number in numbers:
        answers = yield Round(_propose(optimiser, problem, number))
        optimiser.tell(list(zip(answers.points, answers.losses[:, 0].tolist(), strict=True)))
        if answers.points.std(axis=0).max() < problem.tolerance or optimiser.should_stop():
            return number + 1, True
    return numbers.stop, False


def _starting_point(problem: Problem) -> tuple[Floats, float]:
    """Find the middle of what the constraints allow, and how far around it to look."""
    if not problem.is_constrained:
        return np.full(problem.dimensions, 0.5), _FIRST_SPREAD
    points = problem.draw(_SURVEY_POINTS, np.random.default_rng(problem.seed))
    nearest = np.square(points - points.mean(axis=0)).sum(axis=1).argmin()
    return points[nearest], min(float(points.std(axis=0).max()), _FIRST_SPREAD)


def _propose(optimiser: Any, problem: Problem, number: int) -> Floats:
    """Draw a round. A point that breaks a constraint is drawn again, in the end from anywhere."""
    size, points = optimiser.population_size, np.empty((0, problem.dimensions))
    for _ in range(_MOST_REDRAWS):
        asked = np.array([optimiser.ask() for _ in range(size)])
        points = np.concatenate([points, asked[problem.allows(asked)]])
        if len(points) >= size:
            return points[:size]
    rng = np.random.default_rng([problem.seed, number])
    return np.concatenate([points, problem.draw(size - len(points), rng)])
