"""The shapes and labels of array parameters, as far as they are known before any member runs."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.composition import Model
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.model.values import cast_value
from prefect_ensemble.model.variables import REQUIRED, Variable
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.inputs.source import Input, is_input
from prefect_ensemble.study.loading import load_model
from prefect_ensemble.study.ranges.distributions import parse_correlation
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study


class _IndexSet(BaseException):
    """Carries an index's labels out of `initialize`, the rest of which may take an hour."""


def _stopping_at(index: str, process: type) -> type:
    def set_attribute(self: Any, name: str, value: Any) -> None:
        if name == index:
            raise _IndexSet(value)
        object.__setattr__(self, name, value)

    return type(process.__name__, (process,), {"__setattr__": set_attribute})


class StudyLayouts:
    """Reads shapes from the parameters' values, and labels from inputs and the model's indexes."""

    def __init__(self, study: Study, parameters: Mapping[str, Variable]) -> None:
        self._study, self._parameters = study, parameters
        self._given = {
            name: study.parameters.get(name, each.default) for name, each in parameters.items()
        }
        self._inputs: dict[str, Input] = {}
        self._indexes: dict[str, NDArray[Any] | None] = {}

    def sizes(self, name: str) -> dict[str, int]:
        """Return the length of each of a parameter's dimensions. A single value has none."""
        variable, given = self._parameters[name], self._given[name]
        if variable.dims == ((),) or (not variable.dims and variable.dims_for(name, 1) is None):
            return {}
        if is_input(given):
            return dict(zip(self._input(name).dims, np.shape(self._value(name)), strict=True))
        if given is not REQUIRED and given is not None:
            shape = np.shape(self._value(name))
            return dict(zip(variable.dims_for(name, len(shape)) or (), shape, strict=True))
        sizes = {}
        for dim in min(variable.dims, key=len, default=()):
            if (labels := self.labels(name, dim)) is None:
                raise InputError(
                    f"'{name}' is an array, and its length along '{dim}' is unknown. Give it a "
                    "default, or a value under parameters. The range draws arrays of that shape."
                )
            sizes[dim] = len(labels)
        return sizes

    def labels(self, name: str, dim: str) -> NDArray[Any] | None:
        """Return the labels of a dimension: the model's own, or else those of an input."""
        if dim not in self._indexes:
            self._indexes[dim] = self._index(dim)
        if self._indexes[dim] is not None:
            return self._indexes[dim]
        sharing = [
            other
            for other, variable in self._parameters.items()
            if any(dim in dims for dims in variable.dims)
        ]
        inputs = (self._input(each) for each in [name, *sharing] if is_input(self._given[each]))
        return next((each.labels()[dim] for each in inputs if dim in each.labels()), None)

    def _input(self, name: str) -> Input:
        from prefect_ensemble.study.inputs.opening import open_input

        if name not in self._inputs:
            study, variable = self._study, self._parameters[name]
            with under(f"parameters.{name}"):
                self._inputs[name] = open_input(
                    name, variable, self._given[name], Clock(study.clock), study.folder, frozenset()
                )
        return self._inputs[name]

    def _value(self, name: str) -> Any:
        if is_input(self._given[name]):
            return self._input(name).read({}, 0, 1)[0]
        with under(f"parameters.{name}"):
            return cast_value(name, self._parameters[name], self._given[name])

    def _index(self, dim: str) -> NDArray[Any] | None:
        """Initialize the model until it sets the index of a dimension, if it has one."""
        loaded = load_model(self._study.model, self._study.folder)
        if loaded.adapter and loaded.adapter.is_program:  # only a costly start would show them
            return None
        model = loaded.model
        owners = [
            owner
            for name, (owner, attribute) in model._addresses.items()
            if attribute == dim and model.variables[name].kind == "index"
        ]
        if not owners:
            return None
        classes = dict(model.processes) | {owners[0]: _stopping_at(dim, model.processes[owners[0]])}
        failure = "it was never set."
        try:
            for process in self._processes(model, classes).values():
                process.initialize(self._context())
        except _IndexSet as found:
            return np.asarray(found.args[0])
        except (Exception, SystemExit) as error:
            failure = user_traceback(error)
        raise InputError(
            f"the labels of '{dim}' are needed before any member is drawn. Set them first in "
            f"initialize, from parameters that do not vary. Without those that vary: {failure}"
        )

    def _processes(self, model: Model, classes: Mapping[str, type]) -> dict[str, Any]:
        processes = {name: process() for name, process in classes.items()}
        for process in processes.values():
            process._sources = {}
        for (reader, attribute), sources in model._sources.items():
            processes[reader]._sources[attribute] = [(processes[p], name) for p, name in sources]
        for name in (each for each in model.parameters if self._given[each] is not REQUIRED):
            owner, attribute = model._addresses[name]
            with contextlib.suppress(InputError):  # such as an input that differs by member
                value = self._value(name)
                if model._vectorized and not isinstance(value, str):
                    value = np.asarray(value)[None]
                own = value.copy() if isinstance(value, np.ndarray) else value
                setattr(processes[owner], attribute, own)
        return processes

    def _context(self) -> Context:
        clock = Clock(self._study.clock)
        labels = clock.labels(np.arange(clock.steps + 1))
        ctx = Context(1, lambda: np.array(labels), lambda _: np.random.default_rng(0))
        ctx.step, ctx.time, ctx.dt = 0, labels[0], clock.lengths(0, 1).item() if clock.steps else 0
        return ctx


def check_correlations(
    study: Study,
    parameters: Mapping[str, Variable],
    varied: Collection[str],
    indexes: Mapping[str, NDArray[Any]],
) -> None:
    """Refuse a field that was drawn by cells, if the model has since shown labels for them."""
    layouts = StudyLayouts(study, parameters)
    for key, section in study.ranged.items():
        ranges = section.ranges
        for name in sorted(ranges.keys() & varied):
            for dim in sorted(parse_correlation(ranges[name]).keys() & indexes.keys()):
                labels = indexes[dim]
                if labels.dtype.kind not in "iuf" or np.allclose(abs(np.diff(1.0 * labels)), 1):
                    continue
                if layouts.labels(name, dim) is None:
                    raise InputError(
                        f"{key}.ranges.{name}.correlation: the model gives the labels of '{dim}' "
                        f"({labels[0]:g} to {labels[-1]:g}) only when it has run, and they are "
                        "needed before, to measure the distances.",
                        remedy=f"Give '{name}' a default or a value that has them: a file, or "
                        f"xarray.DataArray(values, {{'{dim}': labels}}).",
                    )
