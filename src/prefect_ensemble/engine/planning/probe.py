"""Trying members' first steps, for the shapes, types and cost that a store is laid out by.

A member may cost an hour. So a trial that turns out to be slow is joined by as many others as there
are workers, and what they compute is kept as those members' head starts.
"""

import contextlib
import json
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import wait
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from prefect_ensemble.changes.record import Observed
from prefect_ensemble.engine.planning.attempts import STEPS, Attempt, AttemptInChild, Outcome
from prefect_ensemble.engine.planning.first_steps import FirstSteps
from prefect_ensemble.engine.running.block import RETRY_PAUSES
from prefect_ensemble.engine.running.head_start import HeadStart
from prefect_ensemble.engine.simulation.kinds import kind_of
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.format import stored
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.io.cache_folder import user_cache
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.failures import Failure
from prefect_ensemble.model.site import ScratchShelf, Shelf, Site
from prefect_ensemble.processes.child import preload
from prefect_ensemble.processes.scratch import process_folder
from prefect_ensemble.processes.signals import is_shutting_down
from prefect_ensemble.study.cluster import Cluster
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.members import Members

CANDIDATES = 16
SLOW_SECONDS = 0.5

_ALIKE_IF_GENERAL = 2
_GRACE_SECONDS = 30.0
_PROGRAM_MODULES = (
    "prefect_ensemble.model.adapters.program.declaration",
    "jinja2",
    "charset_normalizer",
)
"""Each trial and each worker of a program would take a fifth of a second to import these."""
_planning = ContextVar("planning", default=False)


class ModelError(EnsembleError):
    """The model fails for every member that was tried."""

    tried, member, reason = 1, "", ""


class TooCostlyError(EnsembleError):
    """A plan would have had to run what may take as long as a member."""


@contextlib.contextmanager
def nothing_costly() -> Iterator[None]:
    """Make every set-up in this block raise TooCostlyError in place of a costly trial."""
    token = _planning.set(True)
    try:
        yield
    finally:
        _planning.reset(token)


@dataclass
class Trials:
    """How one set-up tries members, and what those have left for its run."""

    here: bool = False
    """Whether the members will run in this process, as far as that is known from the start."""
    width: int = 1
    """How many may run side by side on this machine."""
    is_for_plan: bool = field(default_factory=_planning.get)
    """No run follows, so nothing costly may be started."""
    store: str = ""
    store_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """The id that a new store takes, if its members have head starts."""
    head_starts: dict[int, HeadStart] = field(default_factory=dict)
    observed: list[Observed] = field(default_factory=list)
    _subject: object = None
    _shelf: ScratchShelf | None = None

    @classmethod
    def on(cls, cluster: Cluster) -> "Trials":
        """Try members on as many cores of this machine as the study may use."""
        return cls(width=1 if cluster.address or cluster.queue_system else cluster.local_workers)

    def kept_for(self, members: Members, here: bool) -> dict[int, HeadStart]:
        """Give the head starts, unless they are of other members or another kind of process."""
        is_valid = self.head_starts and self._subject in (
            (members.digest(), here),
            members.digest(),
        )
        return self.head_starts if is_valid else {}

    def clear(self) -> None:
        """Drop what the trials have left, once a store has it or is to start again."""
        self.head_starts = {}
        if self._shelf or Path(self.store).is_absolute() or "://" in self.store:
            shutil.rmtree(self._folder(), ignore_errors=True)
        self._shelf = None

    def hand_over(self, shelf: Shelf) -> None:
        """Give a new store the restart files and failures of the programs that were tried."""
        for key, data in self._shelf.items() if self._shelf else ():
            shelf.put(key, data)

    def _folder(self) -> Path:
        """Where programs leave their files until there is a store, so as to outlive a kill."""
        if Path(self.store).is_absolute():
            return Path(f"{self.store}.trials")
        if "://" in self.store:
            return user_cache() / "trials" / digest(self.store)
        return process_folder() / self.store_id

    def probe(
        self, experiment: Experiment, spec: SimulationSpec, members: Members, *, here: bool
    ) -> FirstSteps:
        """Take the first steps of the first candidate that does not fail."""
        study, kept = experiment.study, self.kept_for(members, here)
        if self.is_for_plan and _is_program(experiment):
            raise TooCostlyError("The model is a program, which a plan does not start.")
        # A program is another process wherever it is started from.
        self._subject = members.digest() if _is_program(experiment) else (members.digest(), here)
        self.head_starts, errors = kept, dict[int, Failure]()
        candidates = list(dict.fromkeys([*kept, *candidates_among(members)]))[:CANDIDATES]
        backoff, retries = Backoff(*RETRY_PAUSES), study.retries
        while not _are_hopeless(errors):
            untried = [member for member in candidates if member not in errors]
            if not untried and (retries := retries - 1) < 0:
                break
            if not untried:
                backoff.wait()
            outcomes = self._wave(experiment, spec, members, untried or candidates[:1], here)
            if here:
                experiment.loaded.refresh_fingerprint()
            found = {m: each for m, each in outcomes.items() if isinstance(each, FirstSteps)}
            self.head_starts |= {m: each.head_start for m, each in found.items() if each.head_start}
            self.observed += [each.observed for each in found.values()]
            if found:
                return next(iter(found.values()))
            errors = {m: each for m, each in outcomes.items() if isinstance(each, Failure)} | errors
        tried = f"each of the {len(errors)} members tried" if len(errors) > 1 else "its member"
        error = ModelError(
            f"The model failed for {tried}, so the run stopped before it began. "
            f"With {members.describe(min(errors))}:\n{errors[min(errors)]}"
        )
        error.tried, error.reason = len(errors), errors[min(errors)]
        error.member = members.describe(min(errors))
        raise error

    def _wave(
        self,
        experiment: Experiment,
        spec: SimulationSpec,
        members: Members,
        untried: list[int],
        here: bool,
    ) -> dict[int, Outcome]:
        """Try one member and, if that is slow, others beside it."""
        study, first = experiment.study, untried[0]
        patience = 0 if _is_program(experiment) else min(SLOW_SECONDS, study.watch.repeat_within)
        can_keep = _can_keep(experiment, spec) and not self.is_for_plan

        def attempt(member: int, keeps_from: float, total: int = 1) -> Attempt:
            return Attempt(
                spec,
                members.take([member]),
                # A program does not warm up, and a kill before its store exists loses the trial.
                steps=1 if _is_program(experiment) else STEPS,
                total=total,
                site=self._site(experiment, spec, member),
                keeps_from=keeps_from if can_keep else None,
                head_start=self.head_starts.get(member),
            )

        # The members of a model whose outputs are yet to be found are measured once they are.
        leading = attempt(first, patience, 1 if experiment.loaded.undiscovered else len(members))
        if here:
            return {first: leading.run()}
        if _is_program(experiment):
            preload(*_PROGRAM_MODULES)
        running = {first: AttemptInChild(leading, study.timeout)}
        with contextlib.ExitStack() as stack:
            grace = _GRACE_SECONDS * _is_program(experiment) + experiment.seconds_to_save
            stack.callback(_end, running, grace)
            running[first].has_begun.wait()
            limit = study.watch.repeat_within if self.is_for_plan else patience
            is_slow = bool(wait([running[first].outcome], max(limit, patience)).not_done)
            if is_slow and self.is_for_plan:
                raise TooCostlyError(f"A member's first steps take longer than {limit:g} s.")
            if is_slow and can_keep and not self.head_starts:
                others = dict.fromkeys([*untried, *range(min(len(members), self.width))])
                for member in list(others)[1 : self.width]:
                    running[member] = AttemptInChild(attempt(member, 0), study.timeout)
            return {member: each.outcome.result() for member, each in running.items()}

    def _site(self, experiment: Experiment, spec: SimulationSpec, member: int) -> Site:
        """Let a program run as the member that it will be. Its restart files outlive a kill."""
        if not _is_program(experiment):
            return spec.site
        model = digest(json.dumps(stored(experiment.loaded.fingerprint), sort_keys=True))
        self._shelf = ScratchShelf(self._folder() / model[:16])
        return replace(
            spec.site,
            shelf=self._shelf,
            store=self.store,
            store_id=self.store_id,
            run=self.store_id,
            first_member=member if self.store else None,
            must_stop=is_shutting_down,
        )


def candidates_among(members: Members) -> list[int]:
    """Choose members from all over the table, since its corners are where models tend to fail.

    First comes one with no parameter at zero, as a factor of zero would hide any change.
    """
    varied = [c for name, c in members.columns.items() if name != "replicate" and c.ndim == 1]
    is_telling = np.ones(len(members), bool)
    for column in (each for each in varied if each.dtype.kind in "biuf"):
        is_telling &= column != 0
    spread = [0.5, 0, 1, *((np.arange(1, CANDIDATES - 2) * 0.618) % 1)]
    rows = [int(is_telling.argmax()), *(round(share * (len(members) - 1)) for share in spread)]
    return list(dict.fromkeys(rows))[:CANDIDATES]


def _can_keep(experiment: Experiment, spec: SimulationSpec) -> bool:
    """Tell whether a run could take up what a trial member has computed."""
    adapter = experiment.loaded.adapter
    steps_alone = spec.checkpointable and not kind_of(spec.model).runs.has_member_axis
    steps_alone &= not (spec.snapshot_within_step or experiment.study.assimilate)
    # Its state may name what the trial has released, or need a new instance each time it is loaded.
    has_own_ways = spec.model._overrides("save_state", "load_state", "finalize")
    steps_alone &= _is_program(experiment) or not has_own_ways
    return bool(adapter and adapter.runs_once) or steps_alone


def _is_program(experiment: Experiment) -> bool:
    return bool(experiment.loaded.adapter and experiment.loaded.adapter.is_program)


def _are_hopeless(errors: dict[int, Failure]) -> bool:
    general = Counter(each.kind for each in errors.values() if each.is_general)
    return max(general.values(), default=0) >= _ALIKE_IF_GENERAL


def _end(running: dict[int, AttemptInChild], grace: float) -> None:
    """End the trials that an error or an interrupt has left. A program may save itself first."""
    left = [each for each in running.values() if not each.outcome.done()]
    try:
        for each in left:
            each.child.warn()
        wait([each.outcome for each in left], grace)
    finally:
        for each in left:
            each.child.kill()
