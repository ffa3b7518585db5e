"""Which variables are saved, and at which steps."""

from dataclasses import dataclass

import numpy as np

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.model.composition import RESERVED_NAMES, Model
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.clock import Clock, Steps
from prefect_ensemble.study.options import Encoding, OutputSpec
from prefect_ensemble.study.schedules import Schedule, Spacing, first_step, has_intervals, steps_of
from prefect_ensemble.study.section import under
from prefect_ensemble.study.statistics import Statistic
from prefect_ensemble.study.study import Study

BOUNDS_DIM = "bounds"


@dataclass(frozen=True)
class Outputs:
    clock_of: dict[str, str | None]
    """The dimension of each output's clock, or None if it is saved at the end."""
    schedules: dict[str, Schedule]
    encodings: dict[str, Encoding]
    variables: dict[str, Variable]
    """The declaration of each output."""
    statistics: dict[str, Statistic]
    """The outputs that are no variable of the model, but a statistic of one."""

    def steps(self, clock: Clock) -> dict[str, Steps]:
        return {dim: steps_of(schedule, clock) for dim, schedule in self.schedules.items()}

    def source_of(self, output: str) -> str:
        return self.statistics[output].source if output in self.statistics else output

    @property
    def sources(self) -> list[str]:
        """The model's variables that the outputs are made of."""
        return list(dict.fromkeys(map(self.source_of, self.clock_of)))


def build_outputs(study: Study, model: Model, clock: Clock) -> Outputs:
    outputs = Outputs({}, {}, {}, {}, {})
    for spec in study.outputs or _default_outputs(model):
        with under("outputs"):
            dim = _add_schedule(spec, model, clock, outputs.schedules)
            for name in spec.variables:
                if name not in model.variables:
                    raise InputError(
                        f"the model has no variable '{name}'. {suggest(name, model.variables)}"
                    )
                if (dim or spec.reduce) and along_clock(model, name):
                    raise InputError(f"'{name}' already spans the clock. Save it with at: end.")
                for method in spec.reduce:
                    statistic = Statistic(name, method, first_step(spec.from_, clock))
                    _add_statistic(outputs, statistic, dim, model, clock)
                if not spec.reduce and model.variables[name].kind != "index":
                    _add(outputs, name, model.variables[name], dim)
    for name, variable in model.variables.items():
        if variable.varies:
            outputs.clock_of[name], outputs.variables[name] = None, variable
    if not outputs.clock_of:
        raise InputError("outputs: there is nothing to save. Declare a variable with state().")
    _require_free_dims(outputs)
    for name in study.encoding:
        if name not in outputs.clock_of:
            raise InputError(f"encoding: '{name}' is not saved. {suggest(name, outputs.clock_of)}")
    for name, variable in outputs.variables.items():
        outputs.encodings[name] = _encoding(study, variable, name)
    return outputs


def _require_free_dims(outputs: Outputs) -> None:
    """Refuse a clock's dimension that has the name of another array in the store."""
    intervals = [dim for dim, each in outputs.schedules.items() if has_intervals(each)]
    taken = {*outputs.statistics, *(f"{dim}_bounds" for dim in intervals)}
    taken |= {f"{name}_{end}" for name in outputs.clock_of for end in ("initial", "forecast")}
    for dim in sorted(outputs.schedules.keys() & (taken | {BOUNDS_DIM for _ in intervals})):
        raise InputError(f"outputs: the name '{dim}' is taken. Choose another dim for this clock.")


def along_clock(model: Model, name: str) -> bool:
    # A model without a clock may have an index of that name.
    return "time" not in model.variables and any(
        "time" in dims for dims in model.variables[name].dims
    )


def _default_outputs(model: Model) -> list[OutputSpec]:
    states = [
        name
        for name, variable in model.variables.items()
        if variable.kind == "state" and variable.saved
    ]
    return [
        OutputSpec(variables=[name], at="end" if along_clock(model, name) else None)
        for name in states
    ]


def _add(outputs: Outputs, name: str, variable: Variable, dim: str | None) -> None:
    if name in outputs.clock_of:
        raise InputError(f"'{name}' is listed twice. Save it on one clock.")
    outputs.clock_of[name], outputs.variables[name] = dim, variable


def _add_statistic(
    outputs: Outputs, statistic: Statistic, dim: str | None, model: Model, clock: Clock
) -> None:
    if not clock.steps:
        raise InputError(
            f"this model takes no steps to gather the {statistic.method} of '{statistic.source}' "
            "over. Remove reduce, and let the model work it out."
        )
    if statistic.first == clock.steps:
        raise InputError(
            f"no step is left to take the {statistic.method} of '{statistic.source}' over. Remove "
            "reduce, or let the clock run on after from."
        )
    for taken in _names_in(model) & {
        statistic.name,
        *([f"{dim}_bounds", BOUNDS_DIM] if dim else []),
    }:
        raise InputError(f"reduce needs the name '{taken}'. Rename that part of the model.")
    declaration = statistic.declaration(model.variables[statistic.source], dim, clock)
    _add(outputs, statistic.name, declaration, dim)
    outputs.statistics[statistic.name] = statistic


def _names_in(model: Model) -> set[str]:
    declared = {dim for each in model.variables.values() for dims in each.dims for dim in dims}
    return {*RESERVED_NAMES, *model.variables, *declared}


def _add_schedule(
    spec: OutputSpec, model: Model, clock: Clock, schedules: dict[str, Schedule]
) -> str | None:
    if spec.at == "end" or clock.spec is None:
        return None
    if spec.dim != "time" and spec.dim in _names_in(model):
        raise InputError(f"the name '{spec.dim}' is taken. Choose another dim for this clock.")
    if spec.at == []:
        raise InputError("at lists no labels. List some, or write at: end.")
    if str(spec.every).startswith("-") and clock.steps and clock.lengths(0, 1).item() > 0:
        raise InputError("every is negative, and the clock runs forwards. Remove the minus sign.")
    schedule: Schedule = spec.every if spec.at is None else spec.at
    if spec.reduce or spec.from_ is not None:
        schedule = Spacing(every=spec.every, start=spec.from_, has_intervals=bool(spec.reduce))
    steps = steps_of(schedule, clock)
    first = schedules.setdefault(spec.dim, schedule)
    is_alike = has_intervals(first) == has_intervals(schedule)
    if first != schedule and not (is_alike and np.array_equal(steps_of(first, clock), steps)):
        raise InputError(
            f"two entries put different times on the dimension '{spec.dim}'. "
            f"Give one its own, as in {{variables: [{spec.variables[0]}], ..., dim: other_time}}."
        )
    return spec.dim


def _encoding(study: Study, variable: Variable, name: str) -> Encoding:
    with under(f"encoding.{name}"):
        declared = Encoding(**variable.encoding)
        given = study.encoding.get(name, Encoding()).model_dump(exclude_none=True)
        given["chunks"] = declared.chunks | given["chunks"]
        encoding = declared.model_copy(update=given)
        try:
            usable = encoding.dtype is None or np.dtype(encoding.dtype).kind in "biufc"
        except (TypeError, ValueError, SyntaxError):
            usable = False
        if not usable:
            raise InputError(
                f"dtype cannot be '{encoding.dtype}'. Use one such as float32 or int16."
            )
    return encoding
