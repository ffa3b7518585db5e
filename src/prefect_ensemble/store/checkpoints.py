"""Checkpoint files: their format, where they lie, and which of them are kept.

A file speaks for a range of members, and the newest intact one that covers a member is the truth
about it: a member that it does not list starts from the beginning. Files are never changed, only
added and removed. Nothing in this module unpickles; the state of a model is opaque bytes here.
"""

import contextlib
import itertools
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numcodecs
import numpy as np

from prefect_ensemble.model.site import bundles_in
from prefect_ensemble.store.arrays import Index, with_checksum, without_checksum
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.shelf import ShelfFolder, StoreShelf
from prefect_ensemble.store.volumes.volume import Volume

FORMAT_VERSION = 1
_MAGIC = b"prefect-ensemble checkpoint %d\n" % FORMAT_VERSION
_NAME = re.compile(r"members-(\d+)-(\d+)\.number-(\d+)\.step-(\d+)\.ckpt")
_CODEC = numcodecs.Zstd(level=1)
logger = logging.getLogger(__name__)


class Saved(NamedTuple):
    """Members that one instance of a model steps together, after `step` steps.

    Their snapshots from before that step are in the store.
    """

    members: tuple[int, ...]
    step: int
    state: bytes
    """Empty where the model cannot be checkpointed."""
    closed: bool
    """Whether the last snapshot and the end-only outputs are in the store as well."""
    stops: tuple[tuple[int, int], ...] = ()
    """The members that the model has stopped, each with its last step."""
    horizon: int = -1
    """If the state depends on the whole clock: how many steps that had."""


@dataclass
class Checkpoint:
    groups: list[Saved] = field(default_factory=list)
    irregular: dict[str, Index] = field(default_factory=dict)
    """The largest shape of each output that has not always had its usual one."""
    earlier: list[Saved] = field(default_factory=list)
    """States to go back to when a recent input is revised. They last as long as the newest file."""

    @property
    def bundles(self) -> set[str]:
        """The bundles on the shelf that its states need."""
        return bundles_in(b"".join([each.state for each in self.groups + self.earlier]))

    def encode(self, catalog: Catalog) -> bytes:
        table, body = _packed(self.groups)
        header = {
            "store": catalog.id,
            "run": catalog.runs[-1],
            "irregular": self.irregular,
            "groups": table,
        }
        if self.earlier:
            header["earlier"], more = _packed(self.earlier)
            body += more
        text = json.dumps(header, check_circular=False)
        packed = _CODEC.encode(b"".join([text.encode(), b"\n", *body]))
        return with_checksum(_MAGIC + bytes(packed))

    @classmethod
    def decode(cls, stored: bytes, catalog: Catalog) -> "Checkpoint":
        """Read a checkpoint's file. Raises ValueError, with the reason, if it cannot be used."""
        data = without_checksum(stored)
        if data is None:
            raise ValueError("it is damaged")
        if not data.startswith(_MAGIC):
            raise ValueError("another release wrote it, in a format that this one does not read")
        text, _, body = bytes(_CODEC.decode(data[len(_MAGIC) :])).partition(b"\n")
        header = json.loads(text)
        if header["store"] != catalog.id:
            raise ValueError("it belongs to another store")
        # It would vouch for snapshots that this store never got, perhaps of other members.
        if header["run"] not in catalog.runs:
            raise ValueError("it is from a copy of this store, or from after its backup")
        groups, offset = _unpacked(header["groups"], body, 0)
        irregular = {name: tuple(shape) for name, shape in header["irregular"].items()}
        return cls(groups, irregular, _unpacked(header.get("earlier", []), body, offset)[0])


def _packed(groups: list[Saved]) -> tuple[list[Any], list[bytes]]:
    """A table for the header, and the bytes: first all the members, then each state."""
    members = np.fromiter(itertools.chain.from_iterable([each.members for each in groups]), "<i8")
    table = [
        (len(together), len(state), step, closed, stops, horizon)
        for together, step, state, closed, stops, horizon in groups
    ]
    # Differences between neighbours are nearly all 1, and compress to nothing.
    return table, [np.diff(members, prepend=0).tobytes(), *[group.state for group in groups]]


def _unpacked(table: list[Any], body: bytes, offset: int) -> tuple[list[Saved], int]:
    """The groups that begin at `offset`, and where they end."""
    count = sum(group[0] for group in table)
    members = np.frombuffer(body, "<i8", count, offset).cumsum().tolist()
    groups, row, offset = [], 0, offset + 8 * count
    for size, length, step, closed, stops, horizon in table:
        together, state = tuple(members[row : row + size]), body[offset : offset + length]
        groups.append(Saved(together, step, state, closed, tuple(map(tuple, stops)), horizon))
        row, offset = row + size, offset + length
    return groups, offset


class CheckpointFile(NamedTuple):
    number: int
    members: range
    step: int
    volume: Volume
    folder: str
    size: int = 0

    @property
    def name(self) -> str:
        span = f"{self.members.start}-{self.members.stop - 1}"
        return f"members-{span}.number-{self.number}.step-{self.step}.ckpt"

    @property
    def key(self) -> str:
        return f"{self.folder}/{self.name}"


def archive_of(place: Place, catalog: Catalog) -> Place | None:
    """Find the store's own folder in its archive, or return None if it has no archive."""
    if catalog.archive is None:
        return None
    root = catalog.archive.rstrip("/")
    if "://" not in root:
        root = os.path.normpath(Path(place.location).parent / root)
    return place.locate(f"{root}/{catalog.id}")


def shelves_of(place: Place, catalog: Catalog) -> tuple[ShelfFolder, ...]:
    """The shelf beside a store, and that in its archive if it has one."""
    beside, archive = ShelfFolder.beside(place, catalog.id), archive_of(place, catalog)
    return (beside, ShelfFolder.in_archive(archive)) if archive else (beside,)


def bundles_of(files: Iterable[CheckpointFile], catalog: Catalog) -> set[str]:
    """Name the bundles that some checkpoints need. A file that cannot be used needs none."""
    found = set[str]()
    for file in files:
        with contextlib.suppress(ValueError):
            found |= Checkpoint.decode(file.volume.get(file.key) or b"", catalog).bundles
    return found


def list_files(volume: Volume, folder: str) -> list[CheckpointFile]:
    found = []
    for name, size in volume.sizes(folder).items():
        if match := _NAME.fullmatch(name):
            first, last, number, step = map(int, match.groups())
            found.append(CheckpointFile(number, range(first, last + 1), step, volume, folder, size))
    return found


def expendable(
    files: Iterable[CheckpointFile], members: int, keep_last: int, keep_every: int | None
) -> list[CheckpointFile]:
    """The files that a retention rule lets go. The newest for each member always stays."""
    ordered = sorted(files, key=lambda file: -file.number)
    first = min((file.members.start for file in ordered), default=0)
    stop = min(max((file.members.stop for file in ordered), default=0), members)
    newer = np.zeros(max(stop - first, 0), np.int32)
    spare = []
    for file in ordered:
        covered = newer[file.members.start - first : file.members.stop - first]
        if (covered >= keep_last).all() and not (keep_every and file.number % keep_every == 0):
            spare.append(file)
        covered += 1
    return spare


class CheckpointIndex:
    """The checkpoints of one store: those beside it, and those in its archive."""

    def __init__(
        self, place: Place, catalog: Catalog, files: list[CheckpointFile] | None = None
    ) -> None:
        """List the store's checkpoints, unless the `files` that matter are known already."""
        self._place, self._catalog = place, catalog
        self._has_bundles = False
        if files is None:
            files = list_files(place.volume, place.checkpoints)
            if archive := archive_of(place, catalog):
                files += list_files(archive.volume, archive.name)
        self._by_block: dict[int, list[CheckpointFile]] = {}
        for file in sorted(files, key=lambda file: -file.number):
            last = min(file.members.stop, catalog.members) - 1
            for block in range(file.members.start // catalog.block, last // catalog.block + 1):
                self._by_block.setdefault(block, []).append(file)

    def files(self, block: int) -> list[CheckpointFile]:
        """List a block's files, newest first."""
        return self._by_block.get(block, [])

    def read(self, file: CheckpointFile) -> Checkpoint:
        return Checkpoint.decode(file.volume.get(file.key) or b"", self._catalog)

    def latest(self, block: int) -> Checkpoint:
        """Read the last state of a block's members. After re-blocking it lies in several files."""
        members = self._catalog.members_of(block)
        unknown = np.ones(len(members), bool)
        merged = Checkpoint()

        def is_news(group: Saved) -> bool:
            first, last = group.members[0], group.members[-1]
            return first in members and last in members and bool(unknown[first - members.start])

        for file in self.files(block):
            covered = unknown[
                max(file.members.start - members.start, 0) : file.members.stop - members.start
            ]
            if covered.any() and (checkpoint := self._read_or_warn(file)):
                merged.groups += filter(is_news, checkpoint.groups)
                merged.earlier += filter(is_news, checkpoint.earlier)
                merge_shapes(merged.irregular, checkpoint.irregular)
                covered[:] = False
        return merged

    def before(self, saved: Saved) -> Iterator[Saved]:
        """Earlier states of the same members, newest first."""
        step = saved.step
        for file in list(self.files(saved.members[0] // self._catalog.block)):
            if saved.members[0] in file.members and (checkpoint := self._read_or_warn(file)):
                same = next(
                    (one for one in checkpoint.groups if one.members == saved.members), None
                )
                if same is None:
                    return
                if same.step < step:
                    step = same.step
                    yield same

    def add(self, writer: Writer, block: int, checkpoint: Checkpoint) -> None:
        """Write a block's next file. Its range includes the rows that later members will fill."""
        place, size = writer.place, self._catalog.block
        number = max((file.number for file in self.files(block)), default=0) + 1
        step = max((group.step for group in checkpoint.groups), default=0)
        members = range(block * size, (block + 1) * size)
        file = CheckpointFile(number, members, step, place.volume, place.checkpoints)
        place.volume.put(file.key, checkpoint.encode(self._catalog), writer.grant)
        self._by_block.setdefault(block, []).insert(0, file)
        self._has_bundles = self._has_bundles or bool(checkpoint.bundles)

    def thin(self, writer: Writer, block: int, keep_last: int, keep_every: int | None) -> None:
        """Remove working files of one block, once the newest is durable."""
        files = self.files(block)
        spare = expendable(files, self._catalog.members, keep_last, keep_every)
        spare = [file for file in spare if file.folder == self._place.checkpoints]
        # A file of several blocks may be the only one that names another block's bundles.
        own = [file for file in spare if file.members == files[0].members]
        # A filter saves states that reach no checkpoint, and another block may yet copy these.
        frees_bundles = self._has_bundles and not self._catalog.is_filtered
        bundles = bundles_of(own, self._catalog) if frees_bundles else set()
        for file in spare:
            writer.place.volume.delete(file.key, writer.grant)
            files.remove(file)
        if bundles:
            writer.sync()
            shelf = StoreShelf.of(writer, self._catalog.id)
            for bundle in bundles - bundles_of(files, self._catalog):
                shelf.clear(bundle)
        elif self._has_bundles and self._catalog.is_filtered and len(self._catalog.blocks) == 1:
            self.sweep(writer)

    def sweep(self, writer: Writer) -> None:
        """Remove the bundles that no checkpoint needs. Every member must stand at one."""
        shelf = StoreShelf.of(writer, self._catalog.id)
        if not shelf.own.volume.is_vacant(shelf.own.folder):
            writer.sync()
            files = {file for each in self._by_block.values() for file in each}
            shelf.sweep(bundles_of(files, self._catalog))

    def _read_or_warn(self, file: CheckpointFile) -> Checkpoint | None:
        try:
            return self.read(file)
        except ValueError as reason:
            logger.warning(
                "The checkpoint %s cannot be used: %s. Its members go back to the one before, or "
                "to the start.",
                file.name,
                reason,
            )
            return None


def merge_shapes(largest: dict[str, Index], shapes: dict[str, Index]) -> None:
    for name, shape in shapes.items():
        largest[name] = tuple(map(max, largest.get(name, shape), shape))
