"""Which variables are saved, and at which steps."""

from dataclasses import dataclass

import numpy as np

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.model.composition import RESERVED_NAMES, Model
from prefect_ensemble.study.clock import Clock, Steps
from prefect_ensemble.study.options import Encoding, OutputSpec
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study

Schedule = float | str | list[float | str] | None
"""An interval, a list of labels, or None for every step."""


@dataclass(frozen=True)
class Outputs:
    clock_of: dict[str, str | None]
    """The dimension of each saved variable's output clock, or None if it is saved at the end."""
    schedules: dict[str, Schedule]
    encodings: dict[str, Encoding]

    def steps(self, clock: Clock) -> dict[str, Steps]:
        return {dim: steps_of(schedule, clock) for dim, schedule in self.schedules.items()}


def steps_of(schedule: Schedule, clock: Clock) -> Steps:
    if not isinstance(schedule, list):
        return clock.every(schedule)
    return np.unique(clock.steps_at(np.array([clock.position_of(label) for label in schedule])))


def build_outputs(study: Study, model: Model, clock: Clock) -> Outputs:
    clock_of: dict[str, str | None] = {}
    schedules: dict[str, Schedule] = {}
    for spec in study.outputs or _default_outputs(model):
        with under("outputs"):
            dim = _add_schedule(spec, model, clock, schedules)
            for name in spec.variables:
                if name not in model.variables:
                    raise InputError(
                        f"the model has no variable '{name}'. {suggest(name, model.variables)}"
                    )
                if name in clock_of:
                    raise InputError(f"'{name}' is listed twice. Save it on one clock.")
                if dim and along_clock(model, name):
                    raise InputError(f"'{name}' already spans the clock. Save it with at: end.")
                if model.variables[name].kind != "index":
                    clock_of[name] = dim
    clock_of |= {name: None for name, variable in model.variables.items() if variable.varies}
    if not clock_of:
        raise InputError("outputs: there is nothing to save. Declare a variable with state().")
    for name in study.encoding:
        if name not in clock_of:
            raise InputError(f"encoding: '{name}' is not saved. {suggest(name, clock_of)}")
    return Outputs(clock_of, schedules, {name: _encoding(study, model, name) for name in clock_of})


def along_clock(model: Model, name: str) -> bool:
    # A model without a clock may have an index of that name.
    return "time" not in model.variables and any(
        "time" in dims for dims in model.variables[name].dims
    )


def _default_outputs(model: Model) -> list[OutputSpec]:
    states = [name for name, variable in model.variables.items() if variable.kind == "state"]
    return [
        OutputSpec(variables=[name], at="end" if along_clock(model, name) else None)
        for name in states
    ]


def _add_schedule(
    spec: OutputSpec, model: Model, clock: Clock, schedules: dict[str, Schedule]
) -> str | None:
    if spec.at == "end" or clock.spec is None:
        return None
    declared = {dim for each in model.variables.values() for dims in each.dims for dim in dims}
    if spec.dim != "time" and spec.dim in {*RESERVED_NAMES, *model.variables, *declared}:
        raise InputError(f"the name '{spec.dim}' is taken. Choose another dim for this clock.")
    if spec.at == []:
        raise InputError("at lists no labels. List some, or write at: end.")
    schedule = spec.every if spec.at is None else spec.at
    steps = steps_of(schedule, clock)
    first = schedules.setdefault(spec.dim, schedule)
    if first != schedule and not np.array_equal(steps_of(first, clock), steps):
        raise InputError(
            f"two entries put different times on the dimension '{spec.dim}'. "
            f"Give one its own, as in {{variables: [{spec.variables[0]}], ..., dim: other_time}}."
        )
    return spec.dim


def _encoding(study: Study, model: Model, name: str) -> Encoding:
    with under(f"encoding.{name}"):
        declared = Encoding(**model.variables[name].encoding)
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
