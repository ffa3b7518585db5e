"""The owner's side of a run: it holds the lease, and alone writes the store's metadata."""

import contextlib
import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from prefect_ensemble.engine.assimilation.assessment import record_assessment
from prefect_ensemble.engine.audit.audit import Audit, AuditError
from prefect_ensemble.engine.audit.replicates import are_alike
from prefect_ensemble.engine.backlog import Backlog
from prefect_ensemble.engine.nonfinite import NonfiniteTally
from prefect_ensemble.engine.planning.decision import decide
from prefect_ensemble.engine.planning.provenance import with_provenance
from prefect_ensemble.engine.planning.revise import apply
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.planning.watching import record_replays, record_run, scope_of
from prefect_ensemble.engine.running.messages import (
    GO_ON,
    PLAN,
    Batch,
    BatchResult,
    Plan,
    plan_digest,
)
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.engine.summary import Summary, summarize
from prefect_ensemble.engine.tidying import tidy
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.store.archive import archive_checkpoints
from prefect_ensemble.store.catalog import ROOT, disown
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.reader import read_member_progress
from prefect_ensemble.store.shelf import StoreShelf
from prefect_ensemble.store.status import NO_RESULT, PENDING, is_whole, make_failed, read_status
from prefect_ensemble.store.volumes.access import withholding_secrets
from prefect_ensemble.store.volumes.volume import StorageError
from prefect_ensemble.study.assimilation import Assimilation, open_assimilation
from prefect_ensemble.study.section import under

logger = logging.getLogger(__name__)


class Run:
    """A store that is ready for its batches, and ours until the run is closed."""

    _is_lost = False

    def __init__(
        self, setup: Setup, *, wait: bool = False, keeps_state: bool = True, here: bool = False
    ) -> None:
        """`here` says that the members will run in this process."""
        study = self.study = setup.study
        self.experiment, self._started = setup.experiment, time.monotonic()
        try:
            self._lease = Lease(setup.place, wait=wait)
        except StorageError as error:
            with under(study.file), under("store"):
                raise InputError(f"{setup.place.location} cannot be written. {error}") from None
        self.writer, self._packs = self._lease.writer, keeps_state and not setup.is_round
        try:
            revision = self._revision = decide(setup, here=here)
            self.experiment = self.experiment if revision.before else revision.experiment
            self.former = revision.before
            """The catalog that the run found, or None if it made the store."""
            after = with_provenance(revision, self.experiment, setup.place)
            self.catalog = apply(self.writer, replace(revision, after=after))
            origin = study.start_from.store if study.start_from else None
            self.place = setup.place.reaching(self.catalog.archive, origin)
            self.place.volume.put(self._own(GO_ON), b"", self.writer.grant)
            for member, head_start in revision.head_starts.items():
                head_start.leave(self.writer, member)
            if revision.before is None:
                setup.trials.hand_over(StoreShelf.of(self.writer, self.catalog.id))
            setup.trials.clear()
            status = read_status(self.place, self.catalog)
            assimilation = self._assimilation(revision.spec) if study.assimilate else None
        except BaseException:
            self.close()
            raise
        self.members = revision.members
        rules = study.retries, study.timeout, self.experiment.checkpoint
        scope = scope_of(self.experiment, setup.place)
        self.plan = Plan(
            revision.spec, self.catalog, revision.selected, *rules, keeps_state, assimilation, scope
        )
        self.plan = replace(self.plan, head_starts=frozenset(revision.head_starts))
        # Running a failed study again, unchanged, is the user insisting.
        owner, is_proven = (
            Writer(self.place, self.writer.grant),
            bool(revision.status.any() or assimilation),
        )
        self.backlog = Backlog(study, owner, self.plan, status, is_proven=is_proven)
        self.cached = int(is_whole(status)[self.plan.selection].sum())
        self.to_run = self.backlog.total
        pending = (status == PENDING) & self.plan.selection
        self._setup, self._here, self._unaudited = setup, here, pending
        self._reached = np.full(len(status), NO_RESULT)
        """How far each member's results reached before, and so have been audited."""
        if revision.before and self.to_run and not setup.is_confirmed:
            self._reached = read_member_progress(self.place, self.catalog, status=status).last_step
        self._nonfinite = NonfiniteTally(revision, self.catalog, pending)
        for members, step in revision.rewinds:
            count, when = members.sum(), self.catalog.clock.describe(step)
            goal = (
                f"go back to {when} or before, as an input has changed" if step else "start again"
            )
            logger.info("%d of the stored members %s.", count, goal)
        can_resume = revision.spec.checkpointable or not self.catalog.clock.steps
        if keeps_state and self.to_run and not can_resume:
            logger.info("This model takes no checkpoints: an interrupted member starts again.")

    def __repr__(self) -> str:
        return f"<Run of {self.study.name}>"

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if isinstance(exception[1], EnsembleError):
                self._require_store()
        finally:
            self.close()

    def close(self) -> None:
        """Give the store up. Any batch that is still running can no longer write."""
        self._lease.release()
        self.experiment.loaded.refresh_fingerprint()

    def share_plan(self) -> None:
        """Leave the plan where workers in other processes will find it."""
        if self.to_run and not self.backlog.plan_digest:
            with withholding_secrets():
                packed = self.plan.spec.code.pack(self.plan)
            self.place.volume.put(self._own(PLAN), packed, self.writer.grant)
            self.backlog.plan_digest = plan_digest(packed)

    @property
    def is_distributed_filter(self) -> bool:
        """Its members meet for a filter's updates, and are too many for one batch."""
        return self.plan.assimilation is not None and len(self.catalog.blocks) > 1

    def backlog_for(self, steps: range, *, until: int | None, is_checked: bool) -> Backlog:
        """For one leg, which ends at an analysis step or else at the end of the clock."""
        owner, status = Writer(self.place, self.writer.grant), read_status(self.place, self.catalog)
        share = (len(steps) + 1) / (self.catalog.clock.steps + 1)
        leg = Backlog(self.study, owner, self.plan, status, is_proven=True, share=share)
        leg.plan_digest, leg.until, leg.is_checked = self.backlog.plan_digest, until, is_checked
        return leg

    def batches(self, workers: int = 1) -> Iterator[Batch]:
        """All the work that is left, in batches that suit this many workers."""
        if self.is_distributed_filter:
            raise InputError("These members wait for each other at each update. Use run_batches.")
        self.backlog.trust_model()
        while batch := self.backlog.next_batch(workers):
            yield batch

    def write_results(self, results: Iterable[BatchResult]) -> None:
        """Make room for outputs that grew, and only then mark their members as whole."""
        self._require_store()
        for result in results:
            widened = self.catalog.widened_for(result.irregular)
            if widened.arrays != self.catalog.arrays:
                widened.publish(self.writer)
                self.catalog = widened
            for name in ("end_time", "status") if result.held_statuses else ():
                for block, record in result.held_statuses.items():
                    record.put(name, self.writer, self.catalog, block)
                self.writer.sync()
            self._nonfinite.vouch(result.finite)
            self._setup.memo.starts.count += result.starts

    def request_stop(self) -> None:
        """Ask every batch to take a checkpoint and return."""
        self.place.volume.delete(self._own(GO_ON), self.writer.grant)

    def audit(self) -> None:
        """Check the members that this run has finished, and withdraw them all if one differs."""
        self._require_store()
        if not self._unaudited.any():
            return
        self.catalog = record_run(self.writer, self.experiment, self.catalog)
        setup, revision, status = self._setup, self._revision, read_status(self.place, self.catalog)
        new, self._unaudited = self._unaudited & is_whole(status), np.zeros(len(status), bool)
        if setup.is_confirmed:
            return
        arguments = self.place, self.catalog, self.members
        audit = Audit(
            revision.experiment, revision.spec, *arguments, self._here, setup.trials.width
        )
        seconds = self.study.watch.repeat_within - setup.memo.audit_seconds
        with setup.memo.starts.counting():
            began, mismatch = time.time_ns(), audit.run(status, new, max(seconds, 0))
        self.catalog = record_replays(self.writer, self.catalog, began)
        if mismatch:
            error = AuditError(f"The results cannot be reproduced: {mismatch}")
            self.catalog = self.catalog.but(unreproduced=mismatch.member)
            self.catalog.publish(self.writer)
            make_failed(self.writer, self.catalog, new, f"AuditError: {error}", self._reached)
            raise error
        if self.study.replicates > 1 and are_alike(*arguments, new):
            logger.warning(
                "The replicates all come out alike, so they show no noise. If the model should be "
                "random, let it draw from ctx.rng, or from a function's argument rng."
            )

    def archive(self) -> tuple[int, int]:
        self.audit()
        rule = self.study.checkpoint
        self.catalog = tidy(self.writer, self.experiment, self._nonfinite, packs=self._packs)
        return archive_checkpoints(self.writer, self.catalog, rule.keep_last, rule.keep_every)

    def summary(self) -> Summary:
        self.audit()
        catalog = self._nonfinite.record(self.writer)
        if self.plan.assimilation and (read_status(self.place, catalog) != PENDING).all():
            catalog = record_assessment(
                self.writer, catalog, self.plan.assimilation, self.to_run > 0
            )
        seconds, selection = time.monotonic() - self._started, self.plan.selection
        summary = summarize(
            self.place,
            catalog,
            self.members,
            selection,
            self.cached,
            seconds,
            self.plan.assimilation,
        )
        if (adapter := self.experiment.loaded.adapter) and adapter.is_program:
            summary = replace(summary, starts=self._setup.memo.starts.count)
        if summary.nonfinite:
            logger.warning("%s", summary.describe_nonfinite())
        return summary

    def _require_store(self) -> None:
        if self.place.get(ROOT) is None:
            # Workers may have made its folder anew, which the next run must know to be ours.
            with contextlib.suppress(EnsembleError):
                disown(self.writer)
            self._is_lost = True
        if self._is_lost:
            raise EnsembleError(
                f"{self.place.location} was deleted during the run, and its results are lost. "
                "Run the study again."
            ) from None

    def _assimilation(self, spec: SimulationSpec) -> Assimilation:
        """With the observations matched to the places that the model turned out to have."""
        catalog = self.catalog
        labels = {
            dim: catalog.arrays[dim].read(self.place) if dim in catalog.arrays else np.arange(size)
            for dim, size in catalog.usual_sizes.items()
        }
        with under(self.study.file), under("assimilate"):
            return open_assimilation(
                self.study, spec.model, spec.clock, spec.outputs, self.experiment.selectors, labels
            )

    def _own(self, name: str) -> str:
        return f"{self.writer.grant}/{name}"
