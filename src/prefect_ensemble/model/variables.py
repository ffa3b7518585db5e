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
    read_only: bool = False
    """A foreign model shows its value, and takes none for it."""

    def dims_for(self, name: str, ndim: int) -> Dims | None:
        """Return the dimensions of a value with `ndim` axes, or None if none are declared."""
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
    """Declare a parameter: an input that a study may set, sweep or read from a file.

    Its type comes from the annotation, or else from the default. That may be `float`, `int`,
    `bool`, `complex`, `str`, a `Literal` or `np.ndarray`.

    Args:
        default: Its value where the study gives none. Without a default the study must give one.
        dims: The dimensions of an array: a name, a tuple of names, or a list of alternatives such
            as `[(), ("y", "x")]`. With the dimension `time` it gets a whole series at once.
        units: Its units, which are shown and stored but never converted.
        description: What it means, for `describe`, the Run form and the store.
        ge: The least value that it may have.
        gt: A value that it must lie above.
        le: The greatest value that it may have.
        lt: A value that it must lie below.
        choices: The only values that it may have.
        attrs: Further attributes for the store.
        groups: The names under which other processes can collect it with `group`.

    Example:
        >>> from prefect_ensemble import Process, Study, param, simulate
        >>> class Soil(Process):
        ...     porosity: float = param(0.4, ge=0, le=1, description="share that is not solid")
        ...     texture: str = param("loam", choices=["sand", "loam", "clay"])
        >>> simulate(Study(model=Soil, sweep={"porosity": [0.3, 1.5]}))
        Traceback (most recent call last):
        prefect_ensemble.errors.InputError: sweep.porosity: ...
    """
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

    The bounds hold for the updates of a filter. They are not checked against the model's own steps.

    Args:
        dims: The dimensions of an array: a name, a tuple of names, or a list of alternatives such
            as `[(), ("y", "x")]`.
        units: Its units, which are shown and stored but never converted.
        description: What it means, for `describe` and the store.
        ge: The least value that a filter may give it.
        gt: A value that a filter must keep it above.
        le: The greatest value that a filter may give it.
        lt: A value that a filter must keep it below.
        saved: Whether it is saved by a study that has no `outputs`.
        attrs: Further attributes for the store.
        encoding: How it is stored, with the keys of a study's `encoding`, which overrides this.
        groups: The names under which other processes can collect it with `group`.

    Example:
        >>> import numpy as np
        >>> from prefect_ensemble import Process, Study, simulate, state
        >>> class Rod(Process):
        ...     heat: np.ndarray = state(dims="x", units="K", encoding={"dtype": "float32"})
        ...
        ...     def initialize(self, ctx):
        ...         self.heat = np.full(5, 300.0)
        ...
        ...     def step(self, ctx):
        ...         self.heat -= ctx.dt
        >>> heat = simulate(Study(model=Rod, clock={"stop": 2, "step": 1})).heat
        >>> heat.dims, heat.units, heat.dtype.name
        (('member', 'time', 'x'), 'K', 'float32')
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
    """Declare the labels of the dimension that has the same name. Set them in `initialize`.

    Args:
        units: The units of the labels.
        description: What they mean, for `describe` and the store.
        attrs: Further attributes for the store.
        varies: Whether members may have different labels. By default all must have the same.

    Example:
        >>> import numpy as np
        >>> from prefect_ensemble import Process, Study, index, simulate, state
        >>> class Column(Process):
        ...     depth: np.ndarray = index(units="m")
        ...     pressure: np.ndarray = state(dims="depth", units="bar")
        ...
        ...     def initialize(self, ctx):
        ...         self.depth = np.array([0, 10, 50])
        ...         self.pressure = 1 + self.depth / 10
        >>> simulate(Study(model=Column)).pressure.sel(depth=50).item()
        6.0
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
    """Make a method into a variable that is computed only when it is saved or read.

    The method must change nothing. A study saves it only if `outputs` lists it.

    Args:
        compute: The method, when the decorator is written without brackets.
        dims: The dimensions of an array, as for `state`.
        units: Its units, which are shown and stored but never converted.
        description: What it means. By default that is the method's docstring.
        attrs: Further attributes for the store.
        encoding: How it is stored, with the keys of a study's `encoding`, which overrides this.
        groups: The names under which other processes can collect it with `group`.

    Example:
        >>> from prefect_ensemble import Process, Study, diagnostic, param, simulate
        >>> class Square(Process):
        ...     side: float = param(units="m")
        ...
        ...     @diagnostic(units="m2")
        ...     def area(self):
        ...         return self.side**2
        >>> simulate(Study(model=Square, sweep={"side": [2, 3]}, outputs="area")).area.values
        array([4., 9.])
    """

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
    """Declare an attribute that reads a variable of another process in the same `Model`.

    The reader runs after the variable's owner, and cannot assign to it.

    Args:
        source: The other process: its class, a base class of it, or its name in the model.
        variable: The variable's name there, if that differs from the name of this attribute.
        previous: Run before the owner, and so see the value that the previous step left. This lets
            two processes read from each other.

    Example:
        >>> from prefect_ensemble import Model, Process, link, state
        >>> class Lake(Process):
        ...     level: float = state()
        ...     outflow: float = link("weir", "flow")
        >>> class Weir(Process):
        ...     level: float = link(Lake, previous=True)
        ...     flow: float = state()
        >>> list(Model(lake=Lake, weir=Weir).processes)  # in the order in which they run
        ['weir', 'lake']
    """
    return Link(source, variable, previous)


def group(name: str, *, previous: bool = False) -> Any:
    """Declare an attribute that reads, as a tuple, the variables of a group.

    Use it where any number of other processes may contribute. The reader runs after them all.

    Args:
        name: What those variables list in their `groups`.
        previous: Run before their owners, and so see the values that the previous step left.

    Example:
        >>> from prefect_ensemble import Model, Process, Study, group, param, simulate, state
        >>> class Stream(Process):
        ...     flow: float = param(2.0, groups="inflows")
        >>> class Lake(Process):
        ...     inflows: tuple = group("inflows")
        ...     gain: float = state()
        ...
        ...     def initialize(self, ctx):
        ...         self.gain = sum(self.inflows)
        >>> simulate(Study(model=Model(lake=Lake, east=Stream, west=Stream))).lake__gain.item()
        4.0
    """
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
