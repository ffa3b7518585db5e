"""How likely each series is to pass the `thresholds` among its attributes, such as a flood's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from prefect_ensemble.analysis.overview import Overview, snapshots_until
from prefect_ensemble.analysis.plots.parts import COLOURS, label_x, literal, new_figure, to_png
from prefect_ensemble.analysis.plots.sample import StoreSample
from prefect_ensemble.integration.reports.markdown import escape, image, table
from prefect_ensemble.store.reader import OutputReader
from prefect_ensemble.study.observations.matched import Floats, Positions

_MOST_SERIES = 4
_MOST_LEVELS = 6


@dataclass(frozen=True)
class Exceedance:
    """How many of a scenario's members lie above each threshold."""

    ever: Positions
    members: int
    """Those that have any value. The others are neither above nor below."""
    shares: Floats
    """By threshold and time."""

    def describe(self, level: int) -> str:
        count, total = self.ever[level], self.members
        return f"{count / total:.1%} ({count:,} of {total:,})" if total else "none"


def series_with_thresholds(overview: Overview) -> list[OutputReader]:
    """List the series that declare thresholds. A filter's course is the past, so it has none."""
    outputs = (OutputReader(overview.place, overview.catalog, n) for n in overview.catalog.outputs)
    series = (each for each in outputs if each.clock_dim and not each.sizes)
    wanted = [each for each in series if "thresholds" in each.array.attributes]
    return [] if overview.catalog.is_filtered else wanted[:_MOST_SERIES]


def levels_of(output: OutputReader) -> dict[str, float]:
    """Give a series' thresholds, each under a name such as `above 20 m3/s`."""
    attributes = output.array.attributes
    levels = np.atleast_1d(attributes["thresholds"]).astype(float)[:_MOST_LEVELS].tolist()
    return {f"above {level:g} {attributes.get('units', '')}".strip(): level for level in levels}


def exceedance(output: OutputReader, members: Positions, until: int | None = None) -> Exceedance:
    """Count over all of these members, a chunk at a time."""
    levels = np.array(list(levels_of(output).values()))
    times = np.arange(snapshots_until(output, until))
    above, present = np.zeros((len(levels), len(times))), np.zeros(len(times))
    ever, total = np.zeros(len(levels), np.intp), 0
    for block in output.by_block(members):
        peaks = np.full(len(block), np.nan)
        for window in output.windows(times):
            values = output.floats(block, times[window])
            above[:, window] += np.count_nonzero(values > levels[:, None, None], axis=1)
            present[window] += np.count_nonzero(~np.isnan(values), axis=0)
            peaks = np.fmax(peaks, np.fmax.reduce(values, axis=1))
        ever += np.count_nonzero(peaks > levels[:, None], axis=1)
        total += int(np.count_nonzero(~np.isnan(peaks)))
    return Exceedance(ever, total, above / np.where(present, present, np.nan))


def thresholds_report(overview: Overview) -> str:
    """Write the part of a report on thresholds. It is empty if no series has any."""
    parts = []
    for output in series_with_thresholds(overview):
        levels = levels_of(output)
        found = {
            overview.names[scenario] or "all": exceedance(output, group.members)
            for scenario, group in overview.scenarios.items()
        }
        rows = [[name, *map(each.describe, range(len(levels)))] for name, each in found.items()]
        parts += [
            f"## Probability of high {escape(output.name)}",
            table(["members", *(f"ever {level}" for level in levels)], rows),
            image(_picture(output, list(levels), found), "The probability at each time"),
        ]
    return "\n\n".join(parts)


def _picture(output: OutputReader, levels: list[str], found: dict[str, Exceedance]) -> bytes:
    times = StoreSample(output.place).axis(str(output.clock_dim), np.arange(len(output.steps)))
    curves = {name: each.shares for name, each in found.items()}
    first, *others = curves.values()
    # One curve would hide the others.
    if others and all(np.array_equal(each, first, equal_nan=True) for each in others):
        curves = {"the same in every scenario": first}
    figure = new_figure(6.4, 2.2 * len(levels) + 0.6)
    for row, level in enumerate(levels):
        axes = figure.add_subplot(len(levels), 1, row + 1)
        for colour, (name, shares) in zip(COLOURS, curves.items(), strict=False):
            axes.plot(times.values, 100 * shares[row], color=colour, label=literal(name))
        axes.set_title(literal(f"{output.name} {level}"), fontsize=10, loc="left")
        axes.set(ylim=(-3, 103), ylabel="% of members")
        axes.spines[["top", "right"]].set_visible(False)
        label_x(axes, times.values, times.label)
    if others:
        below: Any = "outside lower center"  # which matplotlib's own types lack
        figure.legend(*axes.get_legend_handles_labels(), loc=below, ncols=2, frameon=False)
    return to_png(figure)
