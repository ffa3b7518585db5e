"""What a search method is given, and what it gives back.

A method is a generator. It yields rounds of points in the unit cube, is sent the answers to each,
and returns a report. It goes on from the points in the answers, and not from those that it
proposed, because a resumed search is answered from its journal.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Round:
    """Points that are run side by side, with a row for each."""

    points: Floats
    is_final: bool = False
    """Whether they are a posterior's members. The last such round is the result."""
    note: str = ""
    """One line on how the search is doing."""
    expected: Floats | None = None
    """The losses that these points have had before. If they differ now, the search is refused."""


@dataclass(frozen=True)
class Answers:
    """What came of some points, with a row for each."""

    points: Floats
    losses: Floats
    """A column for each objective. Lower is better, and a failed member's are infinite."""
    values: Floats | None = None
    """A column for each observation, if the method has asked for them. A failed member has NaN."""

    @property
    def ok(self) -> NDArray[np.bool_]:
        return np.asarray(np.isfinite(self.losses).all(axis=1))

    @property
    def log_likelihoods(self) -> Floats:
        """The loss of a posterior's member is minus its log likelihood."""
        return -self.losses[:, 0]


class Fit(Protocol):
    """How any values at the observations, such as predicted ones, would be judged.

    The points are needed because they may hold the scale of an error.
    """

    @property
    def observed(self) -> Floats: ...

    def losses(self, points: Floats, values: Floats) -> Floats: ...

    def log_likelihoods(self, points: Floats, values: Floats) -> Floats: ...

    def residuals(self, points: Floats, values: Floats) -> Floats:
        """Scaled so that they are independent standard normals, if the errors are as declared."""


class Factor(Protocol):
    """The factor L of a field's correlation matrix L L'. It acts on each row."""

    def colour(self, white: Floats) -> Floats: ...

    def transposed(self, rows: Floats) -> Floats: ...


Fields = Sequence[tuple[slice, Factor]]


def _everywhere(points: Floats) -> NDArray[np.bool_]:
    return np.ones(len(points), bool)


@dataclass(frozen=True)
class Problem:
    """All that a method may know of a study."""

    dimensions: int
    budget: int | None = None
    """The most points that may be run in all."""
    size: int | None = None
    """The points in a round, or None for the method's own choice."""
    objectives: int = 1
    seed: int = 0
    """For a library that makes its own generator."""
    names: Sequence[str] = ()
    """What messages call each axis."""
    is_constrained: bool = False
    tolerance: float = 0.0
    """A spread of the points below which an optimiser has converged."""
    fit: Fit | None = None
    """None if the losses do not follow from the values at the observations."""
    known: Answers | None = None
    """The members that the store held before the search began. They cost nothing."""
    choices: Mapping[int, int] = field(default_factory=dict)
    """The number of options along each axis whose values have no order."""
    allows: Callable[[Floats], NDArray[np.bool_]] = _everywhere
    """Which points meet the constraints. The others cost nothing, and are answered as failed."""
    snap: Callable[[Floats], Floats] = np.copy
    """Moves points so that those of equal members are equal, as whole numbers and choices need."""
    fields: Fields = ()
    """The axes of each correlated field, with the factor that makes it from their normal scores."""
    tries_mixture: bool = True
    """False is for a posterior that began before its sampler had that kind of step."""

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw points from the prior that meet the constraints."""
        points, size = np.empty((0, self.dimensions)), count
        while len(points) < count:
            drawn, size = (
                rng.random((size, self.dimensions)),
                max(count, min(2**14, 2**22 // self.dimensions)),
            )
            points = np.concatenate([points, drawn[self.allows(drawn)]])
        return points[:count]


@dataclass(frozen=True)
class Report:
    """What a method says when it has finished."""

    converged: bool = False
    warnings: Sequence[str] = ()
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    stages: Sequence[Any] = ()
    """Dataclasses, one for each row of a table."""


Rounds = Generator[Round, Answers, Report]


def solve(
    rounds: Generator[Round, Answers, Outcome], answer: Callable[[Floats], Answers]
) -> Outcome:
    """Run a method to its end, with a plain function in the model's place."""
    try:
        asked = next(rounds)
        while True:
            asked = rounds.send(answer(asked.points))
    except StopIteration as end:
        outcome: Outcome = end.value
        return outcome
