"""Likelihoods of a model that draws random numbers, of which one path says little.

The likelihood of its parameters is the mean of the likelihoods of many paths. A sampler that is
given such an estimate still finds the exact posterior (Andrieu and Roberts 2009), but it moves
only if the estimate is steady, and the paths needed for that multiply with the observations.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.search.evaluator import Evaluator
from prefect_ensemble.analysis.search.measures import Measures
from prefect_ensemble.errors import InputError
from prefect_ensemble.store.place import Writer
from prefect_ensemble.study.members import Columns
from prefect_ensemble.study.observations.matched import Floats
from prefect_ensemble.study.study import Study

SURVEY_CASES = 64
_TWINS = 16
_SURVEY_PATHS = 16
_PILOT_PATHS = (256, 4096)
_FEWEST_EFFECTIVE = 10
"""With fewer paths that count, the pilot cannot tell how many are needed."""
_FEWEST_PARTICLES = 8
_CHOSEN_VARIANCE, _MOST_VARIANCE = 0.5, 3.0
"""Of the estimate of a likelihood, over its square."""


@dataclass
class Trials:
    """Runs beside a search's rounds, in a store that is deleted afterwards."""

    study: Study
    scratch: Callable[[int], Evaluator]
    """Makes an evaluator with so many replicates."""
    writer: Writer
    runner: AnalysisRunner

    def log_likelihoods(self, cases: Columns, paths: int, *, repeats: bool = False) -> Floats:
        """Give those of each case, by path. With `repeats`, equal cases get other paths."""
        evaluator, computed = self.scratch(paths), self.runner.computed
        evaluator.keeps_repeats, evaluator.is_confirmed = repeats, True  # the rounds are audited
        evaluator.remove(self.writer)
        members = evaluator.run(cases, self.runner, retry_failed=True)
        measures = Measures(self.study, ["likelihood"], evaluator.place)
        found = measures.read(evaluator.place, members, cases, self.runner)[:, :, 0]
        evaluator.remove(self.writer)
        self.runner.computed = computed
        return found

    def are_noisy(self, cases: Columns) -> bool:
        """Tell whether two replicates of these cases fit differently."""
        one, other = self.log_likelihoods(cases, 2).T
        return not np.allclose(one, other, rtol=1e-6, equal_nan=True)

    def choose_particles(self, prior: Columns, given: int | None) -> int:
        """Choose how many paths each set of parameters gets, and refuse a hopeless model."""
        if not self.are_noisy({name: column[:_TWINS] for name, column in prior.items()}):
            return 1
        survey = _finite(self.log_likelihoods(prior, _SURVEY_PATHS))
        row = int(np.logaddexp.reduce(survey, axis=1).argmax())
        best = {name: column[[row]] for name, column in prior.items()}
        for count in _PILOT_PATHS:
            effective = _effective_size(_finite(self.log_likelihoods(best, count))[0])
            if effective >= _FEWEST_EFFECTIVE:
                break
        else:
            raise InputError(
                f"posterior: the model draws random numbers, and of {count:,} paths with good "
                f"parameters only about {effective:.0f} come near the observations. So no mean "
                "over paths gives its likelihood.",
                remedy="Use a shorter window or wider errors, or estimate the parameters with a "
                "filter, as assimilate does.",
            )
        variance = count / effective - 1
        chosen = max(math.ceil(variance / _CHOSEN_VARIANCE), _FEWEST_PARTICLES)
        if given and given < max(variance / _MOST_VARIANCE, 2):
            raise InputError(
                "posterior.particles: the model draws random numbers, and the mean over "
                f"{given:,} of its paths is too unsteady a likelihood.",
                remedy=f"Raise it to {chosen:,}, or remove it.",
            )
        return given or chosen

    def with_paths(self, particles: int, rng: np.random.Generator, cases: Columns) -> Columns:
        """Give each case one of its paths, drawn by how well they fit the observations."""
        logs = _finite(self.log_likelihoods(cases, particles, repeats=True))
        drawn = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
        return cases | {"replicate": self.scratch(1).earlier_copies(cases) * particles + drawn}


def _finite(logs: Floats) -> Floats:
    return np.where(np.isnan(logs), -np.inf, logs)


def _effective_size(logs: Floats) -> float:
    if not np.isfinite(logs).any():
        return 0.0
    weights = np.exp(logs - logs.max())
    return float(weights.sum() ** 2 / np.square(weights).sum())
