"""A what-if's result beside the study's own, with the differences."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from prefect_ensemble.analysis.overview import Overview
from prefect_ensemble.analysis.scoring.scorecard import brief, read_scorecard
from prefect_ensemble.integration.reports.markdown import escape, table
from prefect_ensemble.integration.reports.thresholds import (
    exceedance,
    levels_of,
    series_with_thresholds,
)
from prefect_ensemble.io.wording import counted
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.observations.matched import Positions
from prefect_ensemble.study.study import Study

_HEADING = "## Beside the study's own result"
_MOST_ROWS = 120
_MOST_TIMES = 2000

Selection = tuple[Place, Positions]
_Figures = dict[tuple[str, str], float]
"""By what each measures, and its scenario."""


def what_if_notice(details: Sequence[str]) -> str:
    return f"> **This is a what-if,** which departs from the study: {escape('; '.join(details))}."


def comparison(study: Study, what_if: Selection, own: Selection | None, by: Sequence[str]) -> str:
    """Write the part of a what-if's report that compares. `by` tells its scenarios apart."""
    if own is None:
        return (
            f"{_HEADING}\n\nThe study itself has no finished result yet. Run it with an untouched "
            "form, and then this what-if again, which computes nothing twice."
        )
    clock, other = (read_catalog(place).clock for place, _ in (what_if, own))
    # Or a shorter run would seem to lower the chance of a flood.
    is_cut = clock.steps != other.steps and clock.agrees_with(other)
    until = min(clock.steps, other.steps) if is_cut else None
    ours, theirs = Overview(*what_if, by, until), Overview(*own, by, until)
    if ours.names != theirs.names:
        ours, theirs = Overview(*what_if, (), until), Overview(*own, (), until)
    before, after = (dict(_figures(study, each)) for each in (theirs, ours))
    rows = [row if ours.by else [row[0], *row[2:]] for row in _rows(before, after, len(ours.names))]
    header = ["", *["scenario"] * bool(ours.by), "the study", "this what-if", "difference"]
    parts = [
        _HEADING,
        escape(f"The study has {_extent(theirs)}, and this what-if has {_extent(ours)}."),
        *([] if until is None else [escape(f"They are compared up to {clock.describe(until)}.")]),
        table(header, rows[:_MOST_ROWS]),
        *[f"And {len(rows) - _MOST_ROWS:,} more rows."] * (len(rows) > _MOST_ROWS),
        escape(f"The study's own members are in {theirs.place.location}"),
    ]
    return "\n\n".join(parts)


def _rows(before: _Figures, after: _Figures, scenarios: int) -> Iterator[list[str]]:
    """Yield a row for each figure and scenario, or one for all scenarios where they agree."""
    by_figure: dict[str, dict[str, tuple[str, ...]]] = {}
    for (figure, scenario), now in after.items():
        old = before.get((figure, scenario), math.nan)
        if not (math.isnan(now) or math.isnan(old)):
            cells = brief(old), brief(now), _difference(old, now)
            by_figure.setdefault(figure, {})[scenario] = cells
    for figure, found in by_figure.items():
        if len(found) == scenarios > 1 and len(alike := set(found.values())) == 1:
            yield [figure, "all", *alike.pop()]
        else:
            yield from ([figure, scenario, *cells] for scenario, cells in found.items())


def _extent(overview: Overview) -> str:
    clock, members = overview.catalog.clock, counted(len(overview.progress), "member")
    return f"{members} up to {clock.describe(clock.steps)}" if clock.steps else members


def _figures(study: Study, overview: Overview) -> Iterator[tuple[tuple[str, str], float]]:
    """Yield the numbers to compare, each under what it measures and its scenario."""
    for output in series_with_thresholds(overview):
        found = {
            key: exceedance(output, group.members, overview.until)
            for key, group in overview.scenarios.items()
        }
        for row, level in enumerate(levels_of(output)):
            for scenario, each in found.items():
                share = 100 * each.ever[row] / each.members if each.members else math.nan
                name = f"{output.name} ever {level} (% of members)"
                yield (name, overview.names[scenario]), round(float(share), 1)
    if study.validation and not overview.catalog.is_filtered and overview.until is None:
        for scenario, group in overview.scenarios.items():
            card = read_scorecard(overview.place, study, among=group.members)
            for best in card.best[:1]:
                score = best.scores[card.objective]
                key = f"best {card.objective}", overview.names[scenario]
                yield key, math.nan if score is None else score
    for quantities in overview.outputs:
        bands = dict(overview.bands(quantities, overview.some_times(quantities, _MOST_TIMES)))
        for row, name in enumerate(quantities.names):
            medians = {overview.names[key]: band.values[row, 0] for key, band in bands.items()}
            for label, course in medians.items():
                yield (f"{name}: median at the end", label), float(course[-1])
            for label, course in medians.items() if quantities.time_dim else ():
                yield (f"{name}: peak of the median", label), float(np.fmax.reduce(course))


def _difference(before: float, after: float) -> str:
    return "0" if math.isclose(before, after, rel_tol=1e-12) else f"{after - before:+.4g}"
