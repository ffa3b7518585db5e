"""Scores, sensitivity indices and posteriors as Markdown."""

from prefect_ensemble.analysis.scoring.live import Reading
from prefect_ensemble.analysis.scoring.scorecard import Scorecard, ScoredMember, brief, by_output
from prefect_ensemble.integration.reports.markdown import escape, image, table
from prefect_ensemble.study.options import Assimilate

_BEST_OF_EACH = 5


def live_report(reading: Reading) -> str:
    rows = [
        (name, brief(best), brief(median), f"{members:,}", f"{observations:,}")
        for name, best, median, members, observations in reading.standings
    ]
    return "# Scores so far\n\n" + table(
        ["score", "best", "median", "members", "observations"], rows
    )


def scores_report(card: Scorecard, png: bytes | None) -> str:
    """For a flow that scores a store and runs no members of its own."""
    return _scores("# Scores", card, {"the store": card.best}, png)


def best_of_run(run: Scorecard, store: Scorecard, png: bytes | None) -> str:
    """The part of a run's report that compares with observations."""
    groups = {"this run": run.best[:_BEST_OF_EACH], "the store": store.best[:_BEST_OF_EACH]}
    if run is store:
        groups = {"this run and the store": store.best}
    return _scores("## Fit to the observations", store, groups, png)


def filter_report(card: Scorecard, section: Assimilate, replaced: int, png: bytes | None) -> str:
    """The part of a run's report that shows how well a filter forecasts."""
    updated = f", and updates {', '.join(section.update)}" * bool(section.update)
    times = "once" if replaced == 1 else f"{replaced:,} times"
    parts = [
        "## The filter",
        escape(
            f"{'A Kalman' if section.method == 'kalman' else 'A particle'} filter takes in "
            f"{', '.join(section.observations)}{updated}. The forecast is the ensemble before each "
            "update, and the analysis is that after it."
        ),
        f"Since the store began, a member that failed has been replaced {times}."
        if replaced
        else "No member has failed and been replaced since the store began.",
        image(png, "Forecasts, analyses and their reliability") if png else "",
    ]
    return "\n\n".join([*filter(None, parts), *_ensemble_and_tallies(card)])


def _scores(
    heading: str, card: Scorecard, groups: dict[str, list[ScoredMember]], png: bytes | None
) -> str:
    parts = [heading]
    for subject, best in groups.items():
        found = f"{best[0]}, with {brief(best[0].scores[card.objective])}" if best else "none"
        parts.append(escape(f"Best of {subject}, by {card.objective}: {found}."))
    if png:
        parts.append(image(png, "Observations over the ensemble"))
    if png and len(groups) > 1:
        parts.append("This picture is of the whole store, with the store's best member.")
    if card.best:
        parts.append(_best_table(groups, card.best[0]))
    return "\n\n".join([*parts, *_ensemble_and_tallies(card)])


def _ensemble_and_tallies(card: Scorecard) -> list[str]:
    rows = [(name, brief(value)) for name, value in card.ensemble.items()]
    return [table(["the ensemble", "score"], rows)] * bool(rows) + [*map(escape, card.observations)]


def _best_table(groups: dict[str, list[ScoredMember]], first: ScoredMember) -> str:
    """The UI's column is narrow, so one set and variable is not named over every score."""
    outputs = by_output(first.scores)
    scores = [name.replace("__", " ") for name in first.scores]
    header = ["best of", "member", *first.parameters]
    header += next(iter(outputs.values())) if len(outputs) == 1 else scores
    rows = [
        [subject, each.member, *map(brief, [*each.parameters.values(), *each.scores.values()])]
        for subject, best in groups.items()
        for each in best
    ]
    start = 0 if len(groups) > 1 else 1
    return table(header[start:], [row[start:] for row in rows])
