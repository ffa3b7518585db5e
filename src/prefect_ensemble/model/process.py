"""The base class of everything that steps."""

import inspect
import sys
import types
import typing
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.places import note_import
from prefect_ensemble.model.variables import SCALAR_TYPES, Reference, Variable


class Process:
    """The base class of a model, or of one part of a `Model`.

    Declare variables as attributes, with `param`, `state`, `index` and `diagnostic`. Then override
    the stages that you need, which are usually `initialize` and `step`. Each member gets an
    instance of its own, on which its parameters are already set. Any other attribute is a helper:
    checkpoints keep it, but it cannot be saved as an output.

    Attributes:
        vectorized: Set this to True on the class to have one instance step many members. Numeric
            parameters then have the member axis first.
        compiled: Set this to True to have Numba compile the methods, which are written for one
            member, and the loop around them. This needs the `numba` extra.
        member_axes: In a vectorized process, the members' axis of each helper that is named here,
            or None for one that all members share, as in `{"line": 1, "soil.table": None}`. Filters
            and `start_from` ask for it where they cannot measure it.
        checkpointable: Set this to False if the state cannot be saved. An interrupted member then
            starts again.
        model_version: Text for a process in an installed package. Change it whenever the results
            change.

    Example:
        >>> from prefect_ensemble import Process, Study, param, simulate, state
        >>> class Decay(Process):
        ...     rate: float = param(0.5, units="1/d", ge=0)
        ...     mass: float = state(units="kg")
        ...
        ...     def initialize(self, ctx):
        ...         self.mass = 8.0
        ...
        ...     def step(self, ctx):
        ...         self.mass -= self.rate * self.mass * ctx.dt
        >>> study = Study(model=Decay, clock={"stop": 2, "step": 1})
        >>> simulate(study).mass.values
        array([[8., 4., 2.]])
    """

    # Kept out of the instance's __dict__, which is then exactly what a checkpoint has to save.
    __slots__ = ("__dict__", "__weakref__", "_sources")
    _sources: dict[str, list[tuple["Process", str]]]
    _variables: ClassVar[dict[str, Variable]] = {}
    _references: ClassVar[dict[str, Reference]] = {}
    # Some foreign runners label a snapshot taken between `step` and `after_step` with the step's
    # start. Their adapters set this, to give the same numbers.
    _snapshot_within_step: ClassVar[bool] = False
    # An adapter may seed NumPy's global generator, and keep it in its state, by itself.
    _keeps_global_generator: ClassVar[bool] = False
    # Its members work in folders of their own, and so need to know their store.
    _has_folder: ClassVar[bool] = False

    vectorized: ClassVar[bool] = False
    compiled: ClassVar[bool] = False
    member_axes: ClassVar[Mapping[str, int | None]] = {}
    checkpointable: ClassVar[bool] = True
    model_version: ClassVar[str | None] = None

    def initialize(self, ctx: Context) -> None:
        """Set the initial state, which is the first snapshot.

        This also runs before a checkpoint is loaded.

        Args:
            ctx: The context, at the clock's first label.

        Example:
            >>> class Heavy(Decay):
            ...     def initialize(self, ctx):
            ...         self.mass = 100.0
            >>> simulate(study.replace(model=Heavy)).mass.values
            array([[100.,  50.,  25.]])
        """

    def before_step(self, ctx: Context) -> None:
        """Prepare for a step, before any process takes it.

        Args:
            ctx: The context of the step.

        Example:
            >>> class Fed(Decay):
            ...     def before_step(self, ctx):
            ...         self.mass += 4
            >>> simulate(study.replace(model=Fed)).mass.values
            array([[8., 6., 5.]])
        """

    def step(self, ctx: Context) -> None:
        """Advance the state from `ctx.time` by `ctx.dt`.

        Args:
            ctx: The context of the step.

        Example:
            >>> class Steady(Decay):
            ...     def step(self, ctx):
            ...         self.mass -= self.rate * ctx.dt
            >>> simulate(study.replace(model=Steady)).mass.values
            array([[8. , 7.5, 7. ]])
        """

    def after_step(self, ctx: Context) -> None:
        """Finish a step, after every process has taken it and before its snapshot.

        Args:
            ctx: The context of the step.

        Example:
            >>> class Floored(Decay):
            ...     def after_step(self, ctx):
            ...         self.mass = max(self.mass, 3.0)
            >>> simulate(study.replace(model=Floored)).mass.values
            array([[8., 4., 3.]])
        """

    def finalize(self, ctx: Context) -> None:
        """Release resources, and set any state that is saved only at the end.

        This runs after the last step, and also after an error or an interruption.

        Args:
            ctx: The context, at the last label that the member reached.

        Example:
            >>> class Audited(Decay):
            ...     lost: float = state()
            ...
            ...     def finalize(self, ctx):
            ...         self.lost = 8 - self.mass
            >>> at_end = {"variables": "lost", "at": "end"}
            >>> simulate(study.replace(model=Audited, outputs=at_end)).lost.values
            array([6.])
        """

    def after_start_from(self, ctx: Context) -> None:
        """Hand this member's parameters and `ctx.rng` to the helpers that it has taken over.

        In a study with `start_from`, a helper that the earlier steps changed comes over whole, with
        the earlier member's values in it. This runs once, just after that.

        Args:
            ctx: The context, at the first label of the new study's clock.

        Example:
            >>> class Wrapped(Decay):
            ...     def initialize(self, ctx):
            ...         self.mass = 8.0
            ...         self.solver = {"rate": self.rate, "mass": self.mass}
            ...
            ...     def step(self, ctx):
            ...         self.mass = self.solver["mass"] = self.mass * (1 - self.solver["rate"])
            ...
            ...     def after_start_from(self, ctx):
            ...         self.solver["rate"] = self.rate
            >>> _ = simulate(study.replace(model=Wrapped), "spin_up.zarr")
            >>> later = Study(
            ...     model=Wrapped,
            ...     clock={"start": 2, "stop": 3, "step": 1},
            ...     parameters={"rate": 0.25},
            ...     start_from="spin_up.zarr",
            ... )
            >>> simulate(later).mass.values
            array([[2. , 1.5]])
        """

    def save_state(self) -> Any:
        """Return what a checkpoint keeps, which by default is every attribute.

        Override this and `load_state` if some of the state cannot be pickled.

        Example:
            >>> class Lean(Decay):
            ...     def save_state(self):
            ...         return self.mass
            ...
            ...     def load_state(self, saved):
            ...         self.mass = saved
            >>> simulate(study.replace(model=Lean), "lean.zarr").mass.values
            array([[8., 4., 2.]])
        """
        self._before_save()
        return dict(vars(self))

    def load_state(self, saved: Any) -> None:
        """Take back the state of a checkpoint, just after `initialize`.

        Args:
            saved: What `save_state` returned.

        Example:
            A later stop continues the store of the example for `save_state`.

            >>> longer = Study(model=Lean, clock={"stop": 3, "step": 1})
            >>> simulate(longer, "lean.zarr").mass.values
            array([[8., 4., 2., 1.]])
        """
        for name in vars(self).keys() - saved.keys():
            delattr(self, name)
        for name, value in saved.items():
            setattr(self, name, value)

    def _before_save(self) -> None:
        """Bring the attributes up to date with state that lies outside them."""

    def _assign(self, name: str, value: Any) -> None:
        """Take a filter's new value for a variable. An array is changed in place, for its views."""
        old: Any = getattr(self, name, None)
        is_array = isinstance(old, np.ndarray) and old.dtype.kind == "f" and old.flags.writeable
        # After `self.level = self.start`, a change in place would move the parameter too.
        if is_array and old.shape == np.shape(value) and not self._is_parameters_array(old):
            old[...] = value
        else:
            setattr(self, name, value.copy() if isinstance(value, np.ndarray) else value)

    def _is_parameters_array(self, array: Any) -> bool:
        given = (vars(self).get(k) for k, each in self._variables.items() if each.kind == "param")
        return any(isinstance(x, np.ndarray) and np.may_share_memory(array, x) for x in given)

    @classmethod
    def _why_not_assignable(cls, name: str) -> str | None:
        if cls._variables[name].kind == "param" and overrides(cls, "save_state"):
            return "save_state would leave it out of checkpoints. Make it a state."
        return None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        note_import(sys.modules.get(cls.__module__))
        variables: dict[str, Variable] = {}
        references: dict[str, Reference] = {}
        for base in reversed(cls.__bases__):
            variables |= getattr(base, "_variables", {})
            references |= getattr(base, "_references", {})
        _check_stages(cls)
        annotations = inspect.get_annotations(cls)
        for name, value in list(vars(cls).items()):
            if isinstance(value, Variable | Reference) and name in vars(Process):
                raise InputError(
                    f"{cls.__name__} declares a variable '{name}', but Process uses that name. "
                    "Give the variable another name."
                )
            if isinstance(value, Reference):
                references[name] = value
                variables.pop(name, None)
            elif isinstance(value, Variable):
                variables[name] = _typed(cls, value, annotations.get(name))
                references.pop(name, None)
                if value.compute:
                    setattr(cls, name, property(value.compute))
                else:
                    # With no class attribute in the way, `self.name` takes Python's fastest path.
                    delattr(cls, name)
            elif name in variables and variables[name].kind == "param":
                variables[name] = replace(variables[name], default=value)
                delattr(cls, name)
        cls._variables, cls._references = variables, references


def overrides(process: type[Process], method: str) -> bool:
    return getattr(process, method) is not getattr(Process, method)


def _check_stages(process: type[Process]) -> None:
    for stage in (
        "initialize",
        "before_step",
        "step",
        "after_step",
        "finalize",
        "after_start_from",
    ):
        method = vars(process).get(stage)
        if isinstance(method, types.FunctionType):
            try:
                inspect.signature(method, follow_wrapped=False).bind("self", "ctx")
            except TypeError:
                raise InputError(
                    f"{process.__name__}.{stage} is called with one argument, the context. "
                    f"Write def {stage}(self, ctx)."
                ) from None


def _typed(owner: type, variable: Variable, annotation: Any) -> Variable:
    """Complete a declaration from its annotation, or else from its default."""
    if variable.compute:
        annotation = inspect.get_annotations(variable.compute).get("return")
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, dict(vars(sys.modules[owner.__module__])))
        except Exception:
            annotation = None
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        options = [option for option in typing.get_args(annotation) if option is not type(None)]
        annotation = options[0] if len(options) == 1 else Any
    if typing.get_origin(annotation) is typing.Literal:
        choices = typing.get_args(annotation)
        kinds = {type(choice) for choice in choices if choice is not None}
        return replace(variable, type=kinds.pop() if len(kinds) == 1 else None, choices=choices)
    if annotation is None and type(variable.default) in SCALAR_TYPES and not variable.dims:
        annotation = type(variable.default)
    declared = typing.get_origin(annotation) or annotation
    if declared is Any or not isinstance(declared, type) or issubclass(declared, np.generic):
        return variable
    if declared is np.ndarray or declared in SCALAR_TYPES:
        return replace(variable, type=declared)
    return replace(variable, type=np.ndarray if any(variable.dims) else object)
