"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra 2006), on plain arrays.

The likelihood is raised to a power that rises in stages from 0 to 1. Each stage weighs the
particles, resamples them, and moves them by Metropolis steps, each of which is one round of runs.

Particles live where the prior is a standard normal, so that no step leaves its support. A step is
the t-preconditioned Crank-Nicolson one (Karamanis and Seljak 2024): an independent draw from a
Student t that is fitted to the particles, shortened where too few such draws are accepted. Where
those steps mix slowly, as along a curved ridge, draws from a fitted mixture take their place.
"""

import logging
import math
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, ndtr, ndtri

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.methods.evidence import Evidence, Proposals, from_weights, weigh_evidence
from prefect_ensemble.methods.mixture import Mixture, components_for
from prefect_ensemble.methods.places import FARTHEST, places_of
from prefect_ensemble.methods.protocol import Answers, Floats, Problem, Report, Round, Rounds

MEMBERS = 1000
MOST_STAGES = 200
MOST_STEPS = 40

_KEPT_SHARE = 0.5
"""Each stage keeps this share of the effective sample size."""
_DEGREES = 7.0
_ACCEPTANCE = 0.3
# Steps go on until the particles' correlation with where they began has fallen this far.
_CORRELATION, _LAST_CORRELATION = 0.3, 0.05
_FEWEST_ROUNDS = 10
_MEMBERS_PER_PARAMETER = 10
_FAR_DEVIATIONS = 5
_WEIGHED_ROUNDS = 10
_SLOW_STEPS = 8
"""A stage that takes more tries the mixture."""
_VALUES_AT_ONCE, _ENOUGH_PASSED = 2**18, 1000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    power: float
    effective_members: float
    """Of the weighted particles, before they were resampled."""
    rounds: int
    acceptance: float
    correlation: float
    """Between the particles before and after the steps, for the parameter that moved least."""

    @property
    def has_mixed(self) -> bool:
        return self.correlation <= _CORRELATION


def fewest_runs(dimensions: int, size: int | None) -> int:
    """Give what an easy problem takes. How many rounds another takes shows only as they run."""
    return _FEWEST_ROUNDS * (size or MEMBERS)


def smc(problem: Problem, rng: np.random.Generator) -> Rounds:
    first = problem.draw(problem.size or MEMBERS, np.random.default_rng([problem.seed, 0]))
    sampler = Sampler(first, rng, problem.tries_mixture)
    yield from sampler.run()
    yield Round(sampler.points, is_final=True, expected=-sampler.log_likelihood[:, None])
    warnings = list(_warnings(sampler, problem.names))
    if (evidence := sampler.evidence(*_allowed_share(problem, rng))) is None:
        logger.info("The evidence could not be estimated with a known error. Raise members for it.")
    return Report(
        converged=True,
        warnings=warnings,
        log_evidence=evidence.log if evidence else None,
        log_evidence_error=evidence.error if evidence else None,
        stages=sampler.stages,
    )


def _allowed_share(problem: Problem, rng: np.random.Generator) -> tuple[float, float]:
    """Estimate the share of the priors that meets the constraints, and its relative error."""
    size, passed, drawn = max(_VALUES_AT_ONCE // problem.dimensions, 1), 0, 0
    if not problem.is_constrained:
        return 1.0, 0.0
    while passed < _ENOUGH_PASSED:
        passed += int(problem.allows(rng.random((size, problem.dimensions))).sum())
        drawn += size
    return passed / drawn, math.sqrt(1 / passed - 1 / drawn)


class Sampler:
    """Points are shares of the priors, between 0 and 1, with a row for each particle."""

    def __init__(
        self, points: Floats, rng: np.random.Generator, tries_mixture: bool = True
    ) -> None:
        """`points` are drawn from the prior."""
        self._rng, self._places = rng, places_of(points)
        self.log_likelihood = np.zeros(len(points))
        self.stages: list[Stage] = []
        self._tempered_evidence, self._proposals = 0.0, deque[Proposals](maxlen=_WEIGHED_ROUNDS)
        self._power, self._stride, self._factor = 0.0, 1.0, np.eye(points.shape[1])
        self._can_mix = tries_mixture and components_for(len(points) // 2, points.shape[1]) > 1
        self._has_mixed_faster = False
        self._log_weights: list[Floats] = []
        """Of the last stage's draws from mixtures."""

    @property
    def points(self) -> Floats:
        return np.asarray(ndtr(self._places))

    def evidence(self, allowed: float = 1.0, allowed_error: float = 0.0) -> Evidence | None:
        """Estimate the evidence under the share of the priors that the constraints allow."""
        estimates = weigh_evidence(self._proposals), from_weights(self._log_weights)
        if not (found := min(filter(None, estimates), key=lambda each: each.error, default=None)):
            return None
        found = Evidence(found.log - math.log(allowed), math.hypot(found.error, allowed_error))
        count = len(self._places)
        variance = sum(max(1 / each.effective_members - 1 / count, 0) for each in self.stages)
        # Tempering errs on the low side. If it saw much more, a peak has been lost on the way.
        is_lost = self._tempered_evidence - found.log > 1 + 4 * math.sqrt(variance)
        return None if is_lost else found

    def run(self) -> Generator[Round, Answers, None]:
        """Temper from the prior to the posterior. At least one particle must have a likelihood."""
        self._places, self.log_likelihood = yield from self._evaluate(self._places)
        while self._power < 1:
            if len(self.stages) == MOST_STAGES:
                raise EnsembleError(
                    f"After {MOST_STAGES} stages the likelihood has only the power "
                    f"{self._power:.2g}. The errors are far smaller than the model's misfit or its "
                    "own noise: widen them, or estimate their scale."
                )
            effective = self._resample(self._next_power())
            self.stages.append(Stage(self._power, effective, *(yield from self._move())))

    def _evaluate(self, places: Floats) -> Generator[Round, Answers, tuple[Floats, Floats]]:
        """Run a round. Returns the places that were run, and their log likelihoods."""
        points = ndtr(places)
        note = f"stage {len(self.stages) + 1}, with the likelihood to the power {self._power:.3g}"
        answers = yield Round(points, note=note if self._power else "the priors")
        if not np.array_equal(answers.points, points):
            places = places_of(answers.points)
        return places, answers.log_likelihoods

    def _next_power(self) -> float:
        finite = self.log_likelihood[np.isfinite(self.log_likelihood)]

        def surplus(log_rise: float) -> float:
            weights = np.exp(math.exp(log_rise) * (finite - finite.max()))
            return _effective_size(weights) - _KEPT_SHARE * len(finite)

        # In the logarithm, since the first rise may be many orders of magnitude below 1.
        most = math.log(1 - self._power)
        if surplus(most) >= 0:
            return 1.0
        return min(self._power + math.exp(brentq(surplus, -740, most)), 1.0)

    def _resample(self, power: float) -> float:
        count, is_possible = len(self._places), np.isfinite(self.log_likelihood)
        logs = np.full(count, -np.inf)
        logs[is_possible] = (power - self._power) * self.log_likelihood[is_possible]
        self._tempered_evidence += float(logsumexp(logs)) - math.log(count)
        weights = np.exp(logs - logs.max())
        edges = np.cumsum(weights)
        chosen = np.searchsorted(
            edges / edges[-1], (1 - self._rng.random() + np.arange(count)) / count
        )
        self._places, self.log_likelihood = self._places[chosen], self.log_likelihood[chosen]
        self._power = power
        return _effective_size(weights)

    def _move(self) -> Generator[Round, Answers, tuple[int, float, float]]:
        start, rates = self._places, list[float]()
        enough = _LAST_CORRELATION if self._power == 1 else _CORRELATION
        plain_steps = 1 if self._has_mixed_faster else _SLOW_STEPS
        # How little each kind of step moved the particles, when it was last taken.
        lags = {False: 0.0, True: -1.0}
        while True:
            before, is_mixture = self._places, self._can_mix and len(rates) >= plain_steps
            if is_mixture := is_mixture and lags[True] < lags[False]:
                rates.append((yield from self._step_by_mixture()))
            else:
                rates.append((yield from self._step()))
                self._stride = min(self._stride * math.exp(2 * (rates[-1] - _ACCEPTANCE)), 1.0)
            lags[is_mixture] = _largest_correlation(before, self._places)
            self._has_mixed_faster |= 0 <= lags[True] < lags[False]
            correlation = _largest_correlation(start, self._places)
            if correlation <= enough or len(rates) == MOST_STEPS:
                return len(rates), float(np.mean(rates)), correlation

    def _whiten(self) -> tuple[Floats, Floats]:
        """Fit `_factor` to the particles. Returns their centre, and their places in its units."""
        places, (count, size) = self._places, self._places.shape
        centre = places.mean(axis=0)
        # einsum does not use BLAS, whose last bits depend on its number of threads.
        if len(np.unique(places, axis=0)) > 2 * size:
            covariance = np.einsum("ni,nj->ij", places - centre, places - centre) / (count - 1)
            self._factor = np.linalg.cholesky(covariance + 1e-10 * np.diag(covariance.diagonal()))
        return centre, np.einsum("ij,nj->ni", np.linalg.inv(self._factor), places - centre)

    def _step_by_mixture(self) -> Generator[Round, Answers, float]:
        """Each half draws from the other's mixture, as one that fits itself would favour itself."""
        (centre, white), rng = self._whiten(), self._rng
        moved, (back, there) = np.empty_like(white), np.empty((2, len(white)))
        halves = np.array_split(rng.permutation(len(white)), 2)
        for own, others in (halves, halves[::-1]):
            mixture = Mixture.fit(white[others], rng)
            moved[own] = mixture.draw(len(own), rng)
            back[own], there[own] = mixture.log_density(white[own]), mixture.log_density(moved[own])
        proposed, likelihood = yield from self._try(centre, moved)
        if self._power == 1:
            self._log_weights.append(self._log_targets(proposed, likelihood) - there)
        return self._accept(proposed, likelihood, back - there)

    def _step(self) -> Generator[Round, Answers, float]:
        """Take one Metropolis step. Returns the share of the particles that moved."""
        (centre, white), rng, stride = self._whiten(), self._rng, self._stride
        count, size = white.shape
        spread = np.sqrt((_DEGREES + _squares(white)) / rng.chisquare(_DEGREES + size, count))
        noise = spread[:, None] * rng.standard_normal(white.shape)
        moved = math.sqrt(1 - stride**2) * white + stride * noise
        proposed, likelihood = yield from self._try(centre, moved)
        if self._power == 1:
            self._proposals.append(
                Proposals(
                    math.sqrt(1 - stride**2) * white,
                    stride**2 * (_DEGREES + _squares(white)),
                    _DEGREES + size,
                    moved,
                    self._log_targets(proposed, likelihood),
                )
            )
        tails = np.log((_DEGREES + _squares(moved)) / (_DEGREES + _squares(white)))
        return self._accept(proposed, likelihood, (_DEGREES + size) / 2 * tails)

    def _log_targets(self, proposed: Floats, likelihood: Floats) -> Floats:
        """Give the prior's density times the likelihood, in the units of `_factor`."""
        log_priors = -(_squares(proposed) + proposed.shape[1] * math.log(math.tau)) / 2
        return np.asarray(likelihood + log_priors + np.log(self._factor.diagonal()).sum())

    def _try(
        self, centre: Floats, moved: Floats
    ) -> Generator[Round, Answers, tuple[Floats, Floats]]:
        proposed = centre + np.einsum("ij,nj->ni", self._factor, moved)
        inside = (np.abs(proposed) <= FARTHEST).all(axis=1)
        likelihood = np.full(len(moved), -np.inf)
        proposed[inside], likelihood[inside] = yield from self._evaluate(proposed[inside])
        return proposed, likelihood

    def _accept(self, proposed: Floats, likelihood: Floats, of_proposals: Floats) -> float:
        """`of_proposals` is the log of the density of the way back over that of the way there."""
        places, rng, count = self._places, self._rng, len(proposed)
        log_ratio = (
            self._power * (likelihood - self.log_likelihood)
            + (_squares(places) - _squares(proposed)) / 2
            + of_proposals
        )
        accepted = -rng.standard_exponential(count) < log_ratio
        self._places = np.where(accepted[:, None], proposed, places)
        self.log_likelihood = np.where(accepted, likelihood, self.log_likelihood)
        return float(accepted.mean())


def _effective_size(weights: Floats) -> float:
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _squares(rows: Floats) -> Floats:
    return np.asarray(np.square(rows).sum(axis=1))


def _largest_correlation(before: Floats, after: Floats) -> float:
    """From the distance moved, so that it is 1, and not undefined, for particles that are alike.

    What a sample of this size would show by chance is taken off.
    """
    variance = before.var(axis=0) + after.var(axis=0)
    moved = np.square(after - before).mean(axis=0)
    largest = 1 - (moved / np.maximum(variance, np.finfo(float).tiny)).min()
    return max(float(largest) - len(before) ** -0.5, 0.0)


def _warnings(sampler: Sampler, names: Sequence[str]) -> Iterator[str]:
    """Yield the reasons to doubt a finished sample."""
    count, dimensions = sampler.points.shape
    distinct = len(np.unique(sampler.points, axis=0))
    fewest = min(stage.effective_members for stage in sampler.stages)
    if distinct < count / 2:
        yield (
            f"The sample has collapsed: only {distinct:,} of its {count:,} members differ. Do not "
            "trust its intervals. Raise members; if the model is noisy, raise particles."
        )
    elif fewest < _MEMBERS_PER_PARAMETER * dimensions:
        yield (
            f"The sample collapsed to {fewest:.0f} effective members on the way, so it may have "
            "lost part of the posterior. Raise members, or narrow the priors to where the model "
            "can give the observations."
        )
    if stuck := [stage for stage in sampler.stages if not stage.has_mixed]:
        yield (
            f"The members hardly moved in {len(stuck)} of {len(sampler.stages)} stages, as happens "
            "with separate peaks, thin ridges or a noisy model. The intervals may "
            "be wrong: compare with another seed."
        )
    middles = np.abs(ndtri(np.median(sampler.points, axis=0)))
    for name, middle in zip(names, middles, strict=False):
        if middle > _FAR_DEVIATIONS:
            yield (
                f"The observations push '{name}' to the very edge of its prior, where the sampler "
                "ends. Widen that prior, or check the model and the units."
            )
