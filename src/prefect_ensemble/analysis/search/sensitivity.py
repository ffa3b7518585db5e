"""Which parameters matter: running a Sobol or Morris design, and reading its quantities."""

import functools

import numpy as np

from prefect_ensemble.analysis.designs import (
    model_parameters,
    provide,
    search_place,
    search_space,
    with_cases,
    with_replicates,
)
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.scores import member_scores_only, update_scores
from prefect_ensemble.analysis.search.estimators import FEWEST_SAMPLES, Estimator
from prefect_ensemble.analysis.search.indices import Course, Indices, SensitivityResult
from prefect_ensemble.analysis.search.reductions import reduce_output, reduce_snapshots
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.errors import EnsembleError, InputError, suggest
from prefect_ensemble.store.catalog import Catalog, read_catalog
from prefect_ensemble.store.derived import read_derived
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.reader import OutputReader, read_reach
from prefect_ensemble.store.status import FAILED, read_errors, read_status
from prefect_ensemble.study.members import MAX_MEMBERS
from prefect_ensemble.study.observations.matched import Floats, Positions, evenly
from prefect_ensemble.study.searches import Quantity
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.validation_check import objective_of

_FAILURES_SHOWN = 5
MOST_TIMES = 100


class SobolAnalysis:
    """A checked design, Sobol's or Morris's. Nothing is written until it is run."""

    def __init__(
        self, study: Study, *, overwrite: bool = False, accept_change: bool = False
    ) -> None:
        self.study = study
        with under(study.file):
            if study.sensitivity is None:
                raise InputError("say what to vary, as in sensitivity: {ranges: {rate: [0, 1]}}")
            self._spec = study.sensitivity
            with under("sensitivity"):
                space = search_space(study, self._spec, model_parameters(study))
                self._estimator = Estimator(self._spec, space, study.seed)
                points = self._design()
        self.place = search_place(study, self._spec, "sensitivity")
        cases = space.cases(points)
        self._members = with_replicates(cases, study.replicates)
        chosen = member_scores_only(with_cases(study, cases).replace(tensorboard=None))
        self._setup = Setup(chosen, self.place, overwrite=overwrite, accept_change=accept_change)
        with under(study.file), under("sensitivity.of"):
            self._quantities = self._chosen_quantities()
        self._setup.check(wait=False)

    def run(self, runner: AnalysisRunner) -> SensitivityResult:
        place, computed_before = self.place, runner.computed
        members = provide(self._setup, self._members, runner, insist=True)
        catalog = read_catalog(place)
        if any(each.variable not in catalog.outputs for each in self._quantities):
            with Lease(place, wait=True) as writer:
                catalog = update_scores(writer, self._setup.study, runner)
        distinct = np.unique(members)
        failed = distinct[read_status(place, catalog)[distinct] == FAILED]
        errors = read_errors(place, catalog, failed[:_FAILURES_SHOWN].tolist())
        return SensitivityResult(
            store=place.location,
            confidence=self._spec.confidence,
            indices=[
                self._indices(each, self._values(each, catalog, distinct, runner)[members])
                for each in self._quantities
                if not each.over
            ],
            over_time=[
                self._course(q, catalog, members, runner) for q in self._quantities if q.over
            ],
            members=len(distinct),
            computed=runner.computed - computed_before,
            failed=len(failed),
            failures=[
                f"Member {member} ({self._members.describe(int((members == member).argmax()))}): "
                + error.partition("\n")[0]
                for member, error in errors.items()
            ],
        )

    def _design(self) -> Floats:
        count = self._spec.n * self._estimator.width * self.study.replicates
        if count > MAX_MEMBERS:
            raise InputError(
                f"that makes {count:,} members, and the limit is {MAX_MEMBERS:,}. Lower n."
            )
        return self._estimator.design()

    def _chosen_quantities(self) -> list[Quantity]:
        study, experiment = self._setup.study, self._setup.experiment
        variables = experiment.outputs.variables
        outputs = [
            name
            for name in experiment.outputs.clock_of
            if variables[name].type not in (str, object, complex)
        ]
        known = outputs + [str(name) for spec in study.validation for name in spec.member_scores]
        default = [str(objective_of(study))] if study.validation else outputs
        quantities = self._spec.of or [Quantity(variable=name) for name in default]
        for name in (each.variable for each in quantities if each.variable not in known):
            raise InputError(f"no numeric output or score is '{name}'. {suggest(name, known)}")
        for name in (each.variable for each in quantities if each.over):
            if not experiment.outputs.clock_of.get(name):
                raise InputError(f"'{name}' is not saved along a clock. Remove over.")
        if not quantities:
            raise InputError("no output is a number. Save one that is.")
        return quantities

    def _values(
        self, quantity: Quantity, catalog: Catalog, members: Positions, runner: AnalysisRunner
    ) -> Floats:
        """For every member of the store, with NaN for all but these."""
        if quantity.variable not in catalog.outputs:
            # One that failed after the last observation has a score.
            scores = read_derived(self.place, catalog)[quantity.variable].values
            return np.where(read_reach(self.place, catalog).has_end, scores, np.nan)
        output = OutputReader.of_numbers(self.place, catalog, quantity.variable)
        reduce = functools.partial(reduce_output, output, quantity.reduce)
        size = output.block_bytes(np.arange(len(output.steps)))
        values = np.full(catalog.members, np.nan)
        values[members] = np.concatenate(runner.map_members(reduce, members, catalog.block, size))
        return values

    def _course(
        self, quantity: Quantity, catalog: Catalog, members: Positions, runner: AnalysisRunner
    ) -> Course:
        output, clock = OutputReader(self.place, catalog, quantity.variable), catalog.clock
        snapshots, distinct = evenly(len(output.steps), MOST_TIMES), np.unique(members)
        reduce = functools.partial(reduce_snapshots, output, quantity.reduce, snapshots)
        parts = runner.map_members(reduce, distinct, catalog.block, output.block_bytes(snapshots))
        values = np.concatenate(parts)[np.searchsorted(distinct, members)]
        steps = output.steps[snapshots]
        times = [clock.describe(step) for step in steps.tolist()]
        return Course(
            f"{quantity} over time",
            times,
            (clock.positions(steps) / (86_400 if clock.origin else 1)).tolist(),
            [
                self._estimator.indices(f"{quantity} at {time}", self._by_sample(column))
                for time, column in zip(times, values.T, strict=True)
            ],
        )

    def _by_sample(self, values: Floats) -> Floats:
        return np.asarray(values.reshape(self._spec.n, -1, self.study.replicates).mean(axis=2))

    def _indices(self, quantity: Quantity, values: Floats) -> Indices:
        indices = self._estimator.indices(str(quantity), self._by_sample(values))
        if indices.samples < FEWEST_SAMPLES:
            raise EnsembleError(
                f"Only {indices.samples} of {self._spec.n:,} base samples have a value of "
                f"{quantity} for every member. Narrow the ranges; `prefect-ensemble status "
                f"{self.place.location}` says why members failed."
            )
        return indices
