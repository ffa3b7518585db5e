"""How each member ended: its status, its last label and its error."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import escape_controls
from prefect_ensemble.store.arrays import TEXT, Array, DamagedChunkError
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.study.clock import Clock

PENDING, DONE, FAILED, STOPPED = 0, 1, 2, 3
NO_RESULT = -1
STATUS_NAMES = ("pending", "done", "failed", "stopped")
STATUS_ARRAYS = ("status", "end_time", "error")
Statuses = NDArray[np.int8]


def status_arrays(members: int, block: int, clock: Clock) -> dict[str, Array]:
    kinds: dict[str, tuple[str, dict[str, Any]]] = {
        "status": (
            "int8",
            {"flag_values": [0, 1, 2, 3], "flag_meanings": " ".join(STATUS_NAMES)},
        ),
        "end_time": (
            "float64" if clock.origin is None else "int64",
            {"description": "the last label reached; end-only outputs belong to it"}
            | clock.attributes,
        ),
        "error": (TEXT, {"description": "why the member failed"}),
    }
    return {
        name: Array(
            name=name,
            dims=("member",),
            shape=(members,),
            chunks=(block,),
            data_type=data_type,
            separator="/",
            attributes=attributes,
        )
        for name, (data_type, attributes) in kinds.items()
    }


def is_whole(status: Statuses) -> NDArray[np.bool_]:
    """Mark the members that have all their results: those that are done, or were stopped."""
    return (status == DONE) | (status == STOPPED)  # type: ignore[no-any-return]


def steps_reached(clock: Clock, status: Statuses, end_time: NDArray[Any]) -> NDArray[np.intp]:
    """For each member, the last step whose snapshot is a result.

    One that failed, or that a later stop left behind, has results up to its `end_time`. The first
    label does not count for those: on a clock of dates, it is what an unwritten one reads as.
    """
    last_step = np.where(status == DONE, clock.steps, NO_RESULT)
    if (early := (status != DONE) & np.isfinite(end_time)).any():
        # A run may have taken the member beyond this clock meanwhile.
        ends = np.sort(clock.positions(np.array([0, clock.steps])))
        last_step[early] = clock.steps_at(end_time[early].clip(*ends))
    return np.where(is_whole(status) | (last_step > 0), last_step, NO_RESULT)


def read_status(place: Place, catalog: Catalog) -> Statuses:
    chunks = [read_block_status(place, catalog, block) for block in catalog.blocks]
    return np.concatenate(chunks)[: catalog.members]


def read_block_status(place: Place, catalog: Catalog, block: int) -> Statuses:
    """Read a block's statuses. If their chunk is damaged, its members are pending."""
    return _chunk(place, catalog.arrays["status"], block)


def read_errors(place: Place, catalog: Catalog, members: Iterable[int]) -> dict[int, str]:
    chunks: dict[int, NDArray[Any]] = {}
    errors = {}
    for member in members:
        block, row = divmod(member, catalog.block)
        if block not in chunks:
            chunks[block] = _chunk(place, catalog.arrays["error"], block)
        errors[member] = (
            escape_controls(str(chunks[block][row])) or "The text of the error is lost."
        )
    return errors


def put_status(writer: Writer, catalog: Catalog, block: int, status: Statuses) -> None:
    array = catalog.arrays["status"]
    writer.put(array.key([block]), array.encode(status))


def make_pending(
    writer: Writer, catalog: Catalog, status: Statuses, chosen: NDArray[np.bool_]
) -> None:
    """Reset the chosen members, in the store and in `status`."""
    status[chosen] = PENDING
    for block in catalog.blocks_with(chosen):
        members = catalog.members_of(block)
        put_status(writer, catalog, block, status[members.start : members.stop])
    writer.sync()


def make_failed(
    writer: Writer,
    catalog: Catalog,
    chosen: NDArray[np.bool_],
    error: str,
    last_steps: NDArray[Any],
) -> None:
    """Mark whole members as failed, with results that reach only to their `last_steps`."""
    for block in catalog.blocks_with(chosen):
        members, record = catalog.members_of(block), BlockStatus.read(writer.place, catalog, block)
        rows = np.flatnonzero(chosen[members.start : members.stop])
        record.status[rows], record.error[rows] = FAILED, error
        for step in np.unique(steps := last_steps[members.start + rows]).tolist():
            record.end_at(catalog, rows[steps == step], step)
        for name in ("error", "status", "end_time"):
            record.put(name, writer, catalog, block)
            writer.sync()


@dataclass
class BlockStatus:
    """One block's share of the three arrays."""

    status: Statuses
    end_time: NDArray[Any]
    error: NDArray[Any]

    @classmethod
    def blank(cls, catalog: Catalog) -> "BlockStatus":
        return cls(*(catalog.arrays[name].blank() for name in STATUS_ARRAYS))

    @classmethod
    def read(cls, place: Place, catalog: Catalog, block: int) -> "BlockStatus":
        found = cls(*(_chunk(place, catalog.arrays[name], block) for name in STATUS_ARRAYS))
        if is_whole(found.status).any():
            first, end_time = block * catalog.block, catalog.arrays["end_time"]
            found.end_time = end_time.read(place, (first,), (first + catalog.block,))
        return found

    def last_steps(self, clock: Clock) -> NDArray[np.intp]:
        return steps_reached(clock, self.status, self.end_time)

    def end_at(self, catalog: Catalog, rows: int | NDArray[np.intp], step: int) -> None:
        """Record that the results of some unfinished members reach to this step."""
        blank = catalog.arrays["end_time"].fill
        self.end_time[rows] = catalog.clock.positions(np.array([step]))[0] if step > 0 else blank

    def put(self, name: str, writer: Writer, catalog: Catalog, block: int) -> None:
        array = catalog.arrays[name]
        writer.put(array.key([block]), array.encode(getattr(self, name)))


def _chunk(place: Place, array: Array, block: int) -> NDArray[Any]:
    with contextlib.suppress(DamagedChunkError):
        if (chunk := array.read_chunk(place, [block])) is not None:
            return chunk.copy()
    return array.blank()
