"""What the three kinds of search have in common: their checks, their journal and their driver."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from prefect_ensemble.analysis.designs import beside, model_parameters, search_place, search_space
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.likelihood import describe_errors, sets_with_errors
from prefect_ensemble.analysis.search.driver import Driver
from prefect_ensemble.analysis.search.evaluator import Evaluator
from prefect_ensemble.analysis.search.journal import Entry, Evaluation, Header, Journal, read_header
from prefect_ensemble.analysis.search.measures import most_used
from prefect_ensemble.analysis.search.noise.trials import Trials, may_be_noisy
from prefect_ensemble.analysis.search.result import SearchResult
from prefect_ensemble.errors import InputError, Wording
from prefect_ensemble.io.digests import digest
from prefect_ensemble.methods.protocol import Problem
from prefect_ensemble.model.composition import RESERVED_NAMES
from prefect_ensemble.model.values import cast_column
from prefect_ensemble.store.lease import Lease, refuse_if_in_use
from prefect_ensemble.study import searches
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.members import Columns
from prefect_ensemble.study.observations.sections import ValidationSet
from prefect_ensemble.study.observations.sites import Sites
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.validation_check import observations_of

MODEL = "the model or its inputs"
MOST_VALUES = 2**27
"""How many values at the observations a method may hold, in all its rounds."""
_TRIAL_CASES = 4

Result = TypeVar("Result", bound=SearchResult, covariant=True)


class Search(ABC, Generic[Result]):
    """A checked search. Nothing is written until it is run."""

    section: ClassVar[str]
    """Its key in a study."""
    ending: ClassVar[str]
    """What its store adds to the name of the study's."""
    request: ClassVar[str]
    """What a study without that key is asked for."""
    method: str
    expected_runs: int
    """The most that it takes, or an estimate if it is open-ended."""
    is_open_ended = False
    experiment: Experiment

    def __init__(
        self,
        study: Study,
        spec: searches.Search,
        with_errors: Iterable[ValidationSet] = (),
        *,
        overwrite: bool,
        accept_change: bool,
    ) -> None:
        """The names in the errors of some sets may have ranges too, beside the parameters."""
        self.study, self._ranged = study, spec
        self._overwrite, self._accept_change = overwrite, accept_change
        self._with_errors = with_errors = list(with_errors)
        self._in_errors = {
            name: variable
            for each in with_errors
            for name, variable in (each.error.names if each.error else {}).items()
        }
        with under(study.file):
            self._parameters = model_parameters(study)
            self._scales = sorted(
                self._in_errors.keys() & spec.ranges.keys() - self._parameters.keys()
            )
            with under(self.section):
                known = {name: self._in_errors[name] for name in self._scales} | dict(
                    self._parameters
                )
                self._space = search_space(study, spec, known)
                points = self._space.random(_TRIAL_CASES, self._generator(0))
        self.trial_cases = self._space.cases(points)
        self.place = search_place(study, spec, self.ending)
        self._rounds = beside(self.place, "rounds")
        self._header = None if overwrite else read_header(self._rounds)

    @classmethod
    def section_of(cls, study: Study) -> Any:
        """Give the study's section, after the checks that need neither the model nor any file."""
        if (spec := getattr(study, cls.section)) is None:
            with under(study.file):
                raise InputError(
                    f"{cls.request}, as in {cls.section}: {{ranges: {{rate: [0, 1]}}}}"
                )
        return spec

    @property
    def may_take_particles(self) -> bool:
        """Whether particles that `expected_runs` does not count are likely to multiply it."""
        return False

    def run(self, runner: AnalysisRunner) -> Result:
        """Finish the search, wherever an earlier run has left it."""
        with Lease(self._rounds, wait=True) as writer:
            self._header = None if self._overwrite else read_header(self._rounds)
            return self._run(Journal(writer), runner)

    @abstractmethod
    def _run(self, journal: Journal, runner: AnalysisRunner) -> Result: ...

    def _prepare(self, study: Study, **options: Any) -> None:
        """Check the study and the search's own store, whose evaluator takes these options."""
        options |= {"overwrite": self._overwrite, "accept_change": self._accept_change}
        self._evaluator = Evaluator(study, self.place, self._scales, **options)
        with under(study.file), under(self.section):
            if len(self._scales) == len(self._space.names):
                raise InputError(
                    "no parameter of the model has a range.", remedy="Give at least one."
                )
        self.experiment = self._evaluator.prepare(self.trial_cases)
        self.setup = self._evaluator.setup
        with under(study.file), under(self.section):
            self._check_errors(self.trial_cases)
        self._evaluator.check_store()
        refuse_if_in_use(self._rounds)

    def _check_errors(self, cases: Columns) -> None:
        experiment = self.experiment
        taken = {*RESERVED_NAMES, *experiment.model.variables, *experiment.outputs.schedules}
        for name in taken.intersection(self._scales):
            raise InputError(
                f"the store would need the name '{name}' twice.", remedy="Rename one of them."
            )
        ends = np.array([[1e-12], [1 - 1e-12]]).repeat(self._space.dimensions, axis=1)
        for name in self._in_errors.keys() & cases.keys():
            with under("as part of an error"):
                cast_column(name, self._in_errors[name], self._space.values(name, ends))

    def _require_ranges_of_errors(self) -> None:
        """Refuse a name in an error for which the likelihood would have no value."""
        for spec in self._with_errors:
            unknown = spec.error.names.keys() - self._ranged.ranges.keys() if spec.error else set()
            for name in unknown - {self.study.scale_column(spec)}:
                raise InputError(
                    f"the error of '{spec.name}' names '{name}', which has no range here.",
                    remedy="Add it to ranges, or write a number in its place.",
                )

    def _scratch(self, name: str, replicates: int, *, grows: bool = False) -> Evaluator:
        """Make an evaluator for a store in the journal's folder, with few outputs."""
        place = self._rounds.locate(f"{self._rounds.location}/{name}")
        compared = {each for spec in sets_with_errors(self.study) for each in spec.compare}
        return self._evaluator.scratch(place, compared, replicates, grows=grows)

    def _trials(self, journal: Journal, runner: AnalysisRunner) -> Trials:
        return Trials(self.study, partial(self._scratch, "trial.zarr"), journal.writer, runner)

    def _refuse_one_path(
        self, entry: Entry, found: Evaluation, driver: Driver, remedy: Iterable[str | Wording]
    ) -> None:
        """After the first round, refuse a model whose one run would pass for its likelihood.

        That takes two more runs, so a costly model is tested only if there is a sign of noise.
        """
        is_cheap = 2 * found.seconds <= self.study.watch.repeat_within
        if (
            not (is_cheap or may_be_noisy(self.experiment))
            or self.study.replicates > 1
            or driver.journal.read(2)
        ):
            return
        best = driver.losses_of(found.measured)[:, 0].argsort()[:1]
        case = {name: column[best] for name, column in entry.cases.items()}
        if self._trials(driver.journal, driver.runner).are_noisy(case):
            with under(self.study.file), under(self.section):
                raise InputError(
                    "the model draws random numbers, so one run does not give the likelihood of "
                    "its parameters.",
                    remedy=remedy,
                )

    def _generator(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.study.seed, purpose])

    def _problem(self, **fields: Any) -> Problem:
        space = self._space
        return Problem(
            space.dimensions,
            seed=self.study.seed,
            names=space.sides,
            is_constrained=bool(self._ranged.require),
            choices=space.choices,
            allows=space.allows,
            snap=space.snap,
            fields=[(space.axes[name], each) for name, each in space.correlations.items()],
            **fields,
        )

    def _varied_sites(self, sets: Iterable[ValidationSet]) -> list[str]:
        """Name the varied parameters by which members have observations of their own."""
        opened = (observations_of(spec, self.experiment, {}).values() for spec in sets)
        sources = [observations.source for each in opened for observations in each]
        return [name for each in sources if isinstance(each, Sites) for name in each.names]

    def _count_observations(self, sets: Iterable[ValidationSet]) -> int:
        opened = (observations_of(spec, self.experiment, {}).values() for spec in sets)
        return sum(most_used(observations) for each in opened for observations in each)

    def _describe(self, sets: Iterable[ValidationSet], **more: object) -> dict[str, str]:
        """Digest all that decides the answers, by the words in which a change is reported.

        Journals hold these digests, so neither the words nor what they stand for may change.
        """
        experiment, sets = self.experiment, list(sets)
        clock, outputs = experiment.clock, experiment.outputs
        saved_as = experiment.output_fingerprint()
        parts = more | {
            MODEL: self._evaluator.model_fingerprint(),
            "the fixed parameters": sorted(experiment.scalars.items()),
            "the seed": self.study.seed,
            "the clock": (clock.describe(0), digest(clock.positions(range(clock.steps + 1)))),
            "the priors": self._ranged.describe_ranges(),
            "the errors": [describe_errors(spec, self.study.folder) for spec in sets if spec.error],
            "the compared outputs": [
                (saved_as[name], name in outputs.statistics and outputs.schedules.get(dim or ""))
                for spec in sets
                for name, dim in sorted(outputs.clock_of.items())
                if name in spec.compare
            ],
            "the observations": [
                (name, observations.digest)
                for spec in sets
                for name, observations in observations_of(spec, experiment, {}).items()
            ],
        }
        return {what: digest(repr(value)) for what, value in parts.items()}

    def _changes(self, subject: dict[str, str]) -> list[str]:
        """List what has changed since the journal was begun."""
        before = self._header.subject if self._header else subject
        changes = [what for what in {**subject, **before} if before.get(what) != subject.get(what)]
        return changes + ["the method"] * bool(self._header and self._header.method != self.method)

    def _resume(self, journal: Journal, subject: dict[str, str], runner: AnalysisRunner) -> bool:
        """Empty the journal unless it is of this search, whose store keeps all its members.

        That store refuses a change to the model. Any other change begins a new search in it.
        Returns whether the store's members are up to date.
        """
        is_current = self._evaluator.confirm(runner)
        changes = set(self._changes(subject)) - ({MODEL} if self._accept_change else set())
        if self._header is None or changes or not is_current:
            journal.forget()
            self._header = None
        return is_current

    def _declare(self, journal: Journal, subject: dict[str, str], **fields: Any) -> None:
        header = replace(self._header or Header({}), subject=subject, method=self.method, **fields)
        journal.declare(header)
        self._header = header

    def _outcome(self, driver: Driver, computed_before: int) -> dict[str, Any]:
        """Give the fields that every result has, apart from its members and warnings."""
        declared = {
            name: each.units
            for name, each in self._parameters.items()
            if name in self._ranged.ranges
        }
        return {
            "store": self.place.location,
            "method": self.method,
            "rounds": driver.rounds,
            "runs": driver.runs,
            "computed": driver.runner.computed - computed_before,
            "units": {name: units for name, units in declared.items() if units},
        }
