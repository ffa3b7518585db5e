"""The declaration of a BMI model, and the process that steps it."""

import contextlib
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.durations import MEAN_SECONDS_IN, unit_name
from prefect_ensemble.model.adapters.adapter import (
    HARMLESS,
    Adapted,
    Discoverable,
    FileAdapter,
    make_process,
    parameter_from,
    parameter_values,
)
from prefect_ensemble.model.adapters.bmi.variables import (
    BmiVariable,
    describe_outputs,
    empty_value,
    grid_shape,
    output_name,
)
from prefect_ensemble.model.adapters.workspace.contents import Contents
from prefect_ensemble.model.adapters.workspace.files import Files, by_name
from prefect_ensemble.model.adapters.workspace.member_folder import MemberFolder, kept_folder
from prefect_ensemble.model.adapters.workspace.templates import Values, template_parameters
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.variables import REQUIRED, Variable, index, state

_TIME_TOLERANCE = 1e-6
"""As a fraction of the clock's step."""


@dataclass(frozen=True, eq=False)
class BmiModel(FileAdapter):
    """A model that has the Basic Model Interface (BMI) of CSDMS.

    The study's clock counts from the model's start. It is in the model's own unit of time, unless
    it has dates or a `unit`. The outputs are the model's, under its own names.

    Args:
        component: The BMI class.
        config: Its configuration file, in which `{{ name }}` stands for a parameter.
        parameters: A default or `param(...)` for names that the templates and `inputs` use.
        inputs: Parameters that go to `set_value`, each with the model's name for the variable.
        templates: Further text files that are filled in for each member: a list of paths, or a
            mapping from each name in the member's folder to a path.
        files: Files and folders that are copied as they are, given in the same way.
        checkpointable: Set this if a pickle of the instance holds all of its state. Otherwise an
            interrupted member starts again.
        keep_in: Make the members' folders here, and keep them. By default they are temporary.
        varying_indexes: The dimensions whose labels may differ between members.
        folder: Where relative paths start. By default that is beside the file that declares it.

    Example:
        This is a hillslope of landlab's, on a grid of 3 by 4 nodes.

        >>> from pathlib import Path
        >>> from landlab.bmi import wrap_as_bmi
        >>> from landlab.components import LinearDiffuser
        >>> from prefect_ensemble import BmiModel, Study, simulate
        >>> _ = Path("hill.yaml").write_text('''
        ... linear_diffuser: {linear_diffusivity: {{ diffusivity }}}
        ... clock: {start: 0.0, stop: 100.0, step: 1.0}
        ... grid:
        ...   RasterModelGrid:
        ...     - [3, 4]
        ...     - fields: {node: {topographic__elevation: {constant: [{value: 0.0}]}}}
        ... ''')
        >>> hill = BmiModel(wrap_as_bmi(LinearDiffuser), config="hill.yaml")
        >>> sweep = {"diffusivity": [0.1, 0.2]}
        >>> study = Study(model=hill, clock={"stop": 4, "step": 1}, sweep=sweep)
        >>> dict(simulate(study).topographic__elevation.sizes)
        {'member': 2, 'time': 5, 'y': 3, 'x': 4}
    """

    component: Callable[[], Any]
    _: KW_ONLY
    config: str | Path
    parameters: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)
    templates: Files = ()
    files: Files = ()
    checkpointable: bool = field(default=False, metadata=HARMLESS)
    keep_in: str | Path | None = field(default=None, metadata=HARMLESS)

    def definition(self) -> dict[str, Any]:
        # Files count by their content, so a project may move.
        return super().definition() | dict.fromkeys(("config", "templates", "files"))

    def adapt(self) -> Adapted:
        if not callable(self.component):
            raise InputError("BmiModel needs the BMI class itself. Pass it without brackets.")
        if not isinstance(self.inputs, Mapping):
            raise InputError("inputs is a mapping. Write it as {'parameter': 'bmi_variable'}.")
        folder = Path(self.folder).absolute()
        templates = by_name(folder, [self.config])
        (config,) = templates
        templates |= by_name(folder, self.templates)
        contents = Contents(folder, templates, self.files)
        declared = {k: v for k, v in self.parameters.items() if k not in self.inputs}
        parameters = template_parameters(contents.names, declared) | {
            name: parameter_from(self.parameters.get(name, REQUIRED)) for name in self.inputs
        }
        process = make_process(
            getattr(self.component, "__name__", "BmiModel"),
            _Bmi,
            parameters,
            {},
            checkpointable=self.checkpointable,
            _component=staticmethod(self.component),
            _config=config,
            _built_in=frozenset(contents.names & parameters.keys()),
            _inputs=dict(self.inputs),
            _contents=contents,
            _keep_in=kept_folder(folder, self.keep_in),
            _texts=contents.texts,
        )
        return Adapted(process, contents.parts)


class _Bmi(Discoverable):
    """A model with the Basic Model Interface."""

    # Slots stay out of checkpoints: each start of a member makes these anew.
    __slots__ = ("_fields", "_folder", "_is_open", "_labels", "_per_unit", "_unsent")
    _has_folder = _is_selective = True
    _component: ClassVar[Any]
    _config: ClassVar[str]
    _built_in: ClassVar[frozenset[str]]
    """Parameters that the instance reads once, so that `start_from` cannot change them."""
    _inputs: ClassVar[dict[str, str]]
    _contents: ClassVar[Contents]
    _keep_in: ClassVar[Path | None]

    def __init__(self) -> None:
        self._unsent: set[str] = set()
        self._fields: dict[str, BmiVariable] = {}
        self._folder: MemberFolder | None = None
        self._is_open = False

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self._inputs:
            self._unsent.add(name)
        elif name in self._built_in and self._is_open:
            raise ValueError(
                f"'{name}' varies in time, but a template is filled in only once. Give it one "
                "value, or send it to the model through inputs."
            )

    def __getattr__(self, name: str) -> Any:
        """Outputs are fetched only when they are saved."""
        if name not in self._variables or name not in self._fields or not self._is_open:
            raise AttributeError(name)
        source = self._fields[name]
        values = empty_value(self._instance, source.name)
        self._instance.get_value(source.name, values)
        return values.reshape(source.shape)

    def initialize(self, ctx: Context) -> None:
        self._open(ctx, self._variables.keys())

    def _open(self, ctx: Context, wanted: Collection[str] | None) -> None:
        values = Values(parameter_values(self), ctx)
        folder = self._folder = MemberFolder(self._keep_in, ctx, values.supplied | values)
        with folder.noting_failure(), contextlib.chdir(folder.path):
            self._contents.place(folder.path, values)
            self._instance = self._component()
            self._instance.initialize(str(folder.path / self._config))
            self._is_open = True
            self._send_inputs()
            self._fields, self._labels = describe_outputs(self._instance, wanted)
        vars(self).update(self._labels)
        self._goal = float(self._instance.get_current_time())
        self._per_unit = _time_scale(self._instance, ctx._unit)
        ctx._converts_time |= self._per_unit != 1

    def step(self, ctx: Context) -> None:
        assert self._folder is not None
        length = ctx.dt * self._per_unit
        self._goal += length
        with self._folder.noting_failure(), contextlib.chdir(self._folder.path):
            self._send_inputs()
            self._advance(self._goal, _TIME_TOLERANCE * abs(length))

    def finalize(self, ctx: Context) -> None:
        if self._folder is None:
            return
        was_open, self._is_open = self._is_open, False
        try:
            if was_open:
                with contextlib.chdir(self._folder.path):
                    self._instance.finalize()
        finally:
            self._folder.release(
                is_done=self._folder.is_kept and ctx.step + 1 == len(ctx._labels())
            )

    def load_state(self, saved: Any) -> None:
        # Not by setattr, or initial values would be sent to the model again.
        vars(self).update(saved)

    def _assign(self, name: str, value: Any) -> None:
        if name in self._inputs:
            setattr(self, name, value)
            return
        target = self._fields[name].name
        self._instance.set_value(target, self._fitted(name, target, np.asarray(value)))

    @classmethod
    def _why_not_assignable(cls, name: str) -> str | None:
        if name in cls._built_in:
            return "a template is filled in only once. Send it to the model through inputs."
        if cls._variables[name].read_only:
            return "it is not an input of the model. Choose one that get_input_var_names lists."
        return None

    def _discover(self, ctx: Context) -> dict[str, Variable]:
        try:
            self._open(ctx, self._wanted)
            offered = set(map(output_name, self._instance.get_output_var_names()))
        finally:
            self.finalize(ctx)
        fields = {
            name: replace(state(dims=[each.dims], units=each.units), read_only=not each.is_input)
            for name, each in self._fields.items()
        }
        found = {name: index() for name in self._labels} | fields
        if set(self._wanted or ()) - {*found, *self._variables, *offered}:
            # The study will be refused for that name, with the others to choose from.
            return {name: state() for name in offered} | found
        return found

    def _send_inputs(self) -> None:
        for name in sorted(self._unsent):
            target, known = self._inputs[name], self._instance.get_input_var_names()
            if target not in known:
                raise ValueError(f"The model has no input '{target}'. {suggest(target, known)}")
            if (value := getattr(self, name)) is not None:
                self._instance.set_value(target, self._fitted(name, target, np.asarray(value)))
        self._unsent.clear()

    def _fitted(self, name: str, target: str, given: NDArray[Any]) -> NDArray[Any]:
        values = empty_value(self._instance, target)
        if given.size not in (1, values.size):
            raise ValueError(f"'{name}' has {given.size} values, but {target} has {values.size}.")
        if given.squeeze().ndim > 1:
            shape = tuple(size for size in grid_shape(self._instance, target) if size > 1)
            if math.prod(shape) == given.size and shape != given.squeeze().shape:
                raise ValueError(f"'{name}' has shape {given.shape}, but its grid has {shape}.")
        values[:] = given.ravel()
        if values.dtype.kind in "biu" and (values != given.ravel()).any():
            raise ValueError(f"'{name}' does not fit {target}, whose type is {values.dtype}.")
        return values

    def _advance(self, goal: float, tolerance: float) -> None:
        """Whole steps by `update`, which every model has; only the rest by `update_until`."""
        model, now = self._instance, self._instance.get_current_time()
        while now < goal - tolerance:
            try:
                if now + model.get_time_step() <= goal + tolerance:
                    model.update()
                else:
                    model.update_until(goal)
            except StopIteration:
                raise ValueError(
                    f"The model passed its end time, {model.get_end_time()}, on the way to "
                    f"{goal:g}. Put a later one in its configuration."
                ) from None
            before, now = now, model.get_current_time()
            if now <= before:
                break
        if abs(now - goal) > tolerance:
            raise ValueError(
                f"The model is at time {now:g} and cannot land on {goal:g}. Make the clock's step "
                f"a multiple of the model's, {model.get_time_step():g}, and keep within its end."
            )
        self._goal = float(now)  # so that rounding does not add up


def _time_scale(model: Any, clock_unit: str | None) -> float:
    """Return how many of the model's units of time make one of the clock's."""
    try:
        declared = str(model.get_time_units() or "").partition(" since ")[0].strip()
    except (AttributeError, NotImplementedError):
        return 1
    if clock_unit is None or declared.lower() in ("", "-", "1", "none", clock_unit.lower()):
        return 1
    lengths = {**MEAN_SECONDS_IN, "milliseconds": 1e-3}
    ours, theirs = (lengths.get(unit_name(unit)) for unit in (clock_unit, declared))
    if ours is None or theirs is None:
        raise ValueError(
            f"The model's unit of time is '{declared}' and the clock's is '{clock_unit}', and one "
            f"cannot be converted to the other. Use a numeric clock with unit: {declared}."
        )
    return ours / theirs
