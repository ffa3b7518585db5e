"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra 2006), on plain arrays.

The likelihood is raised to a power that rises in stages from 0 to 1. Each stage weighs the
particles, resamples them, and moves them by Metropolis steps, each of which is one round of runs.

Particles live where the prior is a standard normal, so that no step leaves its support. A step is
the t-preconditioned Crank-Nicolson one (Karamanis and Seljak 2024): an independent draw from a
Student t that is fitted to the particles, shortened where too few such draws are accepted.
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
from prefect_ensemble.methods.evidence import Evidence, Proposals, weigh_evidence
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
    sampler = Sampler(first, rng)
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

    def __init__(self, points: Floats, rng: np.random.Generator) -> None:
        """`points` are drawn from the prior."""
        self._rng, self._places = rng, places_of(points)
        self.log_likelihood = np.zeros(len(points))
        self.stages: list[Stage] = []
        self._tempered_evidence, self._proposals = 0.0, deque[Proposals](maxlen=_WEIGHED_ROUNDS)
        self._power, self._stride, self._factor = 0.0, 1.0, np.eye(points.shape[1])

    @property
    def points(self) -> Floats:
        return np.asarray(ndtr(self._places))

    def evidence(self, allowed: float = 1.0, allowed_error: float = 0.0) -> Evidence | None:
        """Estimate the evidence under the share of the priors that the constraints allow."""
        if (found := weigh_evidence(self._proposals)) is None:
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
        while True:
            rates.append((yield from self._step()))
            self._stride = min(self._stride * math.exp(2 * (rates[-1] - _ACCEPTANCE)), 1.0)
            correlation = _largest_correlation(start, self._places)
            if correlation <= enough or len(rates) == MOST_STEPS:
                return len(rates), float(np.mean(rates)), correlation

    def _step(self) -> Generator[Round, Answers, float]:
        """Take one Metropolis step. Returns the share of the particles that moved."""
        places, rng, stride = self._places, self._rng, self._stride
        count, size = places.shape
        centre = places.mean(axis=0)
        # einsum does not use BLAS, whose last bits depend on its number of threads.
        if len(np.unique(places, axis=0)) > 2 * size:
            covariance = np.einsum("ni,nj->ij", places - centre, places - centre) / (count - 1)
            self._factor = np.linalg.cholesky(covariance + 1e-10 * np.diag(covariance.diagonal()))
        white = np.einsum("ij,nj->ni", np.linalg.inv(self._factor), places - centre)
        spread = np.sqrt((_DEGREES + _squares(white)) / rng.chisquare(_DEGREES + size, count))
        noise = spread[:, None] * rng.standard_normal(places.shape)
        moved = math.sqrt(1 - stride**2) * white + stride * noise
        proposed = centre + np.einsum("ij,nj->ni", self._factor, moved)

        inside = (np.abs(proposed) <= FARTHEST).all(axis=1)
        likelihood = np.full(count, -np.inf)
        proposed[inside], likelihood[inside] = yield from self._evaluate(proposed[inside])
        if self._power == 1:
            log_priors = -(_squares(proposed) + size * math.log(math.tau)) / 2
            self._proposals.append(
                Proposals(
                    math.sqrt(1 - stride**2) * white,
                    stride**2 * (_DEGREES + _squares(white)),
                    _DEGREES + size,
                    moved,
                    likelihood + log_priors + np.log(self._factor.diagonal()).sum(),
                )
            )
        log_ratio = (
            self._power * (likelihood - self.log_likelihood)
            + (_squares(places) - _squares(proposed)) / 2
            + (_DEGREES + size)
            / 2
            * np.log((_DEGREES + _squares(moved)) / (_DEGREES + _squares(white)))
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
