"""Set-up: deciding all that a run will do to its store, before anything is written."""

import copy
import logging
import secrets
from dataclasses import replace
from typing import Any

import numpy as np

from prefect_ensemble.engine.planning import growth, watching
from prefect_ensemble.engine.planning.comparison import Comparison, run_probe, with_behaviour
from prefect_ensemble.engine.planning.destination import (
    archive_of,
    check_archive,
    check_writable,
    existing_catalog,
    holds_no_results,
    place_of,
)
from prefect_ensemble.engine.planning.inherited_members import with_inherited_members
from prefect_ensemble.engine.planning.labels import Labels, with_labels
from prefect_ensemble.engine.planning.layout import check_precision, design
from prefect_ensemble.engine.planning.probe import (
    Findings,
    Prober,
    Request,
    candidates_among,
    probe_member,
)
from prefect_ensemble.engine.planning.recent_changes import RecentInputs
from prefect_ensemble.engine.planning.redo import Redo, numbered, rewinds_of, terms_of
from prefect_ensemble.engine.planning.revision import Revision, grown_catalog, outdated_members
from prefect_ensemble.engine.planning.sizing import better_blocking
from prefect_ensemble.engine.simulation.compiled.compilation import Compilation
from prefect_ensemble.engine.simulation.kinds import compile_if_asked
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.engine.start_from.origin import origin_of
from prefect_ensemble.errors import OVERWRITE, InputError
from prefect_ensemble.format import Fingerprint
from prefect_ensemble.model.site import Site
from prefect_ensemble.store.catalog import (
    ROOT,
    Catalog,
)
from prefect_ensemble.store.lease import refuse_if_in_use
from prefect_ensemble.store.letter_case import case_clash, refuse_case_clash
from prefect_ensemble.store.losses import has_lost_an_index
from prefect_ensemble.store.opened_notes import note_names
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.rewinding import before_rewinding
from prefect_ensemble.store.status import read_status
from prefect_ensemble.study.dating import filled
from prefect_ensemble.study.experiment import Experiment, prepare
from prefect_ensemble.study.inputs.grids import check_grids
from prefect_ensemble.study.members import Members
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.validation_check import check_validation

logger = logging.getLogger(__name__)


class Setup:
    """A checked study, and the place of its store. Nothing here writes."""

    is_round = False
    """It continues a search, whose next round will add to the same store."""

    def __init__(
        self,
        study: Study,
        place: Place | None = None,
        *,
        overwrite: bool = False,
        accept_change: bool = False,
        is_confirmed: bool = False,
        redo: Redo = None,
    ) -> None:
        """`is_confirmed` says that the model's behaviour has just been checked on this store."""
        study = with_inherited_members(filled(study))
        self.study, self.experiment = study, prepare(study, afresh=overwrite)
        self.observations = check_validation(self.experiment)
        self.place = place or place_of(study)
        self._overwrite, self._accept_change = overwrite, accept_change
        self._redo = terms_of(redo)
        if self._redo and study.assimilate:
            raise InputError(
                "redo: a filter's members depend on each other, so none can start again alone.",
                remedy=("Start them all again with ", OVERWRITE, "."),
            )
        self._origin = origin_of(self.experiment)
        self._doubt = self._origin and self._origin.doubt(self.experiment)
        self._has_checked_origin, self._recent = False, RecentInputs()
        self._prober: Prober = probe_member
        self._findings: Findings | None = None
        self._compilation: list[
            Compilation | None
        ] = []  # a list, which the rounds of a search share
        self._compared: tuple[object, Comparison | None] | None = None
        self._is_confirmed, self._said = is_confirmed, set[str]()

    def __repr__(self) -> str:
        return f"<Setup of {self.study.name}: {len(self.experiment.members):,} members>"

    def with_members_of(self, study: Study, *, overwrite: bool = False) -> "Setup":
        """For the next round of a search, whose model need not be loaded or probed again."""
        other = copy.copy(self)
        other.is_round = True
        other.study, other.experiment = study, self.experiment.with_members_of(study)
        other._overwrite, other._accept_change, other._compared = overwrite, False, None
        other._is_confirmed, other._origin = True, origin_of(other.experiment)
        return other

    def fingerprint(self) -> Fingerprint:
        """What decides a member's results, other than the clock and scalar parameters."""
        return growth.fingerprint(self.experiment, self.experiment.clock.steps, self._origin_part)

    def check(self, *, wait: bool) -> None:
        """Refuse whatever can be refused without running the model."""
        if not wait:
            refuse_if_in_use(self.place)
        with under(self.study.file):
            check_writable(self.place)
            self._compare()
            check_archive(archive_of(self.study, self.place))

    def confirm(self, prober: Prober | None = None) -> Comparison | None:
        """Refuse a store whose model no longer acts as it did. None if the store starts afresh."""
        self._prober = prober or self._prober
        self.check(wait=True)
        comparison = self._compare()
        if comparison and not (comparison.has_run or self._is_confirmed):
            spec = self.spec(comparison.experiment)
            comparison = replace(
                with_behaviour(comparison, self.place, spec, self._prober), has_run=True
            )
            if not self._admits(comparison.changes, comparison.catalog):
                comparison = None
            self._compared = self._compared and (self._compared[0], comparison)
            if comparison and comparison.behaviour:
                self._warn(
                    *watching.warnings_of(
                        self.study, comparison.behaviour, vectorized=comparison.catalog.piece > 0
                    )
                )
        return comparison

    def decide(self, prober: Prober | None = None) -> Revision:
        """Ask again once the store is ours: another run may have been there. Little is repeated."""
        comparison = self.confirm(prober)
        self._check_origin()
        revision = self._revised(comparison) if comparison else self._fresh()
        self._check_arrays(revision.after)
        revision, selected = self._with_restarts(revision, comparison), revision.selected
        revision = revision.unpacked(self.experiment)
        if revision.cached == (len(revision.status) if selected is None else selected.sum()):
            return revision
        if compilation := self._compile(revision.spec):
            revision.spec.record_fields = compilation.fields
        runs = [*revision.after.runs, secrets.token_hex(4)]
        return replace(revision, after=revision.after.but(runs=runs))

    def spec(
        self, experiment: Experiment | None = None, code_may_differ: bool = False
    ) -> SimulationSpec:
        experiment = experiment or self.experiment
        return SimulationSpec(
            experiment.model,
            experiment.loaded.code,
            experiment.clock,
            experiment.fixed,
            experiment.inputs,
            experiment.outputs,
            self.study.seed,
            self.study.noise == "common",
            self._origin,
            code_may_differ,
            site=Site(
                self.study.cluster.threads,
                other_shelves=self._origin.shelves if self._origin else (),
            ),
        )

    @property
    def _origin_part(self) -> Fingerprint:
        return self._origin.fingerprint if self._origin else {}

    def _check_arrays(self, catalog: Catalog) -> None:
        with under(self.study.file):
            check_precision(catalog)
            refuse_case_clash(self.place, catalog.arrays)
        if clash := case_clash(catalog.arrays):
            self._warn(
                f"{clash} differ only in case. They would overwrite each other in a copy of this "
                "store on a file system that ignores case, as those of macOS and Windows do."
            )

    def _compare(self) -> Comparison | None:
        """By all that can be read. None if the store starts afresh."""
        stamp = self.place.get(ROOT), note_names(self.place)
        if self._compared and self._compared[0] == stamp:
            return self._compared[1]
        experiment, before = self.experiment, existing_catalog(self.place, self._overwrite)
        if before is None:
            watching.dependencies(experiment, self.place)
            return None
        clock = experiment.clock
        if clock.steps < before.clock.steps and clock.agrees_with(before.clock):
            # A store has one clock, so members that are added to it run to its end.
            experiment = self._until(before)
        variables = experiment.model.variables
        experiment = experiment.with_growing(
            name for name in before.outputs if name in variables and variables[name].kind == "index"
        )
        changes = growth.find_changes(experiment, before, self._origin_part)
        recorded = watching.recorded(experiment, self.place, before)
        watched, others = watching.compare(experiment, self.place, recorded)
        changes += map(growth.Change, others)
        changes, step = self._recent.sort_out(experiment, before, changes)
        if not self._admits(changes, before):
            return None
        merged = growth.merge_members(experiment, self.place, before)
        behaviour = before.behaviour
        if behaviour and step is not None and step < behaviour.steps:
            behaviour = None  # it is of steps whose inputs may have changed
        comparison = Comparison(
            before, experiment, changes, *merged, watched, behaviour, rewinds_to=step
        )
        self._compared = stamp, comparison
        return comparison

    def _admits(self, changes: list[growth.Change], catalog: Catalog) -> bool:
        """Whether the store goes on, or else starts afresh. Raises if it can do neither."""
        if changes and holds_no_results(self.place, catalog):
            return False
        if changes and not (self._accept_change and all(c.can_be_harmless for c in changes)):
            raise growth.refuse(changes, self.place)
        return True

    def _warn(self, *doubts: str) -> None:
        for doubt in doubts:
            if doubt not in self._said:
                self._said.add(doubt)
                logger.warning("%s", doubt)

    def _revised(self, comparison: Comparison) -> Revision:
        before, experiment, members = comparison.catalog, comparison.experiment, comparison.members
        after = grown_catalog(before, experiment, len(members)).but(**_watch_of(comparison))
        if comparison.changes:
            record = growth.acceptance(comparison.changes, before)
            after = after.but(accepted_changes=[*after.accepted_changes, record])
        spec = self.spec(experiment, code_may_differ=bool(after.accepted_changes))
        if comparison.seconds_per_member:
            cost = self._compile(spec) or comparison
            after = after.but(seconds_per_member=cost.seconds_per_member)
        has_grown = (after.members, after.clock.steps) != (before.members, before.clock.steps)
        indexes = {}
        if has_lost_an_index(self.place, before):
            indexes = run_probe(experiment, spec, self._prober, members, len(members)).first.indexes
        after, labels = self._labelled(experiment, after, members, indexes)
        status = np.pad(read_status(self.place, before), (0, after.members - before.members))
        blocking = better_blocking(experiment, after) if has_grown else None
        outdated = outdated_members(self.place, before, after, status)
        return Revision(
            before, after, labels, spec, members, comparison.selected, status, outdated, blocking
        )

    def _check_origin(self) -> None:
        """Members would find the same, but one by one."""
        if self._origin is None or self._has_checked_origin:
            return
        for member in self._origin.telling_members(self.experiment):
            with under(self.study.file), under("start_from"):
                self._prober(self.spec(), self.experiment.members.take([member]), Request(0, 0))
        if self._doubt:
            self._warn(self._doubt)
        self._has_checked_origin = True

    def _with_restarts(self, revision: Revision, comparison: Comparison | None) -> Revision:
        if comparison is None:
            numbered(self._redo, len(revision.status))
            return revision
        if rewinds := rewinds_of(self.place, comparison, revision.status, self._redo):
            return replace(revision, after=before_rewinding(revision.after), rewinds=rewinds)
        return revision

    def _fresh(self) -> Revision:
        experiment, members, spec = self.experiment, self.experiment.members, self.spec()
        findings = self._findings or run_probe(
            experiment, spec, self._prober, members, len(members)
        )
        if growing := findings.first.growing_indexes:
            self.experiment, self._findings = experiment.with_growing(growing), None
            return self._fresh()
        self._findings = findings
        if indexes := findings.first.indexes:
            self.observations = check_validation(experiment, indexes)
        watched = watching.dependencies(experiment, self.place, findings.observed)
        with under(self.study.file):
            check_grids(experiment.model, experiment.inputs, indexes)
            first = findings.first
            if cost := self._compile(spec):
                first = replace(
                    first,
                    seconds_per_member=cost.seconds_per_member,
                    piece=cost.piece,
                    state_bytes=cost.state_bytes,
                )
            catalog = design(experiment, first)
        catalog = catalog.but(watched=watched, behaviour=findings.behaviour)
        catalog, labels = self._labelled(experiment, catalog, members, indexes)
        self._warn(
            *watching.warnings_of(self.study, findings.behaviour, vectorized=catalog.piece > 0)
        )
        status = np.zeros(len(members), np.int8)
        return Revision(None, catalog, labels, spec, members, None, status, status > 0)

    def _until(self, catalog: Catalog) -> Experiment:
        try:
            return prepare(self.study.replace(clock=catalog.clock_spec), self.experiment.loaded)
        except InputError as error:
            raise InputError(
                f"{error}\nThe clock of {self.place.location} runs to "
                f"{catalog.clock.describe(catalog.clock.steps)}, so the inputs must reach that far."
            ) from None

    def _compile(self, spec: SimulationSpec) -> Compilation | None:
        if not self._compilation:
            members, here = self.experiment.members, self._prober is probe_member
            rows = candidates_among(members)
            self._compilation.append(
                compile_if_asked(spec, members, rows, self.study.timeout, here)
            )
        return self._compilation[0]

    def _labelled(
        self, experiment: Experiment, catalog: Catalog, members: Members, indexes: dict[str, Any]
    ) -> tuple[Catalog, Labels]:
        catalog, labels = with_labels(catalog, experiment, members, indexes)
        return catalog.but(
            scalars=growth.recorded_scalars(
                experiment, {*catalog.columns} - {"replicate"}, catalog.id
            ),
            fingerprint=growth.fingerprint(experiment, experiment.clock.steps, self._origin_part),
            states=experiment.states,
            recent_inputs=self._recent.record(experiment),
            provenance=catalog.provenance | ({"warning": self._doubt} if self._doubt else {}),
            archive=archive_of(self.study, self.place) or catalog.archive,
        ), labels


def _watch_of(comparison: Comparison) -> dict[str, Any]:
    return {"watched": comparison.watched, "behaviour": comparison.behaviour}
