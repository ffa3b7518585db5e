"""Running the members that a search asks for. This is the searches' only use of the engine."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.designs import with_cases, with_replicates
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.search.journal import Evaluation
from prefect_ensemble.analysis.search.measures import Measures
from prefect_ensemble.changes.record import Watched
from prefect_ensemble.engine.planning import watching
from prefect_ensemble.engine.planning.comparison import check_store
from prefect_ensemble.engine.planning.growth import Change, refuse
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.summary import MembersFailedError, Summary
from prefect_ensemble.errors import InputError
from prefect_ensemble.format import Kind, stored
from prefect_ensemble.store.catalog import ROOT, disown, find_catalog, read_catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.status import PENDING, is_whole, read_status
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.identity import earlier_copies, find, keys_of
from prefect_ensemble.study.members import Columns, Members
from prefect_ensemble.study.objectives import LIKELIHOOD
from prefect_ensemble.study.observations.matched import Floats, Positions
from prefect_ensemble.study.paths import Paths
from prefect_ensemble.study.study import Study

# Among the cases of a noisy posterior's final members. No parameter can have these names.
PATH, PATH_LIKELIHOOD = "the path", "the path's log likelihood"


@dataclass
class Evaluator:
    """Runs cases of a study in one store, and measures them."""

    study: Study
    place: Place
    scales: Collection[str] = ()
    """The names among the cases that are no parameters of the model, but of an error."""
    grows: bool = True
    """Whether the store keeps every round, or only the latest."""
    is_scratch: bool = False
    """The store is the search's own business, so it keeps no states."""
    keeps_repeats: bool = False
    """A case that repeats another is a member of its own, as in a posterior's store."""
    overwrite: bool = False
    accept_change: bool = False
    is_confirmed: bool = False
    """Whether the model has just been found to act as it did when the store was filled."""
    likelihood: Callable[[Columns], Floats] | None = None
    """Gives the cases' log likelihoods, where those of their members would not do."""
    fitted: Columns | None = None
    """The cases whose fitted paths the store's members follow."""

    def __post_init__(self) -> None:
        self._has_run = False
        self._summary: Summary | None = None

    def prepare(self, cases: Columns) -> Experiment:
        """Check the study with some cases. Nothing runs, and nothing is written."""
        self.setup = Setup(
            self._study_of(cases),
            self.place,
            overwrite=self.overwrite,
            accept_change=self.accept_change,
            is_confirmed=self.is_confirmed,
        )
        experiment = replace(
            self.setup.experiment, is_scratch=self._is_passing, paths=self._paths()
        )
        self.setup = self.setup.but(experiment=experiment)
        return self.setup.experiment

    def check_store(self) -> None:
        """Refuse a store that is in use, or whose study has visibly changed."""
        check_store(self.setup, wait=False)

    def confirm(self, runner: AnalysisRunner) -> bool:
        """Refuse a store whose model acts differently. False if a revised input sends it back."""
        is_current = runner.confirm(self.setup)
        # With no member to replay, the first round's new ones must be audited instead.
        if self.store_id() and not self.accept_change:
            status = read_status(self.place, read_catalog(self.place))
            self.is_confirmed = bool(is_whole(status).any())
        return is_current

    def store_id(self) -> str:
        catalog = None if self.overwrite and not self._has_run else find_catalog(self.place)
        return catalog.id if catalog else ""

    def model_fingerprint(self) -> object:
        parts = self.setup.fingerprint()
        return sorted(stored({k: v for k, v in parts.items() if k.kind is not Kind.PATHS}).items())

    def watched(self) -> Watched | None:
        """Give the record of what the store's members have read."""
        return read_catalog(self.place).watched

    def compare(self, before: Watched) -> tuple[Watched, list[str]]:
        """Give a record of what the model read as it would be now, and what has changed."""
        return watching.compare(self.setup.experiment, self.place, before)

    def refusal(self, harmless: Sequence[str], harmful: Sequence[str] = ()) -> InputError:
        """Word a refusal for changes, of which `--accept-change` can accept the `harmless`."""
        changes = [Change(what, can_be_harmless=what in harmless) for what in (*harmless, *harmful)]
        return refuse(changes, self.place)

    def evaluate(self, cases: Columns, measures: Measures, runner: AnalysisRunner) -> Evaluation:
        """Run whichever of these cases the store lacks, and measure them all."""
        members = self.run(cases, runner, retry_failed=not self._has_run)
        failures = self._summary.failures[:1] if self._summary else ()
        lines = (f"{each.parameters}: {each.error.splitlines()[0]}" for each in failures)
        return replace(self.measure(cases, members, measures, runner), failure="".join(lines))

    def measure(
        self, cases: Columns, members: Positions, measures: Measures, runner: AnalysisRunner
    ) -> Evaluation:
        measured = measures.average(measures.read(self.place, members, cases, runner))
        if self.likelihood:
            measured[:, measures.wanted.index(LIKELIHOOD)] = self.likelihood(cases)
        values, catalog = None, read_catalog(self.place)
        if measures.keeps_values:
            values = measures.values(self.place, members[:, 0], runner)
            values[np.isnan(measured).any(axis=1)] = np.nan
        seconds = catalog.seconds_per_member * members.shape[1]
        return Evaluation(measured, members, values, catalog.id, seconds)

    def run(self, cases: Columns, runner: AnalysisRunner, *, retry_failed: bool) -> Positions:
        """Bring these cases into the store. Returns their members, by case and replicate."""
        if PATH in cases:
            self.fitted = cases
        if self._has_run:
            self.setup = self.setup.with_members_of(self._study_of(cases))
        else:
            self.prepare(cases)
        own, earlier = self.setup.experiment.members, find_catalog(self.place)
        insists = retry_failed or (not self._has_run and (self.overwrite or self.accept_change))
        if not self.grows and earlier and earlier.members_digest != own.digest():
            self.setup = self.setup.with_members_of(self.setup.study, overwrite=True)
            insists = True
        wanted, self._summary = own if self.keeps_repeats else self._members_of(cases), None
        if insists or ((members := self._find(wanted)) < 0).any():
            self._run(runner)
            members = self._find(wanted)
        return members.reshape(-1, self.study.replicates)

    def raise_if_all_failed(self) -> None:
        """Raise the members' own error, if that is all that came of the latest round."""
        if self._summary and self._summary.failed == self._summary.members:
            raise MembersFailedError(self._summary)

    def stored_cases(self, names: Collection[str]) -> tuple[Columns, Positions] | None:
        """Find the store's finished members that differ from the study's in these names alone."""
        if not self.store_id():
            return None
        catalog = read_catalog(self.place)
        columns = read_members(self.place, catalog).columns
        if not {*names} <= columns.keys():
            return None
        cases = {name: columns[name] for name in names}
        members = self._find(self._members_of(cases)).reshape(-1, self.study.replicates)
        rows = np.unique(members[:, 0], return_index=True)[1]
        rows = rows[(members[rows] >= 0).all(axis=1)]
        is_of_use = is_whole(read_status(self.place, catalog)[members[rows]]).any()
        return ({k: v[rows] for k, v in cases.items()}, members[rows]) if is_of_use else None

    def count_runs(self, cases: Columns, among: NDArray[np.bool_] | None = None) -> int:
        """Count the members that some cases, or a selection of them, come to."""
        copies = self.earlier_copies(cases)[slice(None) if among is None else among]
        return (
            int(len(copies) if self.keeps_repeats else (copies == 0).sum()) * self.study.replicates
        )

    def earlier_copies(self, cases: Columns) -> Positions:
        """Count how often the member of each case has come before."""
        return earlier_copies(keys_of(self._of_model(cases), len(next(iter(cases.values())))))

    def scratch(
        self, place: Place, variables: Collection[str], replicates: int, *, grows: bool
    ) -> "Evaluator":
        """Make an evaluator for the same study, whose store has only these outputs."""
        study = _with_outputs(self.study, self.setup.experiment, sorted(variables))
        study = study.replace(replicates=replicates, noise="independent")
        accepts = grows and self.accept_change
        return Evaluator(study, place, self.scales, grows, is_scratch=True, accept_change=accepts)

    def remove(self, writer: Writer) -> None:
        """Delete a scratch store, which lies in the writer's folder.

        It is emptied first and its root goes last, so that a kill leaves a store of ours.
        """
        if self.place.volume.is_vacant(self.place.name):
            return
        with Lease(self.place, wait=True) as own:
            disown(own)
        name = self.place.name.rpartition("/")[2]
        keys = [key for key in writer.place.volume.sizes(writer.place.name) if key.startswith(name)]
        for key in sorted(keys, key=lambda key: key == f"{name}/{ROOT}"):
            writer.delete(key)

    @property
    def _is_passing(self) -> bool:
        return self.is_scratch and not self.grows

    def _run(self, runner: AnalysisRunner) -> None:
        summary = runner.run(self.setup, keeps_state=not self.is_scratch)
        if summary.pending:  # its first members all failed, which wide ranges can bring about
            again = self.setup.with_members_of(self.setup.study)
            summary = runner.run(again, keeps_state=not self.is_scratch)
        if summary.pending:
            raise MembersFailedError(summary)
        self._has_run, self._summary = True, summary

    def _find(self, members: Members) -> Positions:
        """Find members in the store, with -1 for each that has neither finished nor failed."""
        experiment, catalog = self.setup.experiment, find_catalog(self.place)
        if catalog is None or catalog.clock.steps < experiment.clock.steps:
            return np.full(len(members), -1)
        fixed = {name: value for name, value in experiment.fixed.items() if name in catalog.columns}
        found = find(members.with_constants(fixed).keys(), read_members(self.place, catalog).keys())
        return np.where(read_status(self.place, catalog)[found] == PENDING, -1, found)

    def _of_model(self, cases: Columns) -> Columns:
        others = {*self.scales, PATH, PATH_LIKELIHOOD}
        return {name: column for name, column in cases.items() if name not in others}

    def _paths(self) -> Paths | None:
        if self.fitted is None or PATH not in self.fitted:
            return None
        starts, seeds = np.moveaxis(self.fitted[PATH], -1, 0)
        return Paths(self._of_model(self.fitted), starts[0].tolist(), np.ascontiguousarray(seeds))

    def _members_of(self, cases: Columns) -> Members:
        return with_replicates(self._of_model(cases), self.study.replicates)

    def _study_of(self, cases: Columns) -> Study:
        study = with_cases(self.study, self._of_model(cases), keeps_repeats=self.keeps_repeats)
        return study.replace(tensorboard=None)


def _with_outputs(study: Study, experiment: Experiment, names: Sequence[str]) -> Study:
    outputs = experiment.outputs
    sources = {outputs.source_of(name) for name in names}
    entries = [
        spec.model_copy(update={"variables": variables})
        for spec in study.outputs or ()
        if (variables := [name for name in spec.variables if name in sources])
    ]
    defaults = [{"variables": [n], "at": None if outputs.clock_of[n] else "end"} for n in names]
    return study.replace(
        outputs=entries or defaults,
        encoding={name: each for name, each in study.encoding.items() if name in names},
        checkpoint={"every_wall": study.checkpoint.every_wall},
        validation=[],
    )
