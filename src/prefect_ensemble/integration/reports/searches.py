"""The report of a calibration, a sensitivity analysis or a posterior, as Markdown."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from prefect_ensemble.analysis.search.result import SearchResult, Table
from prefect_ensemble.analysis.search.search import Search
from prefect_ensemble.integration.reports.markdown import code_block, escape, image, table
from prefect_ensemble.integration.reports.results import results_notice
from prefect_ensemble.integration.reports.what_if import what_if_notice
from prefect_ensemble.io.wording import spell_value

_MOST_RANGES = 40
_CAPTIONS = {
    "front": "The members that no other beats, among the rest.",
    "scores": "The observations over all the members that were tried, with the best one marked.",
    "indices": "How much each parameter matters within its range, with confidence intervals.",
    "marginals": "Each parameter's posterior against its prior.",
    "pairs": "The parameters in pairs. A slanted cloud means that one can make up for the other.",
    "fields": "The mean and the spread of each array parameter.",
    "residuals": "The residuals, which show no pattern if the errors are as declared.",
    "predictive": "The predictions over the observations. The grey band includes their error.",
}


def search_report(
    search: Search[Any],
    result: SearchResult,
    pictures: Mapping[str, bytes],
    subject: str,
    what_if: Sequence[str],
) -> str:
    """Write the report. `subject` names its artifacts, and `what_if` lists its departures."""
    tables = result.findings()
    parts = [f"# {search.ending.capitalize()} of {escape(search.study.name)}"]
    parts += [what_if_notice(what_if)] * bool(what_if)
    parts += [f"> **Warning.** {escape(text)}" for text in result.warnings]
    parts += [*map(escape, str(result).splitlines()), results_notice(subject)]
    parts += [_captioned(each) for each in tables if not each.is_detail]
    parts += ["## Pictures"] * bool(pictures)
    for kind, png in pictures.items():
        parts += [escape(_CAPTIONS.get(kind, f"The {kind}.")), image(png, kind)]
    parts += [_captioned(each) for each in tables if each.is_detail]
    parts += ["## The store", escape(f"The members are in {result.store}")]
    if result.pictures:
        parts += ["The pictures lie beside it:", code_block("\n".join(result.pictures.values()))]
    return "\n\n".join([*parts, "## Settings", _settings(search, result)])


def _settings(search: Search[Any], result: SearchResult) -> str:
    ranges = getattr(search.study, search.section).ranges
    rows = [(name, _spell(given), result.units.get(name, "")) for name, given in ranges.items()]
    ending = [("method", result.method, ""), ("seed", str(search.study.seed), "")]
    return table(("Setting", "Value", "Units"), [*rows[:_MOST_RANGES], *ending])


def _spell(given: object) -> str:
    """Spell a range as a study does, but two bounds as `1 to 3`."""
    if isinstance(given, tuple | list):
        return " to ".join(map(spell_value, given))
    return json.dumps(given, default=str).replace('"', "")


def _captioned(shown: Table) -> str:
    header, *rows = shown.rows
    return f"## {escape(shown.caption)}\n\n{table(header, rows) if rows else escape(header[0])}"
