"""Some members' results in few numbers: their last values, and bands over time by scenario.

A field counts by its mean and its extremes, or by the share of each of its flags. The amount that
is read has a limit, so a large store is sampled.
"""

import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prefect_ensemble.analysis.selection import numeric_outputs, scenario_names, scenarios
from prefect_ensemble.analysis.spread import quantiles
from prefect_ensemble.io.wording import spell_value, with_units
from prefect_ensemble.store.arrays import runs_by_chunk
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import MemberProgress, OutputReader, read_member_progress
from prefect_ensemble.study.observations.matched import Floats, Positions

BAND = (0.5, 0.05, 0.95)
MOST_OUTPUTS = 12
MOST_FLAGS = 8
MOST_BYTES = 64_000_000
"""Of one output's chunks that are read for one table. One chunk of members is always read."""
MOST_VALUES = 4_000_000
"""Of one quantity, by member and time, that are held at once."""

_OF_FIELDS: dict[str, Callable[..., Floats]] = {
    "mean": np.nanmean,
    "lowest": np.nanmin,
    "highest": np.nanmax,
}

Scenario = tuple[Any, ...]
"""The values of the parameters by which the members are divided."""


@dataclass(frozen=True)
class Band:
    """One output of one scenario's members, over time."""

    values: Floats
    """By quantity, then by the levels of `BAND`, then by time."""
    counts: Positions
    """How many members have a value at each time."""
    is_sampled: bool


class Quantities:
    """The single numbers that stand for one output of a member at one time."""

    def __init__(self, output: OutputReader, until: int | None = None) -> None:
        """With `until`, the only times are the snapshots and whole intervals up to that step."""
        self.output, catalog, attributes = output, output.catalog, output.array.attributes
        # A function or a program returns its series whole, as one snapshot.
        own_time = [dim for dim in output.sizes if dim in ("time", catalog.main_clock_dim)]
        is_whole = not output.clock_dim and own_time == list(output.sizes)[:1]
        is_labelled = own_time and own_time[0] in catalog.arrays.keys() - catalog.outputs.keys()
        self.time_dim = own_time[0] if is_whole and is_labelled else output.clock_dim
        self.times = output.array.shape[1] if self.time_dim else 1
        if until is not None:
            self.times = snapshots_until(output, until)
        name, units = output.name, attributes.get("units")
        self._reductions: dict[str, Callable[..., Floats]]
        if len(output.array.dims) == 1 + bool(self.time_dim):
            self._reductions = {with_units(name, units): np.sum}
        elif "flag_values" in attributes:
            flags = str(attributes.get("flag_meanings", "")).split()[:MOST_FLAGS]
            self._reductions = {
                f"{name} share {flag}": functools.partial(_share, code)
                for code, flag in zip(attributes["flag_values"], flags, strict=False)
            }
        else:
            self._reductions = {with_units(f"{name} {k}", units): f for k, f in _OF_FIELDS.items()}
        self.names = list(self._reductions)

    def labels(self, times: Positions) -> list[str]:
        """Spell the labels of some times."""
        output, clock = self.output, self.output.catalog.clock
        if output.clock_dim:
            return [clock.describe(step) for step in output.steps[times].tolist()]
        if self.time_dim is None:
            return [clock.describe(clock.steps) if clock.spec else "the end"]
        from prefect_ensemble.store.results import open_place

        labels = open_place(output.place, grid=False, mask=False, chunks=None)[self.time_dim].values
        return [
            f"{x:.15g}" if labels.dtype.kind in "iuf" else spell_value(x) for x in labels[times]
        ]

    def block_bytes(self, times: Positions) -> int:
        return self.output.block_bytes(times if self.output.clock_dim else np.arange(1))

    def read(self, members: MemberProgress, times: Positions) -> Floats:
        """Give the values by quantity, member and time. NaN is no result."""
        output, found = self.output, np.empty((len(self.names), len(members), len(times)))
        windows = output.windows(times) if output.clock_dim else [slice(None)]
        for rows in runs_by_chunk(members.members, output.catalog.block):
            for window in windows:
                picks = [times[window]] if self.time_dim else []
                values = output.floats(members[rows], *picks)
                cells = values.reshape(len(values), len(times[window]), -1)
                with warnings.catch_warnings(action="ignore"):  # of members without any value
                    found[:, rows, window] = [f(cells, axis=2) for f in self._reductions.values()]
        return found

    def last_values(self, members: MemberProgress) -> Floats:
        """Give the last values by quantity and member. A member that did not end has none."""
        found = np.full((len(self.names), len(members)), np.nan)
        reached = self.output.snapshots_reached(members) * members.has_end
        if not self.output.clock_dim:
            reached *= self.times
        for count in np.unique(reached[reached > 0]).tolist():
            rows = reached == count
            found[:, rows] = self.read(members[rows], np.array([count - 1]))[:, :, 0]
        return found


class Overview:
    """Some members of a store, divided into scenarios by their values of some parameters."""

    def __init__(
        self, place: Place, members: Positions, by: Sequence[str] = (), until: int | None = None
    ) -> None:
        """With `until`, all that comes after that step is left out."""
        self.place, self.catalog, self.until = place, read_catalog(place), until
        self.by = [name for name in by if name in self.catalog.columns]
        self.progress = read_member_progress(place, self.catalog, members)
        groups = scenarios(place, self.catalog, members, self.by)
        self.scenarios = {key: self.progress[rows] for key, rows in groups.items()}
        self.names = dict(zip(groups, scenario_names(self.by, groups), strict=True))
        readers = (OutputReader(place, self.catalog, n) for n in numeric_outputs(self.catalog))
        every = [each for output in readers if (each := Quantities(output, until)).times]
        self.outputs = [each for each in every if _is_affordable(each)][:MOST_OUTPUTS]
        self.left_out = [each.output.name for each in every if each not in self.outputs]

    def some_times(self, quantities: Quantities, most: int) -> Positions:
        """Choose evenly spaced times, with the last, so that one chunk of members is affordable."""
        every = np.arange(quantities.times)
        if quantities.block_bytes(every) > MOST_BYTES:
            most = min(most, MOST_BYTES // quantities.block_bytes(every[:1]))
        stride = math.ceil((len(every) - 1) / (most - 1)) if most > 1 else len(every)
        return np.union1d(every[:: max(stride, 1)][: max(most - 1, 0)], every[-1:])

    def bands(self, quantities: Quantities, times: Positions) -> Iterator[tuple[Scenario, Band]]:
        """Give each scenario's band, from a sample of its members if they are too many."""
        blocks = max(MOST_BYTES // len(self.scenarios) // quantities.block_bytes(times), 1)
        for scenario, group in self.scenarios.items():
            group = group[group.has_results]
            some = group.sample(self.catalog.block, blocks, MOST_VALUES // len(times))
            values = quantities.read(some, times)
            if not len(some):
                values = np.full((len(values), 1, len(times)), np.nan)
            levels = np.array([quantiles(each, BAND) for each in values])
            counts = np.count_nonzero(~np.isnan(values[0]), axis=0)
            yield scenario, Band(levels, counts, is_sampled=len(some) < len(group))


def snapshots_until(output: OutputReader, step: int | None) -> int:
    """Count an output's snapshots that are whole by a step, or all of them."""
    if step is None:
        return len(output.steps)
    ends = output.catalog.interval_ends.get(output.clock_dim or "", output.steps)
    return int(np.searchsorted(ends, step, side="right")) if output.clock_dim else 0


def _is_affordable(quantities: Quantities) -> bool:
    return bool(quantities.names) and quantities.block_bytes(np.arange(1)) <= 4 * MOST_BYTES


def _share(code: float, cells: Floats, axis: int) -> Floats:
    present = np.count_nonzero(~np.isnan(cells), axis=axis)
    return np.asarray(np.count_nonzero(cells == code, axis=axis) / present)
