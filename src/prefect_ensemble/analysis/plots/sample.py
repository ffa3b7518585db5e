"""Reading just enough of a store to draw it: some of its members, and all of their extremes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.plots.parts import COLOURS, curves_of, quantiles
from prefect_ensemble.analysis.plots.thinning import at_extremes, pooled
from prefect_ensemble.analysis.selection import (
    choose_members,
    numeric_outputs,
    read_column,
    scenario_names,
    scenarios,
)
from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.dates import STANDARD_CALENDAR
from prefect_ensemble.io.wording import spell_value, with_units
from prefect_ensemble.model.values import distinct
from prefect_ensemble.store.arrays import Array, Picks
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import MemberProgress, OutputReader, gather
from prefect_ensemble.study.observations.matched import Floats, Positions
from prefect_ensemble.study.section import under

MOST_MEMBERS = 5_000
MOST_POINTS = 400
"""Along an axis of a map. A longer axis is cut into this many bins, which keep their extremes."""
LONGEST_SERIES = 4 * MOST_POINTS
"""A curve keeps several points of each bin, so thinning a shorter one would gain nothing."""
MOST_VALUES = 2_000_000
MOST_CHUNKS = 512
MOST_BYTES = 64_000_000
"""Of one variable's chunks, which are decompressed one at a time. One block is always read."""


@dataclass(frozen=True)
class Axis:
    label: str
    values: NDArray[Any]
    units: str | None = None
    names: list[str] | None = None
    """Those of categories, whose values are their positions."""


@dataclass(frozen=True)
class Panel:
    """One variable in one group: members first, then up to two axes. NaN is no result."""

    name: str
    units: str
    values: NDArray[np.float64]
    axes: list[Axis]
    where: str
    """The labels of the dimensions that are not drawn, such as `time = 14`."""
    codes: dict[int, str]
    """What each value means, if they are CF flags."""
    group: str
    """Such as `demand = 1.4`, or empty if the members are not grouped."""
    finished: int
    """How many members `values` is a sample of."""
    thinning: str
    """How the axes were thinned, if they were."""


class StoreSample:
    """The members of a store that have results.

    Args:
        among: Only these members.
        where: Only those with these values of parameters.
        by: The parameter, or several, whose values divide them into groups.
    """

    def __init__(
        self,
        place: Place,
        among: Positions | None = None,
        where: Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
    ) -> None:
        self._place, self.catalog = place, read_catalog(place)
        reach = choose_members(place, self.catalog, None, where or {})
        is_wanted = among is None or np.isin(reach.members, among)
        self._reach = reach[reach.has_results & is_wanted]
        self.members = self._reach.members
        self.conditions = [
            f"{name} = {' or '.join(map(str, np.atleast_1d(values)))}"
            for name, values in (where or {}).items()
        ]
        with under("by"):
            self.groups = (
                self._grouped([by] if isinstance(by, str) else by) if by else {"": self._reach}
            )
        self.drawable = numeric_outputs(self.catalog)

    def can_overlay(self, name: str) -> bool:
        """Whether the groups can share one pair of axes, as all but maps can."""
        output = OutputReader(self._place, self.catalog, name)
        return len(output.sizes) < 2 or bool(_codes(output.array))

    def panels(self, name: str) -> list[Panel]:
        """One for each group."""
        if name not in self.drawable:
            raise InputError(
                f"The store has no output '{name}' of real numbers. {suggest(name, self.drawable)}"
            )
        output = OutputReader(self._place, self.catalog, name)
        array, own = output.array, range(self.catalog.leading_axes(name), len(output.array.dims))
        drawn = list(own[-2:]) or ([1] if output.clock_dim else [])
        picks = [range(size if axis in drawn else 1) for axis, size in enumerate(array.shape)]
        samples = {label: self._some(each, array, picks) for label, each in self.groups.items()}
        if output.clock_dim and own:
            last = max(1, *(int(output.snapshots_reached(each).max()) for each in samples.values()))
            picks[1] = range(last - 1, last)
        where = ", ".join(
            self._label(array.dims[axis], np.array(picks[axis]))
            for axis in range(1, len(picks))
            if axis not in drawn
        )
        units, codes, panels = str(array.attributes.get("units", "")), _codes(array), []
        for group, reach in samples.items():
            values, kept, thinning = _read(output, reach, picks, drawn)
            axes = [self.axis(array.dims[at], each) for at, each in zip(drawn, kept, strict=True)]
            for number, axis in enumerate(axes):
                order = np.argsort(axis.values, kind="stable")
                values = values.take(order, number + 1)
                axes[number] = replace(axis, values=axis.values[order])
            finished = len(self.groups[group])
            panels.append(Panel(name, units, values, axes, where, codes, group, finished, thinning))
        return panels

    def _grouped(self, by: Sequence[str]) -> dict[str, MemberProgress]:
        name = by[0]
        values = distinct(read_column(self._place, self.catalog, name)[self.members])
        if len(values) > len(COLOURS):
            raise InputError(
                f"'{name}' has {len(values):,} values, and a picture can tell {len(COLOURS)} "
                "apart.",
                remedy=f"Choose some, as in --where {name}={values[0]} "
                f"--where {name}={values[-1]}.",
            )
        groups = scenarios(self._place, self.catalog, self.members, by) if values else {}
        pairs = zip(scenario_names(by, groups), groups.values(), strict=True)
        return {name: self._reach[rows] for name, rows in pairs}

    def _some(self, reach: MemberProgress, array: Array, picks: list[range]) -> MemberProgress:
        """Draw as many members as can be read and drawn in a short time."""
        chunks = min(MOST_BYTES // (math.prod(array.chunks) * array.dtype.itemsize), MOST_CHUNKS)
        pairs = zip(picks[1:], array.chunks[1:], strict=True)
        affordable = max(chunks // math.prod(-(-len(each) // size) for each, size in pairs), 1)
        sizes = [len(each) for each in picks if len(each) > 1]
        points = math.prod(
            min(n, LONGEST_SERIES if len(sizes) == 1 else MOST_POINTS) for n in sizes
        )
        most = min(MOST_MEMBERS, MOST_VALUES // points) // len(self.groups)
        return reach.sample(array.chunks[0], affordable, max(most, 1))

    def axis(self, dim: str, picks: Positions) -> Axis:
        """Label these positions along a dimension."""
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
        return Axis(with_units(dim, units), values, units)

    def _label(self, dim: str, pick: Positions) -> str:
        axis = self.axis(dim, pick)
        return f"{axis.label} = {spell_value((axis.names or axis.values)[0])}"


def _codes(array: Array) -> dict[int, str]:
    meanings = str(array.attributes.get("flag_meanings", "")).split()
    return dict(zip(array.attributes.get("flag_values", []), meanings, strict=False))


def _read(
    output: OutputReader, reach: MemberProgress, picks: list[range], drawn: list[int]
) -> tuple[Floats, list[Positions], str]:
    """Values by member and drawn axis, their positions on those axes, and how they were thinned."""
    sizes = [len(picks[axis]) for axis in drawn]
    is_short = len(sizes) == 1 and sizes[0] <= LONGEST_SERIES
    widths = [1 if is_short else -(-size // MOST_POINTS) for size in sizes]
    firsts = [np.arange(0, size, width) for size, width in zip(sizes, widths, strict=True)]
    tile = " \N{MULTIPLICATION SIGN} ".join(f"{width:,}" for width in widths)

    def read(*positions: Picks) -> Floats:
        chosen = dict(enumerate(picks)) | dict(zip(drawn, positions, strict=True))
        values = output.floats(reach, *list(chosen.values())[1:])
        return values.reshape(len(reach), *map(len, positions))

    def strips() -> Iterator[tuple[int, Floats]]:
        """Whole bins of the first axis, as many as fit in memory."""
        rows = max(MOST_VALUES // (len(reach) * math.prod(sizes[1:]) * widths[0]), 1) * widths[0]
        for first in range(0, sizes[0], rows):
            yield first, read(range(first, min(first + rows, sizes[0])), *map(range, sizes[1:]))

    if math.prod(widths) == 1:
        return read(*firsts), firsts, ""
    if _codes(output.array):
        # Extremes would distort the shares.
        return read(*firsts), firsts, f"one of every {tile} values"
    if len(drawn) == 1:
        parts, kept = [], []
        for first, strip in strips():
            positions = at_extremes(curves_of(strip), widths[0])
            parts.append(strip[:, positions])
            kept.append(first + positions)
        return np.hstack(parts), [np.hstack(kept)], f"thinned: extremes of every {tile} values"
    lows, highs = np.concatenate([pooled(strip, widths) for _, strip in strips()], axis=2)
    low, high = (quantiles(each, [0.5])[0] for each in (lows, highs))
    usual = quantiles((low + high).ravel() / 2, [0.5])[0]
    values = np.where(high - usual >= usual - low, highs, lows)
    middles = [
        (each + np.append(each[1:], n) - 1) // 2 for each, n in zip(firsts, sizes, strict=True)
    ]
    return values, middles, f"thinned: extreme of every {tile} cells"
