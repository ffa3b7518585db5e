"""A posterior from few runs, for few parameters, by sampling an emulator in the model's place.

The emulator learns from runs that close in on the posterior: first from the prior, and then from
its own posterior with the likelihood to rising powers. The final members are drawn from its
posterior and really run. Their true likelihoods then test it. If they would reweigh the members, it
was wrong, and it learns from them while the budget lasts.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from scipy.stats import qmc

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.methods.places import places_of
from prefect_ensemble.methods.protocol import (
    Answers,
    Floats,
    Problem,
    Report,
    Round,
    Rounds,
    solve,
)
from prefect_ensemble.methods.regression.predictor import Predictor, joined
from prefect_ensemble.methods.smc import Sampler

MEMBERS = 200

_POWERS = (0.03, 0.15, 0.5)
"""The last is kept. It reaches further than the posterior, so that the tails are learnt too."""
_PARTICLES, _SUBSETS = 250, 300
_FEWEST_TO_LEARN_FROM, _MOST_TO_LEARN_FROM = 4, 300
_READY, _RIGHT = 0.97, 0.9
"""The effective share of reweighed members at which to spend the last of the budget on final
members, and that at which they are accepted."""
_LARGEST_SHIFT = 0.15
"""How far reweighing may move a mean, in deviations."""


@dataclass(frozen=True)
class Trial:
    """A round that was drawn from the emulator, and how its true likelihoods would reweigh it."""

    runs: int
    power: float
    effective_share: float
    shift: float
    """Of the mean that moves most, in deviations."""


def fewest_runs(dimensions: int, size: int | None) -> int:
    return (size or MEMBERS) + 3 * _round_size(dimensions)


def _round_size(dimensions: int) -> int:
    return max(4 * dimensions, 20)


def emulator(problem: Problem, rng: np.random.Generator) -> Rounds:
    members, size = problem.size or MEMBERS, _round_size(problem.dimensions)
    left = problem.budget or 2 * fewest_runs(problem.dimensions, members)
    size = max(size, (left - members) // 25)
    survey = qmc.LatinHypercube(problem.dimensions, rng=rng).random(size)
    survey = np.vstack([survey[problem.allows(survey)], problem.draw(size, rng)])[:size]
    rounds, trials = [(yield Round(survey, note="the priors"))], list[Trial]()
    left -= size
    while left >= members:
        runs, spare = joined(rounds), min(size, left - members)
        if runs.ok.sum() < _FEWEST_TO_LEARN_FROM:
            if not spare:
                break
            rounds.append((yield Round(problem.draw(spare, rng), note="the priors")))
            left -= spare
            continue
        enough = _RIGHT if left >= 2 * members else _READY
        is_ready = len(trials) >= len(_POWERS) and trials[-1].effective_share >= enough
        is_ready = is_ready and trials[-1].power < 1
        is_final = is_ready or not spare
        power = 1.0 if is_final else _POWERS[min(len(trials), len(_POWERS) - 1)]
        best_first = np.argsort(runs.losses[:, 0], kind="stable")[: runs.ok.sum()]
        predict = Predictor(problem, runs, _spread_out(best_first), places_of)
        points = _sample(problem, predict, power, members if is_final else spare, rng)
        note = f"drawn from the emulator, with the likelihood to the power {power:g}"
        rounds.append((yield Round(points, is_final=is_final, note=note)))
        left -= len(points)
        trials.append(trial := _test(rounds[-1], predict, power))
        if is_final and trial.effective_share >= _RIGHT and trial.shift <= _LARGEST_SHIFT:
            return Report(converged=True, stages=trials)
    found = (
        f"The true likelihoods of its last {trials[-1].runs:,} members leave "
        f"{trials[-1].effective_share:.0%} of them effective, where {_RIGHT:.0%} are needed, and "
        f"move a mean by {trials[-1].shift:.2f} deviations."
        if trials
        else "Almost all its members failed."
    )
    raise EnsembleError(
        f"The emulator did not learn the model within the budget, so there is no posterior. "
        f"{found} Raise budget, narrow the priors, or use method: smc."
    )


def _spread_out(best_first: NDArray[np.intp]) -> NDArray[np.intp]:
    """Thin the runs evenly over their ranks, since the poor ones show where not to look."""
    count = min(len(best_first), _MOST_TO_LEARN_FROM)
    return best_first[np.linspace(0, len(best_first) - 1, count, dtype=np.intp)]


def _sample(
    problem: Problem, predict: Predictor, power: float, count: int, rng: np.random.Generator
) -> Floats:
    """Draw from the emulated posterior: of many subsets, the one most like all the particles."""

    def answer(points: Floats) -> Answers:
        losses, allowed = np.full((len(points), 1), np.inf), problem.allows(points)
        if allowed.any():
            losses[allowed] = power * predict(points[allowed])
        return Answers(points, losses)

    particles = max(_PARTICLES, 5 * count)
    sampler = Sampler(problem.draw(particles, rng), rng)
    solve(sampler.run(), answer)
    both = np.hstack([sampler.points, places_of(sampler.points)])
    scores = (both - both.mean(axis=0)) / (both.std(axis=0) + 1e-100)
    moments = np.hstack([scores, (scores**2 - 1) / 2])
    subsets = (rng.choice(particles, count, replace=False) for _ in range(_SUBSETS))
    return sampler.points[min(subsets, key=lambda each: np.abs(moments[each].mean(axis=0)).max())]


def _test(answers: Answers, predict: Predictor, power: float) -> Trial:
    count, predicted = len(answers.points), predict(answers.points)[:, 0]
    ok = answers.ok & np.isfinite(predicted)
    if not ok.any():
        return Trial(count, power, 0.0, np.inf)
    weights = softmax(predicted[ok] - answers.losses[ok, 0])
    places = places_of(answers.points[ok])
    shifts = np.abs(weights @ places - places.mean(axis=0)) / (places.std(axis=0) + 1e-12)
    return Trial(count, power, float(1 / np.square(weights).sum() / count), float(shifts.max()))
