"""An iterative ensemble smoother, for many parameters and few runs.

Each member seeks the parameters that best balance a draw from the prior against a perturbed copy of
the observations (randomized maximum likelihood; Chen and Oliver 2013). For a linear model that
samples the posterior exactly. A round is one Gauss-Newton step of every member, with slopes that
are estimated from the runs of all recent rounds.

Members live where the prior is a standard normal, so that no step leaves its support. The first
steps inflate the errors' variance. A member whose step fails or fits worse goes back, and then
takes half as long a step.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, ndtr, ndtri

from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.methods.protocol import Answers, Floats, Problem, Report, Round, Rounds
from prefect_ensemble.methods.regression.slopes import estimate_slopes

MEMBERS = 50
POOR_MISFIT = 3.0
"""The chi-square of an observation, which is 1 for a fit that is as close as the errors allow."""

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 20
_MOST_INFLATED_STEPS = 3
_FIRST_INFLATION = 0.03
"""As a share of the prior's misfit."""
_LEAST_GAIN = 0.02
_REMEMBERED_ROUNDS, _REMEMBERED_RUNS = 5, 600
_FARTHEST, _EDGE = 8.0, 5.0
"""In deviations of the prior."""
_MOST_HALVINGS = 30


@dataclass(frozen=True)
class Step:
    round: int
    inflation: float | None
    """Of the errors' variance, in the step that led to this round."""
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
    steps = [ensemble.describe(1, None)]
    inflations, gain = _inflations(steps[0].misfit, rounds - 1), 1.0
    for number, inflation in enumerate(inflations, 2):
        is_final = number == rounds or gain < _LEAST_GAIN
        note = f"from a misfit of {steps[-1].misfit:.3g} an observation, where 1 is right"
        answers = yield Round(ensemble.propose(inflation), is_final=is_final, note=note)
        gained = ensemble.learn(answers, inflation)
        steps.append(ensemble.describe(number, inflation))
        # One poor step may be followed by a shorter and better one.
        gain = max(gained, gain / 10) if inflation == 1 else 1.0
        if is_final:
            break
    warnings = list(_warnings(answers, steps))
    return Report(converged=not warnings, warnings=warnings, stages=steps)


def _inflations(misfit: float, steps: int) -> list[float]:
    """Let the inflation fall geometrically, to none for about the last half of the steps."""
    inflated = min((steps + 1) // 2 if steps > 4 else steps // 2, _MOST_INFLATED_STEPS)
    first = max(_FIRST_INFLATION * misfit, 1)
    return [first ** max(1 - step / inflated, 0) for step in range(steps)]


def _from_prior(problem: Problem, count: int, rng: np.random.Generator) -> Floats:
    places = _balanced(rng.standard_normal((count, problem.dimensions)), np.empty((count, 0)))
    return places if problem.allows(ndtr(places)).all() else _places_of(problem.draw(count, rng))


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

    def propose(self, inflation: float) -> Floats:
        left, singular, right = self._slopes()
        # What the residuals would be at each member's anchor, along the left singular vectors.
        at_origin = self._residuals @ left - self._places @ right.T * singular
        if not self._has_stepped:
            at_origin = np.median(at_origin, axis=0)
            felt = self._errors @ left
            self._errors = self._errors + (_balanced(felt, self._anchors) - felt) @ left.T
        at_anchors = at_origin + self._anchors @ right.T * singular + self._errors @ left
        goals = self._anchors - at_anchors * singular / (singular**2 + inflation) @ right
        steps = self._strides * (goals.clip(-_FARTHEST, _FARTHEST) - self._places)
        for _ in range(_MOST_HALVINGS):
            if not (is_forbidden := ~self._problem.allows(ndtr(self._places + steps))).any():
                break
            steps[is_forbidden] /= 2
        return np.asarray(ndtr(self._places + steps))

    def learn(self, answers: Answers, inflation: float) -> float:
        """Keep the steps that helped. Returns the share by which the members' cost fell."""
        places, residuals, ok = self._remember(answers)
        before = self._costs(self._places, self._residuals, inflation)
        after = np.where(ok, self._costs(places, residuals, inflation), np.inf)
        is_better = (after < before)[:, None]
        self._places = np.where(is_better, places, self._places)
        self._residuals = np.where(is_better, residuals, self._residuals)
        self._strides = np.where(is_better, np.minimum(2 * self._strides, 1), self._strides / 2)
        self._has_stepped = True
        return float(1 - np.mean(np.minimum(after / before, 1)))

    def describe(self, number: int, inflation: float | None) -> Step:
        residuals = self._runs[0][1]
        misfit = float(np.median(np.square(residuals).mean(axis=1)))
        return Step(number, inflation, len(residuals), misfit)

    def _costs(self, places: Floats, residuals: Floats, inflation: float) -> Floats:
        misfits = np.square(residuals + self._errors).sum(axis=1) / inflation
        return np.asarray(misfits + np.square(places - self._anchors).sum(axis=1))

    def _slopes(self) -> tuple[Floats, Floats, Floats]:
        ages = np.repeat(np.arange(len(self._runs)), [len(places) for places, _ in self._runs])
        most = max(_REMEMBERED_RUNS, min(len(self._places), 3 * _REMEMBERED_RUNS))
        places, residuals = (np.concatenate(each)[:most] for each in zip(*self._runs, strict=True))
        return estimate_slopes(places, residuals, ages[:most], self._problem.fields)

    def _remember(self, answers: Answers) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        assert self._problem.fit
        assert answers.values is not None
        places = _places_of(answers.points)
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


def _places_of(points: Floats) -> Floats:
    return np.asarray(ndtri(points).clip(-_FARTHEST, _FARTHEST))


def _warnings(final: Answers, steps: list[Step]) -> Iterator[str]:
    assert final.values is not None
    observations = final.values.shape[1]
    misfit, places = steps[-1].misfit, _places_of(final.points[final.ok])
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
