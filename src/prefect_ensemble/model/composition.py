"""A model: processes, the links between them, and the order that those imply."""

import copy
import dataclasses
import graphlib
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.model.process import Process, overrides
from prefect_ensemble.model.variables import Group, Link, Variable

RESERVED_NAMES = frozenset({"member", "replicate", "status", "error", "end_time"})
# Arrays are folders of the store.
_UNFIT_NAME = re.compile(r"[/\\\x00-\x1f]|^(\.|__|zarr\.json$|$)|.{151}")
STEP_STAGES = ("before_step", "step", "after_step")

Address = tuple[str, str]
"""A process's name in the model, and one of its attributes."""


class Model:
    """Several processes that run as one model.

    A process runs after those that it reads from with `link` or `group`. Studies and stores name a
    variable `process__variable`, but an index keeps its plain name.

    Args:
        **processes: Subclasses of `Process`, each under the name that it has in the model.

    Attributes:
        processes: The processes by name, in the order in which they run.
        variables: Every declared variable, under the name that studies and stores use.
        parameters: Those of the variables that are parameters.

    Raises:
        InputError: A link leads nowhere, or the processes read from each other in a cycle.

    Example:
        >>> from prefect_ensemble import Model, Process, Study, link, param, simulate, state
        >>> class Rain(Process):
        ...     rate: float = param(2.0)
        >>> class Tank(Process):
        ...     rate: float = link("rain")
        ...     level: float = state()
        ...
        ...     def initialize(self, ctx):
        ...         self.level = 0.0
        ...
        ...     def step(self, ctx):
        ...         self.level += self.rate * ctx.dt
        >>> model = Model(rain=Rain, tank=Tank)
        >>> list(model.parameters)
        ['rain__rate']
        >>> simulate(Study(model=model, clock={"stop": 2, "step": 1})).tank__level.values
        array([[0., 2., 4.]])
    """

    def __init__(self, /, **processes: type[Process]) -> None:
        if not processes:
            raise InputError("A model needs at least one process: Model(name=ProcessClass).")
        for name, process in processes.items():
            if not (isinstance(process, type) and issubclass(process, Process)):
                raise InputError(
                    f"Model({name}=...) needs a subclass of Process, not {process!r}. "
                    "Pass the class itself, without brackets."
                )
        self._given = processes
        self._sources = {
            (name, attribute): self._resolve(name, reference)
            for name, process in processes.items()
            for attribute, reference in process._references.items()
        }
        self.processes: Mapping[str, type[Process]] = {
            name: processes[name] for name in self._order()
        }
        self._addresses: dict[str, Address] = {}
        for name, process in self.processes.items():
            for attribute in process._variables:
                self._name_variable(name, attribute)
        self.variables: Mapping[str, Variable] = {
            name: processes[owner]._variables[attribute]
            for name, (owner, attribute) in self._addresses.items()
        }
        self.parameters: Mapping[str, Variable] = {
            name: variable for name, variable in self.variables.items() if variable.kind == "param"
        }
        self._vectorized, self._compiled = self._agreed("vectorized"), self._agreed("compiled")
        if self._compiled and (self._vectorized or self._overrides("save_state", "load_state")):
            raise InputError(
                "A compiled model is written for one member, and all its attributes are saved. "
                "Remove vectorized, save_state and load_state, or else compiled."
            )

    def replace(self, /, **processes: type[Process] | None) -> "Model":
        """Make a new model in which some processes are swapped, added or removed.

        Args:
            **processes: The new class for each name. None removes the process of that name.

        Example:
            >>> class Storm(Process):
            ...     rate: float = param(50.0)
            >>> model.replace(rain=Storm)
            Model(rain=Storm, tank=Tank)
        """
        merged = {**self._given, **processes}
        return Model(**{name: process for name, process in merged.items() if process})

    def __repr__(self) -> str:
        parts = (f"{name}={process.__name__}" for name, process in self.processes.items())
        return f"Model({', '.join(parts)})" if "" not in self._given else self._given[""].__name__

    def _with_aliases(self, aliases: Mapping[str, str]) -> "Model":
        """Return a copy in which each new name is an output that reads another variable."""
        model = copy.copy(self)
        model._addresses = self._addresses | {
            new: self._addresses[old] for new, old in aliases.items()
        }
        model.variables = dict(self.variables)
        for new, old in aliases.items():
            read = self.variables[old]
            model.variables[new] = dataclasses.replace(
                read, kind="diagnostic" if read.compute else "state"
            )
        return model

    def _overrides(self, *methods: str) -> bool:
        return any(overrides(each, method) for each in self._given.values() for method in methods)

    def _resolve(self, reader: str, reference: object) -> list[Address]:
        if isinstance(reference, Group):
            # Sorted, so that a sum over the group does not depend on the order of the arguments.
            return sorted(
                (name, attribute)
                for name, process in self._given.items()
                for attribute, variable in process._variables.items()
                if reference.group in variable.groups and name != reader
            )
        assert isinstance(reference, Link)
        source, wanted = reference.source, reference.variable or reference.name
        where = f"{self._given[reader].__name__}.{reference.name}"
        owners = [
            name
            for name, process in self._given.items()
            if (name == source if isinstance(source, str) else issubclass(process, source))
        ]
        label = source if isinstance(source, str) else source.__name__
        if not owners:
            raise InputError(
                f"{where} reads '{wanted}' from {label}, but the model has no such process. "
                "Add it to the Model, or link to the name of the process that takes its place."
            )
        if len(owners) > 1:
            raise InputError(
                f"{where} reads from {label}, which fits {' and '.join(owners)}. "
                f"Name the one that is meant: link('{owners[0]}', '{wanted}')."
            )
        declared = self._given[owners[0]]._variables
        if wanted not in declared:
            raise InputError(
                f"{where} reads '{wanted}' from {label}, which declares no such variable. "
                + suggest(wanted, declared)
            )
        return [(owners[0], wanted)]

    def _edges(self) -> Iterator[tuple[str, str, str]]:
        """Yield each pair of processes of which one must run first, with the reason."""
        for (reader, attribute), sources in self._sources.items():
            previous = self._given[reader]._references[attribute].previous
            for owner, variable in sources:
                # Parameters are set before any process runs, so they impose no order.
                if owner != reader and self._given[owner]._variables[variable].kind != "param":
                    reason = f"{reader} reads {owner}__{variable}"
                    yield (reader, owner, reason) if previous else (owner, reader, reason)

    def _order(self) -> list[str]:
        sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter(
            dict.fromkeys(self._given, ())
        )
        reasons = {(first, second): reason for first, second, reason in self._edges()}
        for first, second in reasons:
            sorter.add(second, first)
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as error:
            cycle = ", and ".join(reasons[edge] for edge in pairwise(error.args[1]))
            raise InputError(
                f"The processes form a cycle: {cycle}. Let one of them read the value that the "
                "previous step left, with link(..., previous=True)."
            ) from None

    def _name_variable(self, owner: str, attribute: str) -> None:
        # An index is named after its dimension, whichever process makes it.
        is_index = self._given[owner]._variables[attribute].kind == "index"
        name = attribute if is_index or not owner else f"{owner}__{attribute}"
        where = f"{self._given[owner].__name__}.{attribute}"
        # A model that does not step has no clock, so it may have times of its own.
        is_own_time = is_index and not self._overrides(*STEP_STAGES)
        if name in RESERVED_NAMES or (name == "time" and not is_own_time):
            raise InputError(f"{where}: the store itself uses the name '{name}'. Choose another.")
        dim_names = [dim for dims in self._given[owner]._variables[attribute].dims for dim in dims]
        for unfit in filter(_UNFIT_NAME.search, [name, *dim_names]):
            raise InputError(
                f"{where}: {unfit!r:.200} cannot name an array. Choose a name of at most 150 "
                "characters, with no slash, that starts with neither . nor __"
            )
        if name in self._addresses:
            raise InputError(f"{where}: two processes declare '{name}'. Rename one of the two.")
        if taken := RESERVED_NAMES.intersection(dim_names):
            raise InputError(
                f"{where}: the store itself uses the name '{min(taken)}'. Leave it out of dims."
            )
        self._addresses[name] = (owner, attribute)

    def _agreed(self, option: str) -> bool:
        plain = [name for name, process in self._given.items() if not getattr(process, option)]
        if 0 < len(plain) < len(self._given):
            raise InputError(
                f"Some processes are {option}, but not {', '.join(plain)}. "
                f"Set `{option} = True` on all of them, or on none."
            )
        return not plain


def as_model(candidate: object) -> Model:
    """Make a model of a lone process, whose variables keep their plain names."""
    if isinstance(candidate, Model):
        return candidate
    if isinstance(candidate, type) and issubclass(candidate, Process):
        return Model(**{"": candidate})
    raise InputError(
        f"{candidate!r} is not a model. Give a subclass of Process, a Model, a function, an "
        "xsimlab.Model, a BmiModel or an ExternalProgram."
    )
