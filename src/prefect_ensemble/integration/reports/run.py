"""The report that a run leaves in the Prefect UI."""

import contextlib
import importlib
import shlex

import numpy as np

from prefect_ensemble.analysis.plots.ensemble import MOST_PANELS, draw_ensemble
from prefect_ensemble.analysis.plots.parts import to_png
from prefect_ensemble.analysis.plots.sample import StoreSample
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.integration.reports.artifacts import publish
from prefect_ensemble.integration.reports.markdown import (
    code_block,
    escape,
    image,
    table,
)
from prefect_ensemble.io.durations import spell_duration

_MOST_SETTINGS = 40
_MOST_VALUES = 6
_LONGEST_ERROR = 300
_NO_PICTURE = "Nothing new was computed, so no picture was drawn."


def prepare_to_draw(done: float, total: int) -> None:
    """A listener: matplotlib is imported once the workers are busy, and this process is not."""
    with contextlib.suppress(Exception):  # a fault shows when the picture is drawn
        importlib.import_module("matplotlib.figure")
        importlib.import_module("matplotlib.backends.backend_agg")


def publish_report(run: Run, summary: Summary, *, draws: bool) -> None:
    """The results are safe by now, so no fault here may fail the run."""
    try:
        picture = _picture(run, summary) if draws else _NO_PICTURE
    except Exception as error:
        picture = f"The picture could not be drawn: {escape(error)}"
    report = write_report(run, summary, picture)
    publish(report, run.study.name, "report", escape(f"Report. {summary}"))


def write_report(run: Run, summary: Summary, picture: str) -> str:
    opening = f"from prefect_ensemble import open_results\n\nds = open_results({summary.store!r})"
    parts = [
        f"# {escape(run.study.name)}",
        _counts(summary),
        picture,
        *_failures(summary),
        "## Results",
        f"They are in {escape(summary.store)}. To open them in Python:",
        code_block(opening, "python"),
        "To draw them to a file:",
        code_block(f"prefect-ensemble plot {shlex.quote(summary.store)}"),
        "## What was run",
        table(["Setting", "Value", "Units"], _settings(run)),
    ]
    return "\n\n".join(filter(None, parts))


def _counts(summary: Summary) -> str:
    counts = {
        "Members": summary.members,
        "Computed now": summary.computed,
        "Already stored": summary.cached,
        "Failed": summary.failed,
    } | ({"Not run": summary.pending} if summary.pending else {})
    cells = {heading: f"{count:,}" for heading, count in counts.items()}
    cells["Time taken"] = spell_duration(summary.seconds)
    if summary.computed:
        cells["Per member"] = spell_duration(summary.seconds / (summary.computed + summary.failed))
    return table(list(cells), [list(cells.values())])


def _picture(run: Run, summary: Summary) -> str:
    if not (summary.computed or summary.cached):
        return ""
    selected = run.plan.selected
    sample = StoreSample(run.place, None if selected is None else np.flatnonzero(selected))
    if not sample.drawable:
        return ""
    # The UI shows a report in a narrow column.
    picture = image(to_png(draw_ensemble(sample, most_columns=2)), "The ensemble")
    if others := sample.drawable[MOST_PANELS:]:
        picture += f"\n\nNot drawn: {escape(', '.join(others))}."
    return picture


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


def _settings(run: Run) -> list[tuple[str, str, str]]:
    """Fixed text is left out, unless it is one of a few choices: it may hold a password."""
    experiment, clock = run.experiment, run.catalog.clock
    parameters = experiment.model.parameters
    rows = [("model", run.catalog.provenance["model"], "")]
    if clock.spec:
        span = f"{clock.describe(0)} to {clock.describe(clock.steps)}, in {clock.steps:,} steps"
        rows.append(("clock", span, clock.spec.unit or "" if clock.origin is None else ""))
    values = {
        name: _range_of(np.unique(column).tolist())
        for name, column in experiment.members.columns.items()
        if name in parameters and column.ndim == 1
    } | {
        name: _range_of([value])
        for name, value in experiment.scalars.items()
        if not isinstance(value, str) or parameters[name].choices
    }
    rows += [(name, text, parameters[name].units or "") for name, text in values.items()]
    ending = [("replicates", f"{run.study.replicates:,}", ""), ("seed", str(run.study.seed), "")]
    return [*rows[:_MOST_SETTINGS], *ending]


def _range_of(ordered: list[object]) -> str:
    shown = ordered if len(ordered) <= _MOST_VALUES else [ordered[0], ordered[-1]]
    texts = [f"{each:.6g}" if isinstance(each, float) else f"{each!s:.60}" for each in shown]
    if shown is ordered:
        return ", ".join(texts)
    return f"{len(ordered):,} values from {texts[0]} to {texts[1]}"
