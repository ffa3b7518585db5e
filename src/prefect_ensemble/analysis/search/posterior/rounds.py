"""Running a posterior's rounds, each in a scratch store that holds only the compared outputs."""

from dataclasses import replace

import numpy as np

from prefect_ensemble.analysis.designs import with_cases
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.likelihood import (
    Term,
    log_likelihood,
    open_terms,
    sets_with_errors,
)
from prefect_ensemble.analysis.search.posterior.journal import Journal
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.summary import MembersFailedError
from prefect_ensemble.store.catalog import find_catalog, read_catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.identity import find
from prefect_ensemble.study.members import Columns, Members
from prefect_ensemble.study.observations.matched import Floats
from prefect_ensemble.study.ranges.space import Space
from prefect_ensemble.study.study import Study


class Rounds:
    """The log-likelihood as a function of points, with a round for each call."""

    def __init__(
        self,
        experiment: Experiment,
        space: Space,
        scratch: Place,
        journal: Journal,
        runner: AnalysisRunner,
    ) -> None:
        self._study, self._parameters = experiment.study, experiment.model.parameters
        self._lean = _with_compared_outputs(experiment)
        self._space, self._scratch, self._journal, self._runner = space, scratch, journal, runner
        self._setup: Setup | None = None
        self._terms: list[Term] = []
        self.count = self.runs = self.failed = 0
        self.first_failure: str | None = None

    def __call__(self, points: Floats) -> Floats:
        """Points that break a constraint are not run."""
        found, allowed = np.full(len(points), -np.inf), self._space.allows(points)
        if not allowed.any():
            return found
        self.count += 1
        cases = self._space.cases(points[allowed])
        likelihood = self._journal.recall(self.count, cases)
        if likelihood is None:
            likelihood, failure = self._compute(cases)
            self._journal.record(self.count, cases, likelihood)
            self.first_failure = self.first_failure or failure
        distinct = np.unique(self._members(cases).keys(), axis=1, return_index=True)[1]
        self.runs += len(distinct)
        self.failed += int(np.isnan(likelihood[distinct]).sum())
        found[allowed] = np.where(np.isnan(likelihood), -np.inf, likelihood)
        return found

    def _compute(self, cases: Columns) -> tuple[Floats, str | None]:
        study = with_cases(self._lean, self._of_model(cases))
        setup = self._setup_for(study)
        members = setup.experiment.members
        summary = self._runner.run(setup, keeps_state=False)
        if summary.pending:  # its first members all failed, which a wide prior can bring about
            summary = self._runner.run(setup.with_members_of(study), keeps_state=False)
        if summary.pending or (self.count == 1 and summary.failed == summary.members):
            raise MembersFailedError(summary)
        catalog = read_catalog(self._scratch)
        if catalog.watched:
            self._journal.watch_too(catalog.watched)
        self._terms = self._terms or open_terms(self._study, self._scratch, catalog)
        terms = [Term(t.comparison.on(self._scratch, catalog), t.error) for t in self._terms]
        positions = find(self._members(cases).keys(), members.keys())
        failures = [f"{each.parameters}: {each.error.splitlines()[0]}" for each in summary.failures]
        return log_likelihood(terms, positions, cases, self._runner), next(iter(failures), None)

    def _setup_for(self, study: Study) -> Setup:
        """The scratch store starts again, unless it holds this round from a run that was killed."""
        if self._setup:
            self._setup = self._setup.with_members_of(study, overwrite=True)
            return self._setup
        # The first steps that this store has on record are those of an earlier round's member.
        setup, earlier = Setup(study, self._scratch, is_confirmed=True), find_catalog(self._scratch)
        setup.experiment = replace(setup.experiment, is_scratch=True)
        setup.check(wait=True)
        is_begun = earlier and earlier.members_digest == setup.experiment.members.digest()
        self._setup = setup if is_begun else setup.with_members_of(study, overwrite=True)
        return self._setup

    def _of_model(self, cases: Columns) -> Columns:
        return {name: column for name, column in cases.items() if name in self._parameters}

    def _members(self, cases: Columns) -> Members:
        count = len(next(iter(cases.values())))
        return Members(self._of_model(cases) | {"replicate": np.zeros(count, int)})


def _with_compared_outputs(experiment: Experiment) -> Study:
    study, outputs = experiment.study, experiment.outputs
    compared = sorted({name for spec in sets_with_errors(study) for name in spec.compare})
    sources = {outputs.source_of(name) for name in compared}
    entries = [
        spec.model_copy(update={"variables": variables})
        for spec in study.outputs or ()
        if (variables := [name for name in spec.variables if name in sources])
    ]
    defaults = [{"variables": [n], "at": None if outputs.clock_of[n] else "end"} for n in compared]
    return study.replace(
        outputs=entries or defaults,
        encoding={name: each for name, each in study.encoding.items() if name in compared},
        checkpoint={"every_wall": study.checkpoint.every_wall},
        validation=[],
        tensorboard=None,
    )
