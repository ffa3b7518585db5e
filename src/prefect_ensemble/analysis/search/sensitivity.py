"""Which parameters matter: running a Sobol or Morris design, and reading its quantities."""

import functools
from dataclasses import dataclass, field

import numpy as np

from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.scores import member_scores_only, update_scores
from prefect_ensemble.analysis.search.choice import one_round
from prefect_ensemble.analysis.search.driver import Driver
from prefect_ensemble.analysis.search.journal import Journal
from prefect_ensemble.analysis.search.measures import Measure, Measures
from prefect_ensemble.analysis.search.objectives import numeric_outputs
from prefect_ensemble.analysis.search.reductions import reduce_snapshots
from prefect_ensemble.analysis.search.result import SearchResult, Table
from prefect_ensemble.analysis.search.search import Search
from prefect_ensemble.errors import EnsembleError, InputError, suggest
from prefect_ensemble.methods.sensitivity.design import FEWEST_SAMPLES, Design
from prefect_ensemble.methods.sensitivity.indices import Course, Indices
from prefect_ensemble.methods.table import load_design
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.reader import OutputReader
from prefect_ensemble.store.status import FAILED, read_errors, read_status
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.members import MAX_MEMBERS
from prefect_ensemble.study.objectives import Quantity
from prefect_ensemble.study.observations.matched import Floats, Positions, evenly
from prefect_ensemble.study.ranges.space import MAX_VALUES
from prefect_ensemble.study.searches import Sensitivity
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.validation_check import objective_of

_FAILURES_SHOWN = 5
MOST_TIMES = 100


@dataclass(frozen=True, kw_only=True)
class SensitivityResult(SearchResult):
    confidence: float
    indices: list[Indices]
    over_time: list[Course] = field(default_factory=list)
    failures: list[str]
    """The first few."""
    picture: str | None = None

    def findings(self) -> list[Table]:
        tables: list[Indices | Course] = [*self.indices, *self.over_time]
        return [
            Table(each.quantity, rows if (rows := each.rows())[1:] else [["It never varies."]])
            for each in tables
        ]

    def __str__(self) -> str:
        return (
            f"The design has {self.members:,} members ({self.computed:,} computed, "
            f"{self.failed:,} failed). The intervals are of {self.confidence:.0%}."
        )


class SensitivityAnalysis(Search[SensitivityResult]):
    section, ending, request = "sensitivity", "sensitivity", "say what to vary"

    def __init__(
        self, study: Study, *, overwrite: bool = False, accept_change: bool = False
    ) -> None:
        spec: Sensitivity = self.section_of(study)
        super().__init__(study, spec, overwrite=overwrite, accept_change=accept_change)
        self._spec, self.method, space = spec, spec.method, self._space
        self._design: Design = load_design(spec.method)(
            space.sides, space.choices, spec.n, study.seed, spec.confidence, spec.second_order
        )
        self.expected_runs = spec.n * self._design.width * study.replicates
        with under(study.file), under("sensitivity"):
            self._check_design()
            self._points = self._design.points()
        self._scored = member_scores_only(study)
        self._prepare(self._scored)
        self._scores = {str(n): n for each in self._scored.validation for n in each.member_scores}
        with under(study.file), under("sensitivity.of"):
            self._quantities = self._chosen_quantities()

    def _run(self, journal: Journal, runner: AnalysisRunner) -> SensitivityResult:
        spec, place, computed_before = self._spec, self.place, runner.computed
        subject = self._describe([], **{"the design": (spec.n, spec.second_order)})
        self._resume(journal, subject, runner)
        self._declare(journal, subject)
        single = [each for each in self._quantities if not each.over]
        wanted: list[Measure] = [self._scores.get(each.variable, each) for each in single]
        measures = Measures(self._scored, wanted, place)
        driver = Driver(
            self._space,
            journal,
            runner,
            self._evaluator,
            measures,
            losses_of=np.copy,
            expected_runs=self.expected_runs,
            measures_again=1,
        )
        rounds = one_round(self._points).run(self._problem(), self._generator(1))
        [(_, found)] = driver.run(rounds)
        self._evaluator.raise_if_all_failed()
        assert found.members is not None
        if any(each.variable in self._scores for each in single):
            with Lease(place, wait=True) as writer:
                update_scores(writer, self._scored, runner)
        indices = [self._indices(*each) for each in zip(single, found.measured.T, strict=True)]
        courses = [self._course(q, found.members, runner) for q in self._quantities if q.over]
        catalog, distinct = read_catalog(place), np.unique(found.members)
        failed = distinct[read_status(place, catalog)[distinct] == FAILED]
        errors = read_errors(place, catalog, failed[:_FAILURES_SHOWN].tolist())
        failures = [
            f"Member {member} ({read_members(place, catalog).describe(member)}): "
            + error.partition("\n")[0]
            for member, error in errors.items()
        ]
        count = [f"{len(failed):,} of {len(distinct):,} members failed."] * bool(len(failed))
        return SensitivityResult(
            **self._outcome(driver, computed_before),
            members=len(distinct),
            failed=len(failed),
            warnings=[*count, *failures, *_left_out(indices, courses)],
            confidence=spec.confidence,
            indices=indices,
            over_time=courses,
            failures=failures,
        )

    def _check_design(self) -> None:
        for name in self._space.correlations:
            raise InputError(
                f"the indices need values that vary independently, and the elements of '{name}' "
                "have a correlation.",
                remedy="Remove it.",
            )
        most = min(MAX_MEMBERS, MAX_VALUES // self._space.dimensions)
        if self.expected_runs > most:
            raise InputError(
                f"that makes {self.expected_runs:,} members, and the limit is {most:,}.",
                remedy="Lower n.",
            )

    def _chosen_quantities(self) -> list[Quantity]:
        study, outputs = self._scored, numeric_outputs(self.experiment)
        known = [*outputs, *self._scores]
        default = [str(objective_of(study))] if study.validation else outputs
        quantities = self._spec.of or [Quantity(variable=name) for name in default]
        for name in (each.variable for each in quantities if each.variable not in known):
            raise InputError(f"no numeric output or score is '{name}'. {suggest(name, known)}")
        for name in (each.variable for each in quantities if each.over):
            if not self.experiment.outputs.clock_of.get(name):
                raise InputError(f"'{name}' is not saved along a clock.", remedy="Remove over.")
        if not quantities:
            raise InputError("no output is a number.", remedy="Save one that is.")
        return quantities

    def _course(self, quantity: Quantity, members: Positions, runner: AnalysisRunner) -> Course:
        catalog = read_catalog(self.place)
        output, clock = OutputReader(self.place, catalog, quantity.variable), catalog.clock
        snapshots, distinct = evenly(len(output.steps), MOST_TIMES), np.unique(members)
        reduce = functools.partial(reduce_snapshots, output, quantity.reduce, snapshots)
        parts = runner.map_members(reduce, distinct, catalog.block, output.block_bytes(snapshots))
        values = np.concatenate(parts)[np.searchsorted(distinct, members)].mean(axis=1)
        steps = output.steps[snapshots]
        times = [clock.describe(step) for step in steps.tolist()]
        return Course(
            f"{quantity} over time",
            times,
            (clock.positions(steps) / (86_400 if clock.origin else 1)).tolist(),
            [
                self._design.indices(f"{quantity} at {time}", column)
                for time, column in zip(times, values.T, strict=True)
            ],
        )

    def _indices(self, quantity: Quantity, values: Floats) -> Indices:
        indices = self._design.indices(str(quantity), values)
        if indices.samples < FEWEST_SAMPLES:
            raise EnsembleError(
                f"Only {indices.samples} of {self._spec.n:,} base samples have a value of "
                f"{quantity} for every member.",
                remedy=f"Narrow the ranges; `prefect-ensemble status {self.place.location}` says "
                "why members failed.",
            )
        return indices


def _left_out(indices: list[Indices], courses: list[Course]) -> list[str]:
    worst = [max(course.indices, key=lambda each: each.samples_left_out) for course in courses]
    return [
        f"{each.quantity}: {each.samples_left_out:,} of "
        f"{each.samples + each.samples_left_out:,} base samples have a member with no value, "
        "and are left out. The indices are biased if those members lie together."
        for each in [*indices, *worst]
        if each.samples_left_out
    ]
