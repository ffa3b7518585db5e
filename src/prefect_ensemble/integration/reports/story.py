"""What a run computed, in words: from which state, how far, and with which values."""

from prefect_ensemble.engine.run import Run
from prefect_ensemble.io.wording import counted, spell_value
from prefect_ensemble.model.values import distinct
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.place import locate

_MOST_SETTINGS = 40
_MOST_VALUES = 6


def story(run: Run) -> str:
    clock, count = run.catalog.clock, len(run.experiment.members)
    text = f"{counted(count, 'member')} of the model {run.catalog.provenance['model']}"
    if clock.spec:
        unit = f" {clock.spec.unit}" if clock.spec.unit and clock.origin is None else ""
        text += f", from {clock.describe(0)} to {clock.describe(clock.steps)}{unit}"
    text += f", starting from {_origin(run)}."
    if run.former and run.former.clock.steps < clock.steps:
        end = clock.describe(run.former.clock.steps)
        return f"{text} This run continued the store from its state at {end}."
    return text if run.to_run else f"{text} The store held all of that, so nothing was computed."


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
    estimates = ", with its filter's estimates in place of the first draws that name the members"
    return f"the state of {place.name}{when}{estimates * bool(origin and origin.is_filtered)}"


def settings(run: Run) -> list[tuple[str, str, str]]:
    """Fixed text is left out, unless it is one of a few choices: it may hold a password."""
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
    rows += [(name, text, parameters[name].units or "") for name, text in values.items()]
    ending = [("replicates", f"{run.study.replicates:,}", ""), ("seed", str(run.study.seed), "")]
    return [*rows[:_MOST_SETTINGS], *ending]


def _range_of(ordered: list[object]) -> str:
    if len(ordered) <= _MOST_VALUES:
        return ", ".join(map(spell_value, ordered))
    return f"{len(ordered):,} values from {spell_value(ordered[0])} to {spell_value(ordered[-1])}"
