"""The report of a calibration, a sensitivity analysis or a posterior, as Markdown."""

from collections.abc import Mapping

from prefect_ensemble.analysis.search.result import SearchResult, Table
from prefect_ensemble.integration.reports.markdown import code_block, escape, image, table

_CAPTIONS = {
    "front": "The members that no other beats, among the rest.",
    "scores": "The observations over all the members that were tried, with the best one marked.",
    "indices": "How much each parameter matters, with confidence intervals.",
    "marginals": "Each parameter's posterior against its prior.",
    "pairs": "The parameters in pairs. A slanted cloud means that one can make up for the other.",
    "fields": "The mean and the spread of each array parameter.",
    "residuals": "The residuals, which show no pattern if the errors are as declared.",
    "predictive": "The predictions over the observations. The grey band includes their error.",
}


def search_report(title: str, result: SearchResult, pictures: Mapping[str, bytes]) -> str:
    tables = result.findings()
    parts = [f"# {title}", *(f"**Warning:** {escape(text)}" for text in result.warnings)]
    parts += map(escape, str(result).splitlines())
    parts += [_captioned(each) for each in tables if not each.is_detail]
    for kind, png in pictures.items():
        parts += [image(png, kind), escape(_CAPTIONS.get(kind, f"The {kind}."))]
    parts += [_captioned(each) for each in tables if each.is_detail]
    places = code_block("\n".join([result.store, *result.pictures.values()]))
    made = f"The method was {escape(result.method)}. The members and the pictures are at:"
    return "\n\n".join([*parts, "## Results", made, places])


def _captioned(shown: Table) -> str:
    header, *rows = shown.rows
    return f"## {escape(shown.caption)}\n\n{table(header, rows) if rows else escape(header[0])}"
