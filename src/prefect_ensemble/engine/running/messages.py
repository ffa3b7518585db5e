"""What passes between the owner of a store and its workers."""

import hashlib
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.changes.scope import Scope
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.model.code import unpack
from prefect_ensemble.model.failures import Failure
from prefect_ensemble.store.arrays import Index
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import CheckpointFile
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.status import BlockStatus
from prefect_ensemble.store.volumes.volume import OwnershipLostError, parent_of
from prefect_ensemble.study.assimilation import Assimilation
from prefect_ensemble.study.options import Checkpointing

PLAN = "plan"
GO_ON = "go-on"
"""Below the owner's grant. Its absence, by a request to stop or a takeover, stops every batch."""
MOST_FAILURES = 20
"""How many failed members are told of one by one. The store has the errors of them all."""

_POSITION = struct.Struct("<?3qd")
_STEP = struct.Struct("<q")


@dataclass(frozen=True)
class Plan:
    """All that is the same for every batch. It travels through the store's lock, not Prefect."""

    spec: SimulationSpec
    catalog: Catalog
    selected: NDArray[np.bool_] | None
    """Which of the store's members the study has, unless it has them all."""
    retries: int
    timeout: float | None
    checkpoint: Checkpointing
    keeps_state: bool
    assimilation: Assimilation | None
    scope: Scope = field(default_factory=Scope)
    head_starts: frozenset[int] = frozenset()
    """The members for which set-up has left one."""

    @property
    def selection(self) -> NDArray[np.bool_]:
        return np.ones(self.catalog.members, bool) if self.selected is None else self.selected


class Position(NamedTuple):
    """What a batch is doing. It shows progress, and outlives a member that kills its worker."""

    first: int
    """With `last`, the members that are being stepped. Between members, -1."""
    last: int
    saved_step: int
    progress: float
    """Members finished by this batch, with the fraction of those under way."""
    step: int = 0
    """The step that they were last seen at."""

    @staticmethod
    def write(note: Any, first: int, last: int, saved_step: int, progress: float) -> None:
        _POSITION.pack_into(note, 0, True, first, last, saved_step, progress)

    @staticmethod
    def write_step(note: Any, step: int) -> None:
        _STEP.pack_into(note, _POSITION.size, step)

    @classmethod
    def read(cls, note: bytes) -> "Position | None":
        has_begun, *fields = _POSITION.unpack_from(note)
        fields += _STEP.unpack_from(note, _POSITION.size)
        return cls(*fields) if has_begun else None


@dataclass
class Suspects:
    """What deaths of workers have taught about some members."""

    cuts: set[int] = field(default_factory=set)
    """Members that must not share an instance of the model with the one before them."""
    condemned: dict[int, Failure] = field(default_factory=dict)
    """Members to be marked failed without being run, with the reason."""
    fatal: dict[tuple[int, int], Failure] = field(default_factory=dict)
    """The same by member and step, for a filter, which replaces the member and goes on."""


class Batch:
    """Whole blocks for one task to run. No dataclass, so that Prefect does not look inside."""

    until: int | None = None
    """The analysis step at which it stops, in a distributed filter."""
    is_checked = False
    """Whether this run has already verified the chunks that its blocks go on from."""
    checkpoints: list[CheckpointFile] | None = None
    """Its blocks' files, until a first attempt may have added to them."""

    def __init__(
        self,
        writer: Writer,
        plan_digest: str,
        blocks: list[int],
        name: str,
        suspects: Suspects,
        is_proven: bool,
    ) -> None:
        self.writer, self.plan_digest, self.blocks, self.name = writer, plan_digest, blocks, name
        self.suspects = suspects
        self.is_proven = is_proven
        """Whether the model is known to work, so that failures are no reason to give up."""

    def __repr__(self) -> str:
        return f"<Batch {self.name}>"

    def load_plan(self) -> Plan:
        grant = parent_of(self.writer.grant)
        if _loaded.get("digest") != self.plan_digest:
            packed = self.writer.place.volume.get(f"{grant}/{PLAN}")
            if packed is None or plan_digest(packed) != self.plan_digest:
                raise OwnershipLostError(_unseen(self.writer.place))
            with self.writer.place.access.in_force():
                _loaded.update(digest=self.plan_digest, plan=unpack(packed))
        plan = _loaded["plan"]
        assert isinstance(plan, Plan)
        plan.spec.code.activate()
        return plan


_loaded: dict[str, object] = {}


def plan_digest(packed: bytes) -> str:
    return hashlib.sha256(packed).hexdigest()


def _unseen(place: Place) -> str:
    return (
        f"This worker finds no lock of this run at {place.location}. Either the run has ended or "
        "been taken over, or the worker cannot see the store: put it on shared storage."
    )


@dataclass
class BatchResult:
    """What a batch did. The data itself is in the store."""

    computed: int = 0
    failed: int = 0
    seconds: float = 0.0
    starts: int = 0
    """Of an external program."""
    failures: dict[int, Failure] = field(default_factory=dict)
    """The first few, each with its traceback."""
    unfinished: list[int] = field(default_factory=list)
    """Blocks that were left, because the batch was asked to stop or gave up."""
    gave_up: bool = False
    """Its first members all failed alike, and the model is not known to work."""
    irregular: dict[str, Index] = field(default_factory=dict)
    held_statuses: dict[int, BlockStatus] = field(default_factory=dict)
    """By block: statuses that may be written only once the store has room for `irregular`."""
    finite: dict[int, int] = field(default_factory=dict)
    """For each block in which it wrote no NaN or infinity: how many members it ran there."""
