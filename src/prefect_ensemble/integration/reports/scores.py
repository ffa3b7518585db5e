"""Scores, calibrations and Sobol indices as Markdown."""

from typing import TYPE_CHECKING, Any

from prefect_ensemble.analysis.scoring.live import Reading
from prefect_ensemble.analysis.scoring.scorecard import Scorecard, ScoredMember, brief, by_output
from prefect_ensemble.integration.reports.markdown import escape, image, table

if TYPE_CHECKING:
    from prefect_ensemble.analysis.search.sensitivity import Indices, SensitivityResult


def live_report(reading: Reading) -> str:
    rows = [
        (name, brief(best), brief(median), f"{members:,}", f"{observations:,}")
        for name, best, median, members, observations in reading.standings
    ]
    return "# Scores so far\n\n" + table(
        ["score", "best", "median", "members", "observations"], rows
    )


def scores_report(card: Scorecard, png: bytes | None) -> str:
    parts = ["# Scores", *(escape(tally) for tally in card.observations)]
    if card.best:
        parts += [f"## The best members, by {escape(card.objective)}", *_best_tables(card.best)]
    if card.ensemble:
        values = [(name, brief(value)) for name, value in card.ensemble.items()]
        parts += ["## The ensemble", table(["score", "value"], values)]
    if png:
        parts += [image(png, "Observations over the ensemble"), escape(card.picture)]
    return "\n\n".join(parts)


def _best_tables(best: list[ScoredMember]) -> list[str]:
    """The parameters, then a table for each set and variable: the UI's column is narrow."""

    def listing(rows: list[dict[str, Any]]) -> str:
        pairs = zip(best, rows, strict=True)
        cells = [[each.member, *map(brief, row.values())] for each, row in pairs]
        return table(["member", *rows[0]], cells)

    parts = [listing([each.parameters for each in best])]
    scores = [by_output(each.scores) for each in best]
    for output in scores[0]:
        parts += [f"### {escape(output)}", listing([each[output] for each in scores])]
    return parts


def sensitivity_report(result: "SensitivityResult", png: bytes) -> str:
    parts = ["# Sobol indices", *map(escape, result.caveats)]
    for indices in result.indices:
        parts += [f"## {escape(indices.quantity)}", _indices_table(indices)]
    return "\n\n".join([*parts, image(png, "Sobol indices"), escape(result.picture)])


def _indices_table(indices: "Indices") -> str:
    header, *rows = indices.rows()
    return table(header, rows) if rows else "It is the same for every member."
