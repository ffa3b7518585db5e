"""What a run computed, in words: from which state, how far, and with which values."""

from collections import Counter

import numpy as np

from prefect_ensemble.analysis.overview import Quantities
from prefect_ensemble.analysis.spread import quantiles
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.start_from.source import SourceStore
from prefect_ensemble.io.wording import counted, spell_value
from prefect_ensemble.model.values import distinct
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.reader import OutputReader, read_member_progress
from prefect_ensemble.store.status import FAILED, PENDING, STOPPED
from prefect_ensemble.study.assimilation import estimate_name
from prefect_ensemble.study.observations.matched import Floats, Positions

_MOST_SETTINGS = 40
_MOST_VALUES = 6
_SHORT = {
    PENDING: "as no run has taken them further",
    STOPPED: "where the model stopped them",
    FAILED: "as they failed later",
}


def own_members(run: Run) -> Positions:
    return np.flatnonzero(run.plan.selection)


def under_way(run: Run) -> dict[int, int]:
    """Count the run's members that go on from an earlier stop, by its step. Ask before they run."""
    if run.former is None or not run.to_run:
        return {}
    progress = read_member_progress(run.place, run.catalog, own_members(run))
    steps = progress.last_step[(progress.status == PENDING) & progress.has_results]
    return dict(Counter(steps.tolist()))


def story(run: Run, continued: dict[int, int]) -> str:
    """Say what ran. `continued` is what `under_way` gave."""
    clock, count = run.catalog.clock, len(run.experiment.members)
    text = f"{counted(count, 'member')} of the model {run.catalog.provenance['model']}"
    if clock.spec:
        unit = f" {clock.spec.unit}" if clock.spec.unit and clock.origin is None else ""
        text += f", from {clock.describe(0)} to {clock.describe(clock.steps)}{unit}"
    text += f", starting from {_origin(run)}."
    if continued:
        when = clock.describe(min(continued)) + " or later" * (len(continued) > 1)
        some = sum(continued.values())
        text += f" This run continued {counted(some, 'member')} from {when}"
        return text + (f", and began {run.to_run - some:,} afresh." if run.to_run > some else ".")
    return text if run.to_run else f"{text} The store held all of that, so nothing was computed."


def stopping_short(run: Run) -> str:
    """Say which of the store's members do not reach the end of its clock, if any."""
    progress, clock = read_member_progress(run.place, run.catalog), run.catalog.clock
    is_short, sentences = (progress.last_step < clock.steps) & progress.has_results, []
    for status, reason in _SHORT.items():
        if (steps := progress.last_step[is_short & (progress.status == status)]).size:
            ends = " to ".join(dict.fromkeys(map(clock.describe, (steps.min(), steps.max()))))
            members = counted(steps.size, "member")
            sentences.append(f"The results of {members} end at {ends}, {reason}.")
    return " ".join(sentences)


def estimates(run: Run) -> dict[str, Floats]:
    """Give a filter's latest estimates of parameters, for each of the run's members.

    A member is named after its first draw, but it runs with the estimate. That is in the run's own
    store, or in the one that it starts from.
    """
    place, catalog, sources = run.place, run.catalog, own_members(run)
    if run.study.start_from and not catalog.is_filtered:
        origin = SourceStore(locate(run.study.locate(run.study.start_from.store)), run.experiment)
        members = run.members.take(sources).with_constants(run.experiment.scalars)
        place, catalog = origin.place, origin.catalog
        sources = origin.sources(members.columns, len(members))
    found = {}
    for name in catalog.columns if catalog.is_filtered else ():
        output = OutputReader(place, catalog, estimate_name(name))
        if output.name in catalog.outputs and not output.sizes:
            found[name] = Quantities(output).last_values(read_member_progress(place, catalog))[
                0, sources
            ]
    return found


def ignored_stop(run: Run) -> list[str]:
    """A warning, if the store's clock is longer than the study's."""
    asked, stored = run.experiment.clock, run.catalog.clock
    if asked.steps >= stored.steps:
        return []
    return [
        f"The store already reaches {stored.describe(stored.steps)} and never moves back, so "
        f"stopping at {asked.describe(asked.steps)} has no effect."
    ]


def _origin(run: Run) -> str:
    if run.study.start_from is None:
        return "the model's initial state"
    place = locate(run.study.locate(run.study.start_from.store))
    origin = find_catalog(place)
    when = f" at {origin.clock.describe(origin.clock.steps)}" if origin else ""
    filtered = ", with its filter's estimates" * bool(origin and origin.is_filtered)
    return f"the state of {place.name}{when}{filtered}"


def settings(run: Run, estimated: dict[str, Floats]) -> list[tuple[str, str, str]]:
    """List the values in use. Fixed text may hold a password, so only a choice is shown."""
    experiment, clock = run.experiment, run.catalog.clock
    parameters = experiment.model.parameters
    rows = [("model", run.catalog.provenance["model"], "")]
    if clock.spec:
        span = f"{clock.describe(0)} to {clock.describe(clock.steps)}, in {clock.steps:,} steps"
        rows.append(("clock", span, clock.spec.unit or "" if clock.origin is None else ""))
    values = {
        name: _range_of(distinct(column))
        for name, column in experiment.members.columns.items()
        if name in parameters and column.ndim == 1
    } | {
        name: _range_of([value])
        for name, value in experiment.scalars.items()
        if not isinstance(value, str) or parameters[name].choices
    }
    values |= {name: _estimate(column) for name, column in estimated.items()}
    rows += [(name, text, parameters[name].units or "") for name, text in values.items()]
    ending = [("replicates", f"{run.study.replicates:,}", ""), ("seed", str(run.study.seed), "")]
    return [*rows[:_MOST_SETTINGS], *ending]


def _estimate(column: Floats) -> str:
    low, median, high = quantiles(column, (0, 0.5, 1))
    return f"{median:.3g} as the filter estimates it, from {low:.3g} to {high:.3g} in the members"


def _range_of(ordered: list[object]) -> str:
    if len(ordered) <= _MOST_VALUES:
        return ", ".join(map(spell_value, ordered))
    return f"{len(ordered):,} values from {spell_value(ordered[0])} to {spell_value(ordered[-1])}"
