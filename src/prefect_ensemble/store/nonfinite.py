"""Members whose results hold NaN or infinity.

Workers look at each chunk that they write, and the owner reads back only the blocks that they could
not vouch for. The catalog keeps the answer with the run that it belongs to, so a kill cannot make
it stale.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.io.ranges import parse_ranges, spell_ranges
from prefect_ensemble.store.arrays import DamagedChunkError
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import Mask, MemberProgress, OutputReader, read_member_progress

_NEVER = np.iinfo(np.intp).max


def begins_unset(catalog: Catalog, name: str) -> bool:
    """Whether NaN in the first snapshot may be a variable that only the first step assigns."""
    dim = catalog.outputs[name].clock
    if dim is None or dim in catalog.interval_ends:
        return False
    return bool(catalog.clock.steps and list(catalog.snapshot_steps[dim][:1]) == [0])


def nonfinite_snapshots(values: NDArray[Any], skips_first_nan: bool) -> Mask:
    """Mark where values hold NaN or infinity, by member and snapshot (the first two axes)."""
    own = tuple(range(2, values.ndim))
    found = np.asarray(~np.isfinite(values).all(axis=own))
    if skips_first_nan:
        found[:, :1] = np.isinf(values[:, :1]).any(axis=own)
    return found


def first_of(found: Mask, start: int) -> NDArray[np.intp]:
    """Give each member's first marked snapshot, where those in `found` count from `start`."""
    return np.where(found.any(axis=1), start + found.argmax(axis=1), _NEVER)


def recorded(catalog: Catalog) -> Mask | None:
    """Give the members that the catalog records, or None if a run has written since."""
    run, members = catalog.nonfinite or ("", "")
    return parse_ranges(members, catalog.members) if [run] == catalog.runs[-1:] else None


def with_record(catalog: Catalog, members: Mask) -> Catalog:
    return catalog.but(nonfinite=(catalog.runs[-1], spell_ranges(members)))


def find_nonfinite(
    place: Place, catalog: Catalog, known: Mask | None = None, doubtful: Iterable[int] = ()
) -> Mask:
    """Mark the members whose results hold NaN or infinity.

    It starts from what is `known` or recorded, and reads only the `doubtful` blocks. With neither,
    it reads them all.
    """
    known = recorded(catalog) if known is None else known
    found = np.zeros(catalog.members, bool) if known is None else known.copy()
    for block in catalog.blocks if known is None else doubtful:
        progress = read_member_progress(place, catalog, np.array(catalog.members_of(block)))
        found[progress.members] = False
        for output in _outputs(place, catalog):
            progress = progress[~found[progress.members]]
            found[progress.members] = _first_snapshots(output, progress) < _NEVER
    return found


def describe_first(place: Place, catalog: Catalog, member: int) -> str:
    """Tell in which variable, and at which label, a member first has NaN or infinity."""
    progress, firsts = read_member_progress(place, catalog, np.array([member])), []
    for output in _outputs(place, catalog):
        (snapshot,) = _first_snapshots(output, progress)
        if snapshot < _NEVER:
            if snapshot == 1 and _read(output, progress, range(1), is_strict=True).any():
                snapshot = 0
            step = output.steps[snapshot] if output.clock_dim else progress.last_step[0]
            firsts.append((int(step), output.name))
    step, name = min(firsts, default=(0, "an unreadable chunk"))
    return f"{name}, first at {catalog.clock.describe(step)}" if catalog.clock.steps else name


def _outputs(place: Place, catalog: Catalog) -> list[OutputReader]:
    names = [name for name in catalog.outputs if catalog.arrays[name].dtype.kind in "fc"]
    return [OutputReader(place, catalog, name) for name in names]


def _first_snapshots(output: OutputReader, progress: MemberProgress) -> NDArray[np.intp]:
    first = np.full(len(progress), _NEVER)
    for window in output.windows(np.arange(output.snapshots_reached(progress).max(initial=0))):
        found = _read(output, progress, range(window.start, window.stop))
        first = np.minimum(first, first_of(found, window.start))
        if (first < _NEVER).all():
            break
    return first


def _read(
    output: OutputReader, progress: MemberProgress, snapshots: range, is_strict: bool = False
) -> Mask:
    try:
        values, valid = output.read(progress, *[snapshots] * bool(output.clock_dim))
    except DamagedChunkError:
        return np.zeros((len(progress), len(snapshots)), bool)  # any reading of it says so
    np.copyto(values, 0, where=~valid)
    skips = not (is_strict or snapshots.start) and begins_unset(output.catalog, output.name)
    return nonfinite_snapshots(values if output.clock_dim else values[:, None], skips)
