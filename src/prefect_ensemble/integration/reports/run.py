"""The report that a run leaves in the Prefect UI."""

import contextlib
import importlib
import shlex
from collections.abc import Callable

import numpy as np

from prefect_ensemble.analysis.plots.ensemble import draw_ensemble, usual_variables
from prefect_ensemble.analysis.plots.parts import to_png
from prefect_ensemble.analysis.plots.sample import StoreSample
from prefect_ensemble.analysis.scoring.scorecard import picture_place, read_scorecard
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.integration.reports.artifacts import publish, withdraw
from prefect_ensemble.integration.reports.markdown import code_block, escape, image, table
from prefect_ensemble.integration.reports.scores import best_of_run, filter_report
from prefect_ensemble.integration.reports.story import settings, story
from prefect_ensemble.integration.reports.thresholds import thresholds_report
from prefect_ensemble.integration.run_context import RunContext
from prefect_ensemble.io.durations import spell_duration
from prefect_ensemble.io.wording import counted
from prefect_ensemble.model.values import distinct
from prefect_ensemble.study.observations.matched import Positions

_MOST_GROUPS = 6
_MOST_VARIABLES = 40
_LONGEST_ERROR = 300
_NO_PICTURE = "Nothing new was computed, so no picture was drawn."


def prepare_to_draw(done: float, total: int) -> None:
    """A listener: matplotlib is imported once the workers are busy, and this process is not."""
    with contextlib.suppress(Exception):  # a fault shows when the picture is drawn
        importlib.import_module("matplotlib.figure")
        importlib.import_module("matplotlib.backends.backend_agg")


def publish_report(run: Run, summary: Summary, run_context: RunContext, *, draws: bool) -> None:
    """One artifact, which takes the place of the scores that were shown along the way."""
    name, store = run.study.name, summary.store
    opening = f"from prefect_ensemble import open_results\n\nds = open_results({store!r})"
    has_results = bool(summary.computed or summary.cached)
    parts = [
        f"# {escape(name)}{': what-if' * run_context.is_what_if}",
        *_notices(run_context),
        _safely("description", lambda: escape(story(run))),
        _counts(summary),
        f"> **Warning.** {escape(summary.describe_nonfinite())}" * bool(summary.nonfinite),
        _safely("scores", lambda: _scores(run, summary)) if run.study.validation else "",
        _safely("probabilities", lambda: _probabilities(run)) if has_results and draws else "",
        "## This run's members" * has_results,
        (_safely("picture", lambda: _picture(run)) if draws else _NO_PICTURE)
        if has_results
        else "",
        *_failures(summary),
        "## The store",
        escape(f"{store} holds {counted(run.catalog.members, 'member')}."),
        _variables(run),
        "To open it in Python:",
        code_block(opening, "python"),
        "To draw it to a file:",
        code_block(f"prefect-ensemble plot {shlex.quote(store)}"),
        "## Settings",
        table(["Setting", "Value", "Units"], settings(run)),
    ]
    if run.study.validation:
        withdraw(name, "scores")
    description = escape(f"{'What-if' if run_context.is_what_if else 'Report'}. {summary}")
    publish("\n\n".join(filter(None, parts)), name, run_context.report_kind, description)


def _safely(what: str, write: Callable[[], str]) -> str:
    """The results are safe by now, so no fault here may fail the run."""
    try:
        return write()
    except Exception as error:
        return f"The {what} could not be shown: {escape(error)}"


def _notices(run_context: RunContext) -> list[str]:
    notices = [f"> **Warning.** {escape(each)}" for each in run_context.warnings]
    if run_context.is_what_if:
        notices.append(
            "> **This is a what-if.** It has a store of its own. The study's store is as it was, "
            "and no other run follows from this one."
        )
    return notices + [escape(f"Asked for: {'; '.join(run_context.details)}.")] * bool(
        run_context.details
    )


def _own_members(run: Run) -> Positions | None:
    """None if they are all that the store has."""
    return None if run.plan.selected is None else np.flatnonzero(run.plan.selected)


def _scores(run: Run, summary: Summary) -> str:
    card, own = read_scorecard(run.place, run.study), _own_members(run)
    picture = picture_place(run.place)
    png = picture.volume.get(picture.name) if card.picture else None
    if run.study.assimilate:
        return filter_report(card, run.study.assimilate, summary.replaced, png)
    ours = card if own is None else read_scorecard(run.place, run.study, among=own)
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
    """Not of a filter's course, which is the past."""
    attributes = (run.catalog.arrays[name].attributes for name in run.catalog.outputs)
    if run.study.assimilate or not any("thresholds" in each for each in attributes):
        return ""
    by = _scenario(run)
    return thresholds_report(run.place, StoreSample(run.place, _own_members(run), by=by), by)


def _picture(run: Run) -> str:
    sample = StoreSample(run.place, _own_members(run), by=_scenario(run))
    if not sample.drawable:
        return "No output holds real numbers, so there is no picture."
    # The UI shows a report in a narrow column.
    picture = image(to_png(draw_ensemble(sample, most_columns=2)), "The ensemble")
    if others := sample.drawable[len(usual_variables(sample)) :]:
        picture += f"\n\nNot drawn: {escape(', '.join(others))}."
    return picture


def _scenario(run: Run) -> str | None:
    """The parameter that the study varies over the fewest values, if those are few."""
    counts = {
        name: len(distinct(column))
        for name, column in run.experiment.members.columns.items()
        if name != "replicate" and column.ndim == 1
    }
    few = [name for name, count in counts.items() if 1 < count <= _MOST_GROUPS]
    return min(few, key=counts.__getitem__, default=None)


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
