"""An iterative ensemble smoother, for many parameters and few runs.

Each member seeks the parameters that best balance a draw from the prior against a perturbed copy of
the observations (randomized maximum likelihood; Chen and Oliver 2013). For a linear model that
samples the posterior exactly. A round is one Gauss-Newton step of every member, with slopes that
are estimated from the runs of all recent rounds.

Members live where the prior is a standard normal, so that no step leaves its support. The first
step inflates the errors' variance. Later ones are damped as far as the member's fit is poor
(Levenberg-Marquardt). A member whose step fails or fits worse goes back, and takes a shorter one.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, ndtr

from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.methods.places import FARTHEST, places_of
from prefect_ensemble.methods.protocol import Answers, Floats, Problem, Report, Round, Rounds
from prefect_ensemble.methods.regression.slopes import estimate_slopes

MEMBERS = 50
POOR_MISFIT = 3.0
"""The chi-square of an observation, which is 1 for a fit that is as close as the errors allow."""

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 20
_FIRST_INFLATION = 0.03
"""As a share of the prior's misfit."""
_DAMPING, _UNDAMPED_MISFIT = 0.2, 1.5
_LEAST_GAIN = 0.02
_REMEMBERED_ROUNDS, _REMEMBERED_RUNS = 5, 600
_EDGE = 5.0
"""In deviations of the prior."""
_MOST_HALVINGS = 30


@dataclass(frozen=True)
class Step:
    round: int
    members: int
    """Those that did not fail."""
    misfit: float
    """The members' median chi-square of an observation."""


def fewest_runs(dimensions: int, size: int | None) -> int:
    return _FEWEST_ROUNDS * (size or MEMBERS)


def smoother(problem: Problem, rng: np.random.Generator) -> Rounds:
    if problem.choices:
        raise InputError(
            "the smoother moves parameters along a scale, and the options of a choice have no "
            "order. Fix that parameter, or use method: smc."
        )
    count = problem.size or MEMBERS
    rounds = min((problem.budget or _MOST_ROUNDS * count) // count, _MOST_ROUNDS)
    first = ndtr(_from_prior(problem, count, rng))
    ensemble = _Ensemble(problem, (yield Round(first, note="the priors")), rng)
    steps, gain = [ensemble.describe(1)], 1.0
    for number in range(2, rounds + 1):
        is_final = number == rounds or gain < _LEAST_GAIN
        note = f"from a misfit of {steps[-1].misfit:.3g} an observation, where 1 is right"
        answers = yield Round(ensemble.propose(), is_final=is_final, note=note)
        # One poor step may be followed by a shorter and better one.
        gain = max(ensemble.learn(answers), gain / 10)
        steps.append(ensemble.describe(number))
        if is_final:
            break
    warnings = list(_warnings(answers, steps))
    return Report(converged=not warnings, warnings=warnings, stages=steps)


def _from_prior(problem: Problem, count: int, rng: np.random.Generator) -> Floats:
    places = _balanced(rng.standard_normal((count, problem.dimensions)), np.empty((count, 0)))
    return places if problem.allows(ndtr(places)).all() else places_of(problem.draw(count, rng))


def _balanced(normals: Floats, others: Floats) -> Floats:
    """Take the chance out of a sample's mean and, if it has enough rows, out of its covariance.

    Its columns are then uncorrelated with those of the others too.
    """
    count, taken = len(normals), np.c_[np.ones(len(normals)), others]
    if normals.shape[1] + taken.shape[1] > count:
        return np.asarray(normals - normals.mean(axis=0))
    normals = normals - taken @ np.linalg.lstsq(taken, normals)[0]
    left, _, right = np.linalg.svd(normals, full_matrices=False)
    return np.asarray(np.sqrt(count - 1) * left @ right)


class _Ensemble:
    """Each member's best place so far, with its residuals there."""

    def __init__(self, problem: Problem, first: Answers, rng: np.random.Generator) -> None:
        self._problem = problem
        self._runs = deque[tuple[Floats, Floats]](maxlen=_REMEMBERED_ROUNDS)
        places, residuals, ok = self._remember(first)
        stand_ins = np.where(ok, np.arange(len(ok)), rng.choice(np.flatnonzero(ok), len(ok)))
        self._places, self._residuals = places[stand_ins], residuals[stand_ins]
        # These are not the first round's places, so that the second shows other directions.
        self._anchors = _from_prior(problem, len(ok), rng)
        self._errors = _balanced(rng.standard_normal(residuals.shape), self._anchors)
        self._strides = np.ones((len(ok), 1))
        self._has_stepped = False

    def propose(self) -> Floats:
        goals = (self._damped_step if self._has_stepped else self._first_step)(*self._slopes())
        steps = goals.clip(-FARTHEST, FARTHEST) - self._places
        for _ in range(_MOST_HALVINGS):
            if not (is_forbidden := ~self._problem.allows(ndtr(self._places + steps))).any():
                break
            steps[is_forbidden] /= 2
        return np.asarray(ndtr(self._places + steps))

    def learn(self, answers: Answers) -> float:
        """Keep the steps that helped. Returns the share by which the members' cost fell."""
        places, residuals, ok = self._remember(answers)
        before = self._costs(self._places, self._residuals)
        after = np.where(ok, self._costs(places, residuals), np.inf)
        is_better = (after < before)[:, None]
        self._places = np.where(is_better, places, self._places)
        self._residuals = np.where(is_better, residuals, self._residuals)
        self._strides = np.where(is_better, np.minimum(2 * self._strides, 1), self._strides / 2)
        self._has_stepped = True
        return float(1 - np.mean(np.minimum(after / before, 1)))

    def describe(self, number: int) -> Step:
        residuals = self._runs[0][1]
        misfit = float(np.median(np.square(residuals).mean(axis=1)))
        return Step(number, len(residuals), misfit)

    def _first_step(self, left: Floats, singular: Floats, right: Floats) -> Floats:
        """Solve the linear problem for each anchor. Returns the places that this leads to."""
        # Vectors along the singular directions stand in for those of all the observations.
        errors = self._errors @ left
        self._errors = self._errors + (_balanced(errors, self._anchors) - errors) @ left.T
        at_origin = np.median(self._residuals @ left - self._places @ right.T * singular, axis=0)
        at_anchors = at_origin + self._anchors @ right.T * singular + self._errors @ left
        inflation = max(_FIRST_INFLATION * self.describe(1).misfit, 1)
        return np.asarray(self._anchors - at_anchors * singular / (singular**2 + inflation) @ right)

    def _damped_step(self, left: Floats, singular: Floats, right: Floats) -> Floats:
        excess = np.square(self._residuals).mean(axis=1, keepdims=True) - _UNDAMPED_MISFIT
        stiffness = (1 + _DAMPING * np.maximum(excess, 0)) / self._strides
        homeward = self._anchors - self._places
        seen, misfits = homeward @ right.T, (self._residuals + self._errors) @ left
        along = (seen - misfits * singular) / (stiffness + singular**2)
        steps = along @ right + (homeward - seen @ right) / stiffness
        return np.asarray(self._places + self._strides * steps)

    def _costs(self, places: Floats, residuals: Floats) -> Floats:
        misfits = np.square(residuals + self._errors).sum(axis=1)
        return np.asarray(misfits + np.square(places - self._anchors).sum(axis=1))

    def _slopes(self) -> tuple[Floats, Floats, Floats]:
        ages = np.repeat(np.arange(len(self._runs)), [len(places) for places, _ in self._runs])
        most = max(_REMEMBERED_RUNS, min(len(self._places), 3 * _REMEMBERED_RUNS))
        places, residuals = (np.concatenate(each)[:most] for each in zip(*self._runs, strict=True))
        return estimate_slopes(places, residuals, ages[:most], self._problem.fields)

    def _remember(self, answers: Answers) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        assert self._problem.fit
        assert answers.values is not None
        places = places_of(answers.points)
        residuals = self._problem.fit.residuals(answers.points, answers.values)
        ok = answers.ok & (np.abs(residuals) < 1e100).all(axis=1)
        if ok.sum() < max(len(ok) / 10, 3):
            raise EnsembleError(
                f"Only {ok.sum()} of a round's {len(ok)} members gave values that could be "
                "compared with the observations, and the smoother cannot learn from so few. Narrow "
                "the priors to where the model works, or raise members."
            )
        self._runs.appendleft((places[ok], residuals[ok]))
        return places, np.where(ok[:, None], residuals, 0), ok


def _warnings(final: Answers, steps: list[Step]) -> Iterator[str]:
    assert final.values is not None
    observations = final.values.shape[1]
    misfit, places = steps[-1].misfit, places_of(final.points[final.ok])
    if misfit > max(POOR_MISFIT, chdtri(observations, 0.001) / observations):
        is_falling = misfit < 0.8 * steps[-2].misfit
        remedy = (
            "It was still falling, so raise budget."
            if is_falling
            else "More rounds would hardly help: check the model, the priors and the errors."
        )
        yield (
            f"The fit is poor: the members' chi-square is {misfit:.3g} an observation, where the "
            f"errors allow about 1. Do not trust the intervals. {remedy}"
        )
    if (distinct := len(np.unique(places, axis=0))) < len(final.points) / 2:
        yield (
            f"The ensemble has collapsed: only {distinct} of its {len(final.points)} members ran "
            "and differ. Do not trust its intervals. Narrow the priors to where the model works."
        )
    if pressed := int((np.abs(np.median(places, axis=0)) > _EDGE).sum()):
        yield (
            f"The ensemble has collapsed against the very edge of the priors, in {pressed:,} of "
            f"its {places.shape[1]:,} directions. Widen them, or check the model and the units."
        )
