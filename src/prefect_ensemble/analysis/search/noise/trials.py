"""Trial runs that show a model's noise, and likelihoods as plain means over many paths.

That serves the models which a filter cannot. The mean is unbiased too, but the paths that it needs
multiply with the observations.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.search.evaluator import Evaluator
from prefect_ensemble.analysis.search.measures import Measures
from prefect_ensemble.changes.reach import Reach
from prefect_ensemble.errors import InputError
from prefect_ensemble.model.bytecode import names_in
from prefect_ensemble.store.place import Writer
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.members import Columns, take_rows
from prefect_ensemble.study.observations.matched import Floats, Positions
from prefect_ensemble.study.study import Study

SURVEY_CASES, TWINS = 64, 16
_SURVEY_PATHS = 16
_PILOT_PATHS = (256, 4096)
_FEWEST_EFFECTIVE = 10
"""With fewer paths that count, the pilot cannot tell how many are needed."""
_FEWEST_PARTICLES = 8
_CHOSEN_VARIANCE, _MOST_VARIANCE = 0.5, 3.0
"""Of the estimate of a likelihood, over its square."""


def may_be_noisy(experiment: Experiment) -> bool:
    """Tell whether there is a sign of random numbers, which only runs can confirm."""
    processes, adapter = experiment.model.processes.values(), experiment.loaded.adapter
    codes = [each.__code__ for each in Reach(processes).own_functions]
    names = {name for code in codes for name in (*names_in(code), *code.co_varnames)}
    texts = [text for each in processes for text in getattr(each, "_texts", {}).values()]
    uses_seed = "member_seed" in repr([texts, getattr(adapter, "command", None)])
    return bool(names & {"rng", "random"} or uses_seed or experiment.perturbations)


@dataclass
class Trials:
    """Runs beside a search's rounds, in a store that is deleted afterwards."""

    study: Study
    scratch: Callable[[int], Evaluator]
    """Makes an evaluator with so many replicates."""
    writer: Writer
    runner: AnalysisRunner

    @contextlib.contextmanager
    def store_of(
        self, cases: Columns, paths: int, *, repeats: bool = False
    ) -> Iterator[tuple[Evaluator, Positions]]:
        """Run members by case and path. With `repeats`, equal cases get other paths."""
        evaluator, computed = self.scratch(paths), self.runner.computed
        evaluator.keeps_repeats, evaluator.is_confirmed = repeats, True  # the rounds are audited
        evaluator.remove(self.writer)
        yield evaluator, evaluator.run(cases, self.runner, retry_failed=True)
        evaluator.remove(self.writer)
        self.runner.computed = computed

    def log_likelihoods(self, cases: Columns, paths: int, *, repeats: bool = False) -> Floats:
        with self.store_of(cases, paths, repeats=repeats) as (evaluator, members):
            measures = Measures(self.study, ["likelihood"], evaluator.place)
            return measures.read(evaluator.place, members, cases, self.runner)[:, :, 0]

    def are_noisy(self, cases: Columns) -> bool:
        """Tell whether two replicates of these cases differ at the observations."""
        with self.store_of(cases, 2) as (evaluator, members):
            measures = Measures(self.study, ["likelihood"], evaluator.place)
            one, other = (measures.values(evaluator.place, each, self.runner) for each in members.T)
        return not np.allclose(one, other, rtol=1e-6, atol=0, equal_nan=True)

    def choose_particles(self, prior: Columns, given: int | None) -> int:
        """Choose how many paths each set of parameters gets, and refuse a hopeless model."""
        survey = _finite(self.log_likelihoods(prior, _SURVEY_PATHS))
        row = int(np.logaddexp.reduce(survey, axis=1).argmax())
        best = take_rows(prior, [row])
        for count in _PILOT_PATHS:
            effective = _effective_size(_finite(self.log_likelihoods(best, count))[0])
            if effective >= _FEWEST_EFFECTIVE:
                break
        else:
            raise InputError(
                f"posterior: the model draws random numbers, and of {count:,} paths with good "
                f"parameters only about {effective:.0f} come near the observations. So no mean "
                "over paths gives its likelihood.",
                remedy="Use a shorter window or wider errors. A particle filter would serve, "
                "if the model were a Process that steps and the errors were independent.",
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
