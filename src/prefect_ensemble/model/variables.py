"""How a process declares its parameters, its state, and what it reads from other processes."""

import builtins
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, overload

from prefect_ensemble.errors import InputError

Dims = tuple[str, ...]
DimsOption = str | Dims | list[Any] | None


class Required(Enum):
    """The default of a parameter that has none. An enum keeps its identity when pickled."""

    REQUIRED = "required"


REQUIRED = Required.REQUIRED


@dataclass(frozen=True, eq=False)
class Variable:
    """One declared variable. `dims` lists alternatives, and is empty where none were declared."""

    kind: Literal["param", "state", "index", "diagnostic"]
    dims: tuple[Dims, ...] = ()
    units: str | None = None
    description: str | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    encoding: Mapping[str, Any] = field(default_factory=dict)
    groups: tuple[str, ...] = ()
    default: Any = REQUIRED
    bounds: Mapping[str, float] = field(default_factory=dict)
    choices: tuple[Any, ...] = ()
    varies: bool = False
    compute: Callable[[Any], Any] | None = None
    # From the annotation: bool, int, float, complex, str, numpy.ndarray, object, or None if open.
    type: builtins.type | None = None
    saved: bool = True
    """Whether a study that lists no outputs saves it."""

    def dims_for(self, name: str, ndim: int) -> Dims | None:
        """The dimensions of a value with `ndim` axes, or None if the declaration rules it out."""
        if self.dims:
            return next((dims for dims in self.dims if len(dims) == ndim), None)
        if ndim and self.type in SCALAR_TYPES:
            return None
        return tuple(f"{name}_dim_{axis}" for axis in range(ndim))

    @property
    def attributes(self) -> dict[str, Any]:
        """What the store says about this variable."""
        described = {"units": self.units, "description": self.description}
        attributes = {key: text for key, text in described.items() if text} | dict(self.attrs)
        if isinstance(attributes.get("units"), str):
            attributes["units"] = stored_units(attributes["units"])
        return attributes


def stored_units(units: str) -> str:
    """xarray takes any units with "since" for dates, and cannot open a store where they are not."""
    are_dates = re.match(r"(day|hour|minute|second)s since \d{4}-\d\d?-\d\d?(\b|T)", units)
    return units if are_dates else units.replace("since", "after")


SCALAR_TYPES = (bool, int, float, complex, str)
DATE_UNITS = "seconds since 1970-01-01"
"""Those of the dates that a model gives as results."""


def param(
    default: Any = REQUIRED,
    *,
    dims: DimsOption = None,
    units: str | None = None,
    description: str | None = None,
    ge: float | None = None,
    gt: float | None = None,
    le: float | None = None,
    lt: float | None = None,
    choices: Sequence[Any] = (),
    attrs: Mapping[str, Any] | None = None,
    groups: str | Sequence[str] = (),
) -> Any:
    """Declare an input: a number, string, boolean or array that a study may set or sweep."""
    return Variable(
        "param",
        _alternatives(dims),
        units,
        description,
        attrs or {},
        groups=_names(groups),
        default=default,
        bounds=_bounds(ge=ge, gt=gt, le=le, lt=lt),
        choices=tuple(choices),
    )


def state(
    *,
    dims: DimsOption = None,
    units: str | None = None,
    description: str | None = None,
    ge: float | None = None,
    gt: float | None = None,
    le: float | None = None,
    lt: float | None = None,
    saved: bool = True,
    attrs: Mapping[str, Any] | None = None,
    encoding: Mapping[str, Any] | None = None,
    groups: str | Sequence[str] = (),
) -> Any:
    """Declare a variable that the process sets, and that a study may save.

    `dims` is a name, a tuple of names, or a list of alternative tuples: `[(), ("y", "x")]`.
    A filter's updates stay within the bounds. Unless `saved`, only a study that lists it saves it.
    """
    return Variable(
        "state",
        _alternatives(dims),
        units,
        description,
        attrs or {},
        encoding or {},
        _names(groups),
        bounds=_bounds(ge=ge, gt=gt, le=le, lt=lt),
        saved=saved,
    )


def _bounds(**limits: float | None) -> dict[str, float]:
    return {key: limit for key, limit in limits.items() if limit is not None}


def index(
    *,
    units: str | None = None,
    description: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    varies: bool = False,
) -> Any:
    """Declare the labels of the dimension of the same name, which `initialize` sets.

    Every member must make the same labels, unless `varies` is true.
    """
    return Variable("index", (), units, description, attrs or {}, varies=varies)


@overload
def diagnostic(compute: Callable[[Any], Any], /) -> Any: ...
@overload
def diagnostic(
    *,
    dims: DimsOption = None,
    units: str | None = None,
    description: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    encoding: Mapping[str, Any] | None = None,
    groups: str | Sequence[str] = (),
) -> Callable[[Callable[[Any], Any]], Any]: ...
def diagnostic(
    compute: Callable[[Any], Any] | None = None,
    /,
    *,
    dims: DimsOption = None,
    units: str | None = None,
    description: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    encoding: Mapping[str, Any] | None = None,
    groups: str | Sequence[str] = (),
) -> Any:
    """Make a method a variable that is computed only when saved or read. It must change nothing."""

    def declare(method: Callable[[Any], Any]) -> Variable:
        return Variable(
            "diagnostic",
            _alternatives(dims),
            units,
            description or method.__doc__,
            attrs or {},
            encoding or {},
            _names(groups),
            compute=method,
        )

    return declare(compute) if compute else declare


class Reference:
    """An attribute whose value belongs to other processes, and is read from them each time."""

    name: str

    def __init__(self, previous: bool) -> None:
        self.previous = previous

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, process: Any, value: object) -> None:
        raise AttributeError(
            f"'{self.name}' belongs to another process, and {type(process).__name__} may only read "
            "it. Put the change in a state variable, and let the owner read that."
        )


class Link(Reference):
    def __init__(self, source: type | str, variable: str | None, previous: bool) -> None:
        super().__init__(previous)
        self.source = source
        self.variable = variable

    def __get__(self, process: Any, owner: type | None = None) -> Any:
        return self if process is None else getattr(*process._sources[self.name][0])


class Group(Reference):
    def __init__(self, group: str, previous: bool) -> None:
        super().__init__(previous)
        self.group = group

    def __get__(self, process: Any, owner: type | None = None) -> Any:
        if process is None:
            return self
        return tuple(getattr(*source) for source in process._sources[self.name])


def link(source: type | str, variable: str | None = None, *, previous: bool = False) -> Any:
    """Read a variable of another process, given by its class or by its name in the model.

    The reader runs after the owner. With `previous` it runs before, and so sees the value that the
    previous step left. `variable` defaults to the name of the attribute.
    """
    return Link(source, variable, previous)


def group(name: str, *, previous: bool = False) -> Any:
    """Read, as a tuple, every variable of the other processes that lists `name` in `groups`."""
    return Group(name, previous)


def _names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _alternatives(dims: DimsOption) -> tuple[Dims, ...]:
    if dims is None:
        return ()
    is_single = isinstance(dims, str) or all(isinstance(dim, str) for dim in dims)
    options = (_names(dims),) if is_single else tuple(map(_names, dims))
    if any(len(set(option)) < len(option) for option in options):
        raise InputError(
            f"dims={dims!r} has one name twice, which xarray cannot work with. Give each axis a "
            "name of its own, as in ('from', 'to')."
        )
    if len({len(option) for option in options}) < len(options):
        raise InputError(
            f"dims={dims!r} has two alternatives of one length, so a value could fit either. "
            "Keep one alternative for each number of dimensions."
        )
    return options
