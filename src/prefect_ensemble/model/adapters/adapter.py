"""What every kind of foreign model has in common."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.format import Fingerprint, stored_fields
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.process import Process
from prefect_ensemble.model.variables import REQUIRED, SCALAR_TYPES, Variable, param

HARMLESS = {"decides_numbers": False}
"""The metadata of a field that may change without making stored results stale."""


@dataclass(frozen=True)
class Adapted:
    process: type[Process]
    parts: Fingerprint = field(default_factory=dict)
    """Digests of the files that decide the numbers."""


class Discoverable(Process):
    """A process whose outputs may be known only once it has been started."""

    _awaits_outputs = True
    _is_selective: ClassVar[bool] = False
    """It can leave out the outputs that a study does not use."""
    _wanted: Collection[str] | None = None
    """While its outputs are being found: the only ones that the study uses, if it lists them."""
    _texts: ClassVar[Mapping[Path, str]] = {}
    """Its templates by their paths, for the record of what made a store."""
    _functions: ClassVar[tuple[Callable[..., Any], ...]] = ()
    """The user's own that it calls, where the watch on a model's code can reach them."""

    @abstractmethod
    def _discover(self, ctx: Context) -> dict[str, Variable]:
        """Start, see which outputs there are, and release everything."""


def _declaring_folder() -> Path:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("prefect_ensemble.model"):
        frame = frame.f_back
    file = frame.f_globals.get("__file__") if frame else None
    return Path(file).absolute().parent if file else Path.cwd()


@dataclass(frozen=True, kw_only=True, eq=False)
class Adapter(ABC):
    """The declaration of a foreign model, from which a Process is made."""

    varying_indexes: Sequence[str] = ()
    """The dimensions whose labels differ between members."""

    @property
    def runs_once(self) -> bool:
        """It returns all its results at once, so a clock gives it neither steps nor snapshots.

        :meta private:
        """
        return False

    is_program: ClassVar[bool] = False
    """Each start is taken to be costly."""

    @abstractmethod
    def adapt(self) -> Adapted:
        """Make the process.

        :meta private:
        """

    def definition(self) -> dict[str, Any]:
        """Return the objects that decide the numbers, for the fingerprint.

        :meta private:
        """
        harmless = {each.name for each in fields(self) if each.metadata == HARMLESS}
        return {name: value for name, value in stored_fields(self).items() if name not in harmless}

    def with_varying(self, variables: Mapping[str, Variable]) -> dict[str, Variable]:
        """Return the variables, with those of `varying_indexes` marked.

        :meta private:
        """
        indexes = [name for name, variable in variables.items() if variable.kind == "index"]
        marked = dict(variables)
        for name in listed(self.varying_indexes):
            if name not in indexes:
                raise InputError(
                    f"varying_indexes: the model has no index '{name}'. {suggest(name, indexes)}"
                )
            marked[name] = replace(marked[name], varies=True)
        return marked


@dataclass(frozen=True, kw_only=True, eq=False)
class FileAdapter(Adapter):
    """The declaration of a foreign model that names files."""

    folder: str | Path = field(default_factory=_declaring_folder, metadata=HARMLESS, repr=False)
    """Where relative paths start: by default, beside the file that declares the model."""


def listed(names: Any) -> list[Any]:
    return [names] if isinstance(names, str | Path) else list(names)


def parameter_from(default: Any, annotation: Any = None) -> tuple[Variable, Any]:
    """Return a parameter and its annotation, given `param(...)` or a plain default."""
    variable = default if isinstance(default, Variable) else param(default)
    value = variable.default
    if annotation is None and type(value) is int:
        annotation = Any  # code that was not written for us says `rate=1` and means a float too
    elif annotation is None and value is not None and value is not REQUIRED:
        is_plain = isinstance(value, (*SCALAR_TYPES, np.ndarray, np.generic)) or any(variable.dims)
        annotation = None if is_plain else object
    return variable, annotation


def make_process(
    name: str,
    base: type[Process],
    parameters: Mapping[str, tuple[Variable, Any]],
    outputs: Mapping[str, Variable],
    **attributes: Any,
) -> type[Process]:
    """Build the class of a process. No module holds it, so it is sent to the workers whole."""
    for both in sorted(outputs.keys() & {*parameters, *base._variables}):
        raise InputError(f"'{both}' is both a parameter and an output of {name}. Rename one.")
    namespace = {
        "__module__": base.__module__,
        "__doc__": base.__doc__,
        "__annotations__": {key: kind for key, (_, kind) in parameters.items() if kind is not None},
        **attributes,
        **{key: variable for key, (variable, _) in parameters.items()},
        **outputs,
    }
    return type(name, (base,), namespace)


def parameter_values(process: Process) -> dict[str, Any]:
    names = (name for name, variable in process._variables.items() if variable.kind == "param")
    return {name: getattr(process, name) for name in names}


def seed_global_generator(ctx: Context) -> Any:
    """Tie `numpy.random.rand` and its kin to the member. Returns the state to put back."""
    before = np.random.get_state()
    np.random.seed(ctx.rng.integers(2**32, size=4))
    return before
