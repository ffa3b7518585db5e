"""One output beside its observations. Each method reads a bounded part, on any worker."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.predictions import MemberErrors
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.metrics import (
    HIGHER_IS_BETTER,
    Goal,
    Moments,
    ensemble_sums,
    goal_of,
)
from prefect_ensemble.io.digests import digest
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import MemberProgress, OutputReader
from prefect_ensemble.store.status import PENDING
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.observations.matched import Floats, Observations, Positions
from prefect_ensemble.study.observations.own_metrics import OwnMetric, load_own_metrics
from prefect_ensemble.study.observations.sections import (
    COUNT,
    LOG_NSE,
    ScoreName,
    ValidationSet,
    forecast_name,
)
from prefect_ensemble.study.observations.sites import Sites
from prefect_ensemble.study.schedules import whole_ends_of
from prefect_ensemble.study.section import under

VALUES_AT_ONCE = 2**22
"""The most that is gathered from several chunks, unless one member or one pair has more."""
_SCORES_VERSION = 1


class ObservationSlice(NamedTuple):
    """Some of the observations in rows that share a chunk."""

    rows: slice
    pairs: slice = slice(None)


@dataclass(frozen=True)
class Comparison:
    set_name: str
    variable: str
    """`output` is this, or its forecast if a filter has taken the set in."""
    output: OutputReader
    observations: Observations
    metrics: list[str]
    own_metrics: list[OwnMetric]

    def on(self, place: Place, catalog: Catalog) -> "Comparison":
        """For a store with the same outputs, without opening the observations again."""
        return replace(self, output=OutputReader(place, catalog, self.output.name))

    def by_site(self, members: Positions) -> Iterator[tuple["Comparison", Positions]]:
        """Split members by the observations that are theirs. Yields the rows among `members`."""
        sites, output = self.observations.source, self.output
        if not isinstance(sites, Sites):
            yield self, np.arange(len(members))
            return
        columns = read_members(output.place, output.catalog).take(members).columns
        with under(f"validation.{self.set_name}"):
            parts = list(sites.split(columns))
        for observations, rows in parts:
            yield replace(self, observations=observations), rows

    def score_members(self, members: Positions, runner: AnalysisRunner) -> dict[str, Floats]:
        """Score members in rising order on the workers, each against its own observations."""
        scores = {name: np.empty(len(members)) for name in (*self.metrics, COUNT)}
        for site, rows in self.by_site(members):
            block = self.output.catalog.block
            parts = runner.map_members(site.score, members[rows], block, site.block_bytes)
            for name, column in scores.items():
                column[rows] = np.concatenate([part[name] for part in parts])
        return scores

    def name(self, metric: str) -> ScoreName:
        return ScoreName(self.set_name, self.variable, metric)

    def direction(self, metric: str) -> dict[str, bool]:
        """The attribute of a score that is better when higher, if its name does not tell."""
        own = {each.name: each.higher_is_better for each in self.own_metrics}
        return {HIGHER_IS_BETTER: True} if own.get(metric, metric == LOG_NSE) else {}

    def goal(self, metric: str) -> Goal:
        return goal_of(metric, self.direction(metric))

    @property
    def digest(self) -> str:
        """Of all that decides a member's scores, other than the member."""
        own = [metric.digest for metric in self.own_metrics]
        store = self.output.catalog.id, len(self.output.catalog.accepted_changes)
        forecast = [self.output.name] * (self.output.name != self.variable)
        return digest(repr([_SCORES_VERSION, store, self.observations.digest, own, *forecast]))

    @property
    def block_bytes(self) -> int:
        return self.output.block_bytes(self.observations.snapshots)

    def score(self, members: Positions) -> dict[str, Floats]:
        """Of members in rising order. One that lacks a value gets a count and no score."""
        blocks = list(self.output.by_block(members))
        scores, due = self.score_so_far(blocks), np.concatenate(list(map(self._due, blocks)))
        for metric in self.metrics:
            scores[metric][scores[COUNT] < due] = np.nan
        return scores

    def _due(self, block: MemberProgress) -> NDArray[Any]:
        """How many observations each member must meet.

        One that stopped or failed would rank well for having avoided the rest, so it needs all.
        One that a later stop left behind did not choose its end, and is scored up to there.
        """
        observations = self.observations
        rows = np.searchsorted(observations.snapshots, self.output.snapshots_reached(block))
        within = np.concatenate([[0], np.cumsum(observations.present)])[rows]
        return np.where((block.status == PENDING) & (within > 0), within, observations.used)

    def score_so_far(self, blocks: list[MemberProgress]) -> dict[str, Floats]:
        """Each member on the observations up to the step that it has reached."""
        has_logs = LOG_NSE in self.metrics and all(m.name != LOG_NSE for m in self.own_metrics)
        moments = [Moments(len(block), has_logs) for block in blocks]
        # Time is the outer loop, so that observations in a file are read once for all the blocks.
        for window in self.output.windows(self.observations.snapshots):
            points, observed = self._observed(ObservationSlice(window))
            for block, sums in zip(blocks, moments, strict=True):
                sums.add(self._at_points(block, window, points), observed)
        parts = [
            sums.metrics() | self._own_scores(block) | {COUNT: sums.count}
            for block, sums in zip(blocks, moments, strict=True)
        ]
        names = (*self.metrics, COUNT)
        return {name: np.concatenate([part[name] for part in parts]) for name in names}

    def pieces(self, members: int) -> list[ObservationSlice]:
        """All the observations, in parts that fit in memory for this many members."""
        width = max(VALUES_AT_ONCE // members, 1)
        return [
            ObservationSlice(rows, slice(first, first + width))
            for rows in self.output.windows(self.observations.snapshots)
            for first in range(0, int(self.observations.present[rows].sum()), width)
        ]

    def score_ensemble(
        self,
        members: Positions,
        interval: float,
        errors: MemberErrors | None,
        piece: ObservationSlice,
    ) -> dict[str, float]:
        points, observed = self._observed(piece)
        simulated, done = np.empty((len(members), len(observed))), 0
        for block in self.output.by_block(members):
            values = self._at_points(block, piece.rows, points)
            simulated[done : done + len(values)] = values
            done += len(values)
        if errors:
            column = self.observations.scales
            scales = column.read(piece.rows).ravel()[points] if column else None
            simulated = errors.add(simulated, members, scales)
        return ensemble_sums(simulated, observed, interval)

    def at_observations(self, members: Positions) -> Floats:
        """By rising member and present observation. All of that is held at once, so thin first."""
        windows = self.output.windows(self.observations.snapshots)
        points = [(rows, self._observed(ObservationSlice(rows))[0]) for rows in windows]
        blocks = self.output.by_block(members)
        return np.block([[self._at_points(block, *each) for each in points] for block in blocks])

    def _own_scores(self, block: MemberProgress) -> dict[str, Floats]:
        scores = {metric.name: np.full(len(block), np.nan) for metric in self.own_metrics}
        stride = max(VALUES_AT_ONCE // self.observations.used, 1)
        for first in range(0, len(block) if scores else 0, stride):
            parts = zip(*self._series(block[first : first + stride]), strict=True)
            simulated, observed = (np.concatenate(each, axis=-1) for each in parts)
            for row, series in enumerate(simulated, first):
                valid = np.isfinite(series)
                for metric in self.own_metrics if valid.any() else ():
                    scores[metric.name][row] = metric(series[valid], observed[valid])
        return scores

    def _series(self, block: MemberProgress) -> Iterator[tuple[Floats, Floats]]:
        for window in self.output.windows(self.observations.snapshots):
            points, observed = self._observed(ObservationSlice(window))
            yield self._at_points(block, window, points), observed

    def _at_points(self, block: MemberProgress, window: slice, points: Positions) -> Floats:
        values = self.simulated_at(block, window)
        values = values.reshape(len(values), -1)
        return values if len(points) == values.shape[1] else values.take(points, axis=1)

    def _observed(self, piece: ObservationSlice) -> tuple[Positions, Floats]:
        values = self.observations.source.read(piece.rows).ravel()
        points = np.flatnonzero(~np.isnan(values))[piece.pairs]
        return points, values[points]

    def simulated_at(self, block: MemberProgress, window: slice) -> Floats:
        """By member, then by row and column of the observations."""
        observations = self.observations
        values = self.output.at_snapshots(block, observations.snapshots[window])
        if self.output.clock_dim in self.output.catalog.interval_ends:
            # The sum of a member that stopped after ten days is not that of the month.
            values[block.last_step[:, None] < observations.steps[window]] = np.nan
        for dim, sought in observations.own_labels.items():
            from prefect_ensemble.study.observations.own_labels import pick

            own = replace(self.output, name=dim).floats(block)
            values = pick(sought, values, own, 2 + list(self.output.sizes).index(dim))
        for axis, positions in enumerate(observations.positions, 2):
            if not np.array_equal(positions, np.arange(values.shape[axis])):
                values = values.take(positions, axis)
        return values.reshape(*values.shape[:2], -1)


def compare(
    place: Place,
    catalog: Catalog,
    spec: ValidationSet,
    folder: Path,
    scale_column: str | None = None,
) -> list[Comparison]:
    """A comparison for each variable of a set."""
    from prefect_ensemble.study.observations.matching import Axes
    from prefect_ensemble.study.observations.opening import open_observations

    comparisons = []
    time_attributes = catalog.arrays["time"].attributes if "time" in catalog.arrays else {}
    varied = [
        name for name, stored in catalog.columns.items() if not catalog.arrays[stored].dims[1:]
    ]
    parameters = dict(catalog.scalars) | dict.fromkeys({*varied} - {"replicate"})
    with under(f"validation.{spec.name}"):
        own_metrics = load_own_metrics(spec, folder)
        for variable in spec.compare:
            # Any set may repeat readings that a filter has taken in, so all meet the forecast.
            forecasts = (n for n in catalog.outputs if n.endswith(forecast_name("", variable)))
            name = next(forecasts, variable) if catalog.is_filtered else variable
            output = OutputReader.of_numbers(place, catalog, name)
            steps = catalog.snapshot_steps[output.clock_dim] if output.clock_dim else None
            ends = whole_ends_of(catalog.schedules.get(output.clock_dim or ""), catalog.clock)
            own = {
                dim: partial(_labels_of_members, OutputReader.of_numbers(place, catalog, dim))
                for dim in output.sizes
                if dim in catalog.outputs
            }
            labels = _shared_labels(output) | dict.fromkeys(own)
            axes = Axes(catalog.clock, steps, labels, time_attributes, ends, own, parameters)
            observations = open_observations(spec, variable, folder, axes, scale_column)
            comparisons.append(
                Comparison(
                    spec.name, variable, output, observations, spec.member_metrics, own_metrics
                )
            )
    return comparisons


def _labels_of_members(index: OutputReader) -> Iterator[Floats]:
    for block in index.by_block(np.arange(index.catalog.members)):
        yield from index.floats(block)[block.has_end]


def _shared_labels(output: OutputReader) -> dict[str, NDArray[Any] | int | None]:
    catalog = output.catalog
    labels: dict[str, NDArray[Any] | int | None] = {}
    for dim, size in output.sizes.items():
        name = "time" if dim == catalog.main_clock_dim else dim
        is_shared = dim in catalog.arrays and dim not in catalog.outputs
        labels[name] = catalog.arrays[dim].read(output.place) if is_shared else size
    return labels
