"""A search of the user's own, which is a class with `ask` and `tell`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.methods.protocol import Floats, Problem, Report, Round, Rounds

ROUND_SIZE = 10


def ask_tell(make: Callable[..., Any], problem: Problem, rng: np.random.Generator) -> Rounds:
    """Ask for rounds until the budget is spent, or the search has no more points to give."""
    assert problem.budget is not None
    search, left = make(problem.dimensions, rng), problem.budget
    while left > 0:
        count = min(problem.size or ROUND_SIZE, left)
        points = _checked(search.ask(count), count, problem.dimensions)
        if not len(points):
            return Report(converged=True)
        answers = yield Round(points)
        losses = answers.losses[:, 0] if problem.objectives == 1 else answers.losses
        search.tell(answers.points.copy(), losses.copy())
        left -= len(answers.points)
    return Report()


def _checked(given: Any, count: int, dimensions: int) -> Floats:
    rule = f"ask({count}) must return up to {count} rows of {dimensions} numbers from 0 to 1"
    try:
        points = np.array(given, float)
    except (TypeError, ValueError):
        raise EnsembleError(f"{rule}, and it returned {given!r:.60}.") from None
    if points.size and (points.shape[1:] != (dimensions,) or len(points) > count):
        raise EnsembleError(f"{rule}, and what it returned has the shape {points.shape}.")
    for outside in points[~((points >= 0) & (points <= 1))]:
        raise EnsembleError(f"{rule}, and one of them is {outside:g}.")
    return points.reshape(-1, dimensions)
