"""The report that a run leaves in the Prefect UI."""

import functools
import shlex

from prefect_ensemble.analysis.overview import Overview
from prefect_ensemble.analysis.plots.ensemble import draw_ensemble, usual_variables
from prefect_ensemble.analysis.plots.parts import COLOURS, to_png
from prefect_ensemble.analysis.plots.sample import StoreSample
from prefect_ensemble.analysis.scoring.scorecard import picture_place, read_scorecard
from prefect_ensemble.analysis.selection import scenario_parameters
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.integration.exports import RunExport
from prefect_ensemble.integration.reports.artifacts import publish, safely
from prefect_ensemble.integration.reports.markdown import code_block, escape, image, table
from prefect_ensemble.integration.reports.results import (
    publish_results,
    results_notice,
    results_text,
)
from prefect_ensemble.integration.reports.scores import best_of_run, filter_report
from prefect_ensemble.integration.reports.story import (
    estimates,
    own_members,
    settings,
    stopping_short,
    story,
)
from prefect_ensemble.integration.reports.thresholds import thresholds_report
from prefect_ensemble.integration.reports.what_if import comparison, what_if_notice
from prefect_ensemble.integration.run_context import RunContext
from prefect_ensemble.io.durations import spell_duration
from prefect_ensemble.io.wording import counted
from prefect_ensemble.study.observations.matched import Floats

_MOST_SCENARIOS = 24
_MOST_VARIABLES = 40
_LONGEST_ERROR = 300
_SETTINGS = ("Setting", "Value", "Units")
_NO_PICTURE = "Nothing new was computed, so no picture was drawn."


def publish_report(
    run: Run,
    summary: Summary,
    context: RunContext,
    *,
    continued: dict[int, int],
    exported: str,
    draws: bool,
) -> None:
    """Publish a run's numbers, and the report that takes the place of the scores so far."""
    name, store = run.study.name, summary.store
    subject, title = context.subject(name), name + ": what-if" * context.is_what_if
    opening = f"from prefect_ensemble import open_results\n\nds = open_results({store!r})"
    has_results = bool(summary.computed or summary.cached)
    estimated = functools.cache(lambda: estimates(run))
    parts = [
        f"# {escape(title)}",
        *_notices(context),
        safely("description", lambda: escape(story(run, continued))),
        _counts(summary),
        f"> **Warning.** {escape(summary.describe_nonfinite())}" * bool(summary.nonfinite),
    ]
    if has_results:
        publish_results(subject, lambda: _results(run, title, estimated()))
        parts.append(results_notice(subject))
    parts.append(exported)
    if has_results and (find_own := context.own_members):
        what_if, by = (run.place, own_members(run)), _scenarios(run, len(COLOURS))
        parts.append(safely("comparison", lambda: comparison(run.study, what_if, find_own(), by)))
    if run.study.validation:
        parts.append(safely("scores", lambda: _scores(run, summary)))
    if has_results and draws:
        parts.append(safely("probabilities", lambda: _probabilities(run)))
        parts += ["## This run's members", safely("picture", lambda: _picture(run))]
    parts += [
        _NO_PICTURE * (has_results and not draws),
        *_failures(summary),
        "## The store",
        escape(f"{store} holds {counted(run.catalog.members, 'member')}."),
        safely("ends of the members", lambda: escape(stopping_short(run))),
        _variables(run),
        "To open it in Python:",
        code_block(opening, "python"),
        "To draw it to a file:",
        code_block(f"prefect-ensemble plot {shlex.quote(store)}"),
        "## Settings",
        safely("settings", lambda: table(_SETTINGS, settings(run, estimated()))),
    ]
    so_far = "scores" if run.study.validation else None
    description = escape(f"{'What-if' if context.is_what_if else 'Report'}. {summary}")
    publish("\n\n".join(filter(None, parts)), subject, "report", description, replaces=so_far)


def export_notice(export: RunExport, folder: str, names: list[str]) -> str:
    """Say where a run was exported to, with a link to each file if the folder is served."""
    files = [
        f"[{escape(name)}](<{link}>)" if (link := export.link(folder, name)) else escape(name)
        for name in names
    ]
    location = code_block(f"{export.root}/{folder}")
    return f"This run is exported as {', '.join(files)}, in:\n\n{location}"


def _notices(context: RunContext) -> list[str]:
    notices = [f"> **Warning.** {escape(each)}" for each in context.warnings]
    if context.is_what_if:
        alone = " It has a store of its own, and no other run follows from it." * context.advances
        notices.append(what_if_notice(context.details) + alone)
    elif context.is_behind:
        notices.append("> This run ends before the present, so no other run follows from it.")
    return notices


def _results(run: Run, title: str, estimated: dict[str, Floats]) -> str:
    overview = Overview(run.place, own_members(run), _scenarios(run, _MOST_SCENARIOS))
    # A filter's own store has its estimates among its outputs.
    estimated = {} if run.catalog.is_filtered else estimated
    return results_text(f"Results of {title}", overview, run.study, estimated)


def _scores(run: Run, summary: Summary) -> str:
    card, own = read_scorecard(run.place, run.study), own_members(run)
    picture = picture_place(run.place)
    png = picture.volume.get(picture.name) if card.picture else None
    if run.study.assimilate:
        return filter_report(card, run.study.assimilate, summary.replaced, png)
    ours = card if run.plan.selected is None else read_scorecard(run.place, run.study, among=own)
    return best_of_run(ours, card, png)


def _variables(run: Run) -> str:
    catalog = run.catalog
    names = [*(n for n in catalog.outputs if n not in catalog.usual_sizes), *catalog.derived]
    rows = [
        (
            array.name,
            ", ".join(f"{dim} {size:,}" for dim, size in zip(array.dims, array.shape, strict=True)),
            array.attributes.get("units", ""),
        )
        for array in (catalog.arrays[name] for name in names[:_MOST_VARIABLES])
    ]
    more = len(names) - len(rows)
    return table(["Variable", "Dimensions", "Units"], rows) + f"\n\nAnd {more:,} more." * bool(more)


def _counts(summary: Summary) -> str:
    counts = {
        "Members": summary.members,
        "Computed now": summary.computed,
        "Already stored": summary.cached,
        "Failed": summary.failed,
    } | ({"Not run": summary.pending} if summary.pending else {})
    counts |= {"With NaN or infinity": summary.nonfinite} if summary.nonfinite else {}
    cells = {heading: f"{count:,}" for heading, count in counts.items()}
    cells["Time taken"] = spell_duration(summary.seconds)
    if summary.computed:
        cells["Per member"] = spell_duration(summary.seconds / (summary.computed + summary.failed))
    return table(list(cells), [list(cells.values())])


def _probabilities(run: Run) -> str:
    if not any("thresholds" in run.catalog.arrays[name].attributes for name in run.catalog.outputs):
        return ""
    return thresholds_report(Overview(run.place, own_members(run), _scenarios(run, len(COLOURS))))


def _picture(run: Run) -> str:
    by = _scenarios(run, len(COLOURS))
    sample = StoreSample(run.place, own_members(run), by=by)
    if not sample.drawable:
        return "No output holds real numbers, so there is no picture."
    # The UI shows a report in a narrow column.
    picture = image(to_png(draw_ensemble(sample, most_columns=2)), "The ensemble")
    if others := sample.drawable[len(usual_variables(sample)) :]:
        picture += f"\n\nNot drawn: {escape(', '.join(others))}."
    if by and (pooled := [name for name in _varied(run) if name not in by]):
        picture += f"\n\nEach group pools all its values of {escape(', '.join(pooled))}."
    return picture


def _scenarios(run: Run, most: int) -> list[str]:
    return scenario_parameters(run.study, run.experiment.members, most)


def _varied(run: Run) -> list[str]:
    columns = run.experiment.members.columns
    return [name for name in run.study.sweep if (columns[name] != columns[name][:1]).any()]


def _failures(summary: Summary) -> list[str]:
    if not summary.failures:
        return []
    rows = [
        (each.member, each.parameters, each.error.partition("\n")[0][:_LONGEST_ERROR])
        for each in summary.failures
    ]
    first, more = summary.failures[0], summary.failed - len(rows)
    return [
        "## Failed members",
        table(["Member", "Parameters", "Error"], rows),
        f"And {more:,} more: the store's variable `error` has them all." if more else "",
        f"The whole error of member {first.member}:",
        code_block(first.error),
    ]
