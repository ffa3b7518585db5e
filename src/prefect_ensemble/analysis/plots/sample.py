"""Reading just enough of a store to draw it: a sample of members, snapshots and cells."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.dates import STANDARD_CALENDAR
from prefect_ensemble.store.arrays import Array
from prefect_ensemble.store.catalog import Catalog, read_catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import OutputReader, gather, read_reach

MOST_MEMBERS = 5_000
MOST_POINTS = 400
"""Along any one axis of a picture."""
MOST_VALUES = 2_000_000
MOST_CHUNKS = 512
MOST_BYTES = 64_000_000
"""Of one variable's chunks, which are decompressed one at a time."""
_FEWEST_POINTS = 32
_FEWEST_BLOCKS = 4

Positions = NDArray[np.intp]


@dataclass(frozen=True)
class Axis:
    label: str
    values: NDArray[Any]
    units: str | None = None
    names: list[str] | None = None
    """Those of categories, whose values are their positions."""


@dataclass(frozen=True)
class Panel:
    """One variable: members first, then up to two axes. NaN stands where there is no result."""

    name: str
    units: str
    values: NDArray[np.float64]
    axes: list[Axis]
    where: str
    """The labels of the dimensions that are not drawn, such as `time = 14`."""
    codes: dict[int, str]
    """What each value means, if they are CF flags."""


class StoreSample:
    """The finished members of a store, or those of them that are `among` some."""

    def __init__(self, place: Place, among: Positions | None = None) -> None:
        self._place, self.catalog = place, read_catalog(place)
        self._reach = read_reach(place, self.catalog)
        whole = np.flatnonzero(self._reach.has_results)
        self.members = whole if among is None else np.intersect1d(whole, among)
        self.drawable = [name for name in self.catalog.outputs if _is_drawable(self.catalog, name)]

    def panel(self, name: str) -> Panel:
        if name not in self.drawable:
            raise InputError(
                f"The store has no output '{name}' of real numbers. {suggest(name, self.drawable)}"
            )
        output = OutputReader(self._place, self.catalog, name)
        array, clock = output.array, output.clock_dim
        own = range(self.catalog.leading_axes(name), len(array.dims))
        drawn = list(own[-2:]) or ([1] if clock else [])
        picks = self._points(array, drawn)
        reach = self._reach[self._some_members(array, picks)]
        if clock and own:
            picks[1] = output.snapshots_reached(reach).max(keepdims=True).clip(1) - 1
        values = output.floats(reach, *picks[1:])
        hidden = [axis for axis in range(1, len(picks)) if axis not in drawn]
        axes = [self._axis(array.dims[axis], picks[axis]) for axis in drawn]
        for number, axis in enumerate(drawn):
            order = np.argsort(axes[number].values, kind="stable")
            values = values.take(order, axis)
            axes[number] = replace(axes[number], values=axes[number].values[order])
        return Panel(
            name,
            str(array.attributes.get("units", "")),
            values.squeeze(tuple(hidden)),
            axes,
            ", ".join(self._label(array.dims[axis], picks[axis]) for axis in hidden),
            _codes(array),
        )

    def _points(self, array: Array, drawn: list[int]) -> list[Positions]:
        """Evenly spread along the axes that are drawn, and the first of every other."""
        count = MOST_POINTS
        while True:
            picks = [
                _spread(size, count if axis in drawn else 1)
                for axis, size in enumerate(array.shape)
            ]
            blocks = min(_FEWEST_BLOCKS, len(self.catalog.blocks))
            if _touched(array, picks) * blocks <= _affordable(array) or count <= _FEWEST_POINTS:
                return picks
            count //= 2

    def _some_members(self, array: Array, picks: list[Positions]) -> Positions:
        """At random, as a regular choice could fall in step with the sweep; always the same."""
        rng, blocks = np.random.default_rng(0), self.members // array.chunks[0]
        affordable = max(_affordable(array) // _touched(array, picks), 1)
        members = self.members[np.isin(blocks, rng.permutation(np.unique(blocks))[:affordable])]
        most = min(MOST_MEMBERS, MOST_VALUES // math.prod(map(len, picks)))
        return np.sort(rng.permutation(members)[:most])

    def _axis(self, dim: str, picks: Positions) -> Axis:
        labels = self.catalog.arrays.get(dim)
        if labels is None or labels.dims != (dim,):
            return Axis(f"{dim} (position)", picks)
        if labels.dtype.kind not in "iuf":
            return Axis(dim, picks, names=list(map(str, gather(self._place, labels, [picks]))))
        values, units = gather(self._place, labels, [picks]), labels.attributes.get("units")
        if "calendar" in labels.attributes and self.catalog.clock.origin is not None:
            clock = self.catalog.clock
            if clock.calendar == STANDARD_CALENDAR:
                return Axis("date", np.datetime64(clock.origin, "s") + values.astype("m8[s]"))
            return Axis(f"days since {clock.describe(0)}", values / 86_400)
        return Axis(f"{dim} ({units})" if units else dim, values, units)

    def _label(self, dim: str, pick: Positions) -> str:
        axis = self._axis(dim, pick)
        value = axis.names[0] if axis.names else axis.values[0].item()
        text = f"{value:g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
        return f"{axis.label} = {text}"


def _is_drawable(catalog: Catalog, name: str) -> bool:
    array = catalog.arrays[name]
    return array.dtype.kind in "biuf" and all(array.shape) and name not in catalog.usual_sizes


def _codes(array: Array) -> dict[int, str]:
    meanings = str(array.attributes.get("flag_meanings", "")).split()
    return dict(zip(array.attributes.get("flag_values", []), meanings, strict=False))


def _spread(size: int, count: int) -> Positions:
    return np.linspace(0, size - 1, min(size, count)).round().astype(np.intp)


def _touched(array: Array, picks: list[Positions]) -> int:
    """How many chunks of one block these positions fall in."""
    pairs = zip(picks[1:], array.chunks[1:], strict=True)
    return math.prod(len(np.unique(each // size)) for each, size in pairs)


def _affordable(array: Array) -> int:
    return min(MOST_BYTES // (math.prod(array.chunks) * array.dtype.itemsize), MOST_CHUNKS)
