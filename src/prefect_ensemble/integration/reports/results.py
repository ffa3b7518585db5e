"""A run's numbers, as text that pastes into a spreadsheet.

Prefect's UI offers no download, but a code block keeps its tabs.
"""

import calendar
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.overview import MOST_BYTES, Overview, Quantities
from prefect_ensemble.analysis.scoring.metrics import ranked_by
from prefect_ensemble.integration.reports.artifacts import publish, safely
from prefect_ensemble.integration.reports.markdown import artifact_key, code_block, escape
from prefect_ensemble.io.spreadsheets import escape_formulas
from prefect_ensemble.io.wording import counted, with_units
from prefect_ensemble.redaction.values import shown
from prefect_ensemble.store.catalog import Catalog, read_catalog
from prefect_ensemble.store.derived import read_derived
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.status import STATUS_NAMES
from prefect_ensemble.study.observations.matched import Positions
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.validation_check import objective_of

MOST_CELLS = 40_000
"""Of one table. That is about 400 kB, which the UI shows at once."""
MOST_COLUMNS = 100
MOST_CHARACTERS = 1_000_000
"""Of one table, in case its cells hold long text."""

_MOST_CLOCKS = 3
_LONGEST_TEXT = 200
_MONTHS = "|".join([*calendar.month_name[1:], "Sept", *calendar.month_abbr[1:]])
# A leading quote would swallow the cells after it. 007, (3), $5, 1-2, MAR 1 and TRUE would become
# numbers or dates: all that has digits, and no letters but those of a number or a date.
_MISREAD = re.compile(
    rf"""["']|(?:true|false)$|(?=.*\d)(?:[\W\d]|(?<=\d)[et](?=[-+\d])|{_MONTHS}|[ap]m)*+$""",
    re.IGNORECASE,
)
_STATISTICS = ("median", "5%", "95%")

Columns = Mapping[str, NDArray[Any]]


class _Label(str):
    """A label of the clock, which a spreadsheet should read as a number or a date."""

    __slots__ = ()


def publish_results(subject: str, write: Callable[[], str]) -> None:
    publish(safely("results", write), subject, "results", "Results, to paste into a spreadsheet")


def results_notice(subject: str) -> str:
    """Say in a report where its numbers are."""
    key = artifact_key(subject, "results")
    return f"The numbers are in this run's artifact `{key}`, ready for a spreadsheet."


def publish_store_results(subject: str, place: Place, study: Study) -> None:
    """Publish the results of all of a store's members, such as those of a search."""

    def write() -> str:
        everyone = Overview(place, np.arange(read_catalog(place).members))
        return results_text(f"Results of {subject}", everyone, study, {})

    publish_results(subject, write)


def results_text(title: str, overview: Overview, study: Study, estimates: Columns) -> str:
    """Write the artifact. `estimates` replace the parameters of the same names."""
    clocks: dict[str, list[Quantities]] = {}
    for each in overview.outputs:
        if each.time_dim:
            clocks.setdefault(each.time_dim, []).append(each)
    series = list(clocks.values())
    omitted = [each.output.name for outputs in series[_MOST_CLOCKS:] for each in outputs]
    parts = [
        f"# {escape(title)}",
        "Click before a table's first word, shift-click after its last, and copy. Paste that into "
        "a spreadsheet as plain text: Ctrl+Shift+V, or Ctrl+Alt+Shift+V in LibreOffice. Decimals "
        "have a point.",
        *(part for outputs in series[:_MOST_CLOCKS] for part in _over_time(overview, outputs)),
        *_members(overview, study, estimates),
    ]
    if left_out := [*overview.left_out, *omitted]:
        names = ", ".join(left_out[:MOST_COLUMNS])
        parts.append(f"**Cut:** there is no room for all of {escape(names)}.")
    parts.append(escape(f"The store has every value: {overview.place.location}"))
    return "\n\n".join(parts)


def pasteable(rows: Iterable[Sequence[object]]) -> str:
    """Join cells with tabs. A spreadsheet takes the numbers for numbers, and computes nothing."""
    return "\n".join("\t".join(map(_cell, row)) for row in rows)


def _cell(value: object) -> str:
    if isinstance(value, float) and not math.isinf(value):
        return "" if math.isnan(value) else f"{value:.10g}"
    if isinstance(value, int | _Label):
        return str(value)
    text = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value)).split())
    text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
    text = f"'{text}" if _MISREAD.match(text) else text
    # Some spreadsheets divide pasted text at commas too.
    return ",".join(map(escape_formulas, text.split(",")))


def _over_time(overview: Overview, outputs: list[Quantities]) -> Iterator[str]:
    first, catalog = outputs[0], overview.catalog
    unit = catalog.clock.unit if catalog.clock.origin is None else None
    header = [_heading(catalog, name) for name in overview.by]
    header.append(with_units(str(first.time_dim), unit))
    for each in outputs:
        header += [f"{name}: {kind}" for name in each.names for kind in _STATISTICS]
        header.append(f"{each.output.name}: members")
    most = MOST_CELLS // len(header) // len(overview.scenarios)
    times = min((overview.some_times(each, most) for each in outputs), key=len)
    labels, rows, is_sampled = list(map(_Label, first.labels(times))), [header], False
    for bands in zip(*(overview.bands(each, times) for each in outputs), strict=True):
        columns: list[list[Any]] = [labels]
        for _, band in bands:
            columns += [*band.values.reshape(-1, len(times)).tolist(), band.counts.tolist()]
            is_sampled |= band.is_sampled
        scenario = list(map(shown, overview.by, bands[0][0]))
        rows += [[*scenario, *row] for row in zip(*columns, strict=True)]
    by = f", for each {' and '.join(overview.by)}" * bool(overview.by)
    yield f"## Over {escape(first.time_dim)}"
    yield escape(f"The median and the middle 90% of the members that have a value{by}.")
    if len(times) < first.times:
        yield f"**Cut:** these are {len(times):,} of the {first.times:,} times, evenly spaced."
    if is_sampled:
        yield "**Cut:** the bands are of a random sample of the members, which the table counts."
    yield from _block(rows)


def _members(overview: Overview, study: Study, estimates: Columns) -> Iterator[str]:
    place, catalog, everyone = overview.place, overview.catalog, overview.progress.members
    named = [n for n in catalog.labels if n != "member" and catalog.arrays[n].dims == ("member",)]
    derived = read_derived(place, catalog) if study.validation else {}
    scores = {name: each for name, each in derived.items() if each.values.ndim}
    width = 2 + len(named) + len(scores) + sum(len(each.names) for each in overview.outputs)
    order, which = np.arange(len(everyone)), "first"
    if scores and not catalog.is_filtered and str(objective_of(study)) in scores:
        ranked = ranked_by(objective_of(study), scores)
        best = np.searchsorted(everyone, ranked[np.isin(ranked, everyone)])
        order, which = np.concatenate([best, np.setdiff1d(order, best)]), "best"
    rows = np.sort(_affordable(overview, order[: MOST_CELLS // min(width, MOST_COLUMNS)]))
    chosen = overview.progress[rows]
    columns = [("member", chosen.members.tolist())]
    for name in named:
        stored = catalog.arrays[name].take(place, [chosen.members])
        values = estimates[name][rows] if name in estimates else stored
        if name != "replicate" or values.any():
            columns.append((_heading(catalog, name), [shown(name, x) for x in values.tolist()]))
    columns.append(("status", [STATUS_NAMES[code] for code in chosen.status]))
    for name, score in scores.items():
        columns.append((_heading(catalog, name), score.values[chosen.members].tolist()))
    for each in overview.outputs:
        names = [name + ": last" * bool(each.time_dim) for name in each.names]
        columns += zip(names, each.last_values(chosen).tolist(), strict=True)
    yield "## Members"
    yield f"Each member's parameters{', scores' * bool(scores)} and last values."
    if len(rows) < len(everyone):
        yield f"**Cut:** these are the {which} {len(rows):,} of {counted(len(everyone), 'member')}."
    if len(columns) > MOST_COLUMNS:
        yield f"**Cut:** these are the first {MOST_COLUMNS} of {len(columns):,} columns."
    header, cells = zip(*columns[:MOST_COLUMNS], strict=True)
    yield from _block([header, *zip(*cells, strict=True)])


def _affordable(overview: Overview, rows: Positions) -> Positions:
    """Keep as many of the first rows as lie in few enough chunks."""
    costs = (each.block_bytes(np.arange(1)) for each in overview.outputs)
    blocks = max(MOST_BYTES // max(costs, default=1), 1)
    block_of = overview.progress.members[rows] // overview.catalog.block
    firsts = np.sort(np.unique(block_of, return_index=True)[1])
    return rows[: firsts[blocks]] if len(firsts) > blocks else rows


def _heading(catalog: Catalog, name: str) -> str:
    return with_units(name, catalog.arrays[catalog.columns.get(name, name)].attributes.get("units"))


def _block(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    text = pasteable(rows)
    if len(text) > MOST_CHARACTERS:
        text = text[:MOST_CHARACTERS].rpartition("\n")[0]
        kept = text.count("\n")
        yield f"**Cut:** these are the first {kept:,} of {len(rows) - 1:,} rows."
    yield code_block(text)
