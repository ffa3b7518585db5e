"""Models that run once and return everything: their results, as named arrays."""

import contextlib
import dataclasses
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.adapters.adapter import Adapter, Discoverable, listed
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.process import Process
from prefect_ensemble.model.variables import DATE_UNITS, DimsOption, Variable, state

Declared = Sequence[str] | Mapping[str, Variable | DimsOption] | None
"""Outputs by name, each perhaps with its dimensions, `state(...)` or `index(...)`."""

_DATES = {"units": DATE_UNITS, "dtype": "float64"}


class Result(NamedTuple):
    value: Any
    variable: Variable


class OneShot(Discoverable):
    """Runs once for each member, with no clock."""

    checkpointable = False
    _declared: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def _run(self, ctx: Context) -> Any:
        """Run the model, and return its results in any form that `split` takes."""

    def initialize(self, ctx: Context) -> None:
        results = ctx._results = ctx._results or split(self._run(ctx), self._declared)
        if not self._awaits_outputs:
            take_results(self, results, bool(self._declared))

    def _discover(self, ctx: Context) -> dict[str, Variable]:
        return {name: result.variable for name, result in split(self._run(ctx), ()).items()}


def take_results(process: Process, results: Mapping[str, Result], are_declared: bool) -> None:
    """Set a process's outputs. Unless those are declared, the results must be exactly them."""
    wanted = {name: each for name, each in process._variables.items() if each.kind != "param"}
    if wanted.keys() - results.keys() or (results.keys() - wanted and not are_declared):
        raise ValueError(
            f"The model gave {', '.join(results)}, but its outputs are {', '.join(wanted)}. "
            "Let every member give the same, or list those to keep in outputs=[...]."
        )
    for name, variable in wanted.items():
        value, found = results[name]
        if found.dims and variable.dims and found.dims[0] not in variable.dims:
            value = _transposed(name, value, found.dims[0], variable.dims[0])
        setattr(process, name, value)


def declared_outputs(adapter: Adapter, outputs: Declared) -> dict[str, Variable]:
    if not outputs:
        return {}
    given = outputs if isinstance(outputs, Mapping) else dict.fromkeys(listed(outputs))
    variables = {
        name: each if isinstance(each, Variable) else state(dims=each)
        for name, each in given.items()
    }
    along_time = any("time" in dims for each in variables.values() for dims in each.dims)
    if along_time and "time" not in variables:
        raise InputError("outputs: the dimension 'time' needs labels. Add 'time': index().")
    return adapter.with_varying(variables)


def split(returned: Any, names: Sequence[str]) -> dict[str, Result]:
    """Split what a model returned into named results.

    `names` are for values that come without any.
    """
    if returned is None:
        raise ValueError("The model returned None. Return a number, array, dict or Dataset.")
    results: dict[str, Result] = {}
    if _is_frame(returned):
        returned = _frame_as_dataset(returned, "index")
    named = _without_frames(_named(returned, names))
    for name, value in named.items():
        if hasattr(value, "to_xarray"):
            value = value.to_xarray()
        if isinstance(value, Result):
            results[name] = value
        elif type(value).__module__.startswith("xarray."):
            for key, result in _labelled(str(name), value, alone=len(named) == 1).items():
                _require_same_labels(str(name), key, result, results.get(key))
                results[key] = result
        else:
            results[str(name)] = Result(value, state())
    return results


def _is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "to_xarray")


def _frame_as_dataset(frame: Any, rows: str) -> Any:
    """Rows that have no labels of their own take those of the column `time`."""
    import pandas as pd

    if frame.index.names != [None]:
        return frame.to_xarray()
    if "time" not in frame.columns:
        return frame.rename_axis(rows).to_xarray()
    labels = pd.Index(frame["time"], name="time")
    if not labels.is_unique:
        raise ValueError(
            "The column 'time' has a time twice. Make it the index, together with what "
            "tells the rows apart, with set_index."
        )
    if labels.dtype.kind not in "iufm":
        with contextlib.suppress(ValueError, TypeError):
            labels = pd.to_datetime(labels, format="ISO8601", utc=True).tz_localize(None)
    return frame.drop(columns="time").set_axis(labels).to_xarray()


def _without_frames(named: Mapping[Any, Any]) -> dict[Any, Any]:
    """Replace each data frame by its columns.

    A name that comes twice gets the frame's name before it.
    """
    frames = {
        name: _frame_as_dataset(value, f"{name}_row")
        for name, value in named.items()
        if _is_frame(value)
    }
    flat = {name: value for name, value in named.items() if name not in frames}
    counts = Counter([*flat, *(column for each in frames.values() for column in each.data_vars)])
    for name, dataset in frames.items():
        for column, array in dataset.data_vars.items():
            flat[f"{name}_{column}" if counts[column] > 1 else column] = array
    return flat


def _named(returned: Any, names: Sequence[str]) -> Mapping[Any, Any]:
    if isinstance(returned, list | tuple) and returned and all(map(_is_frame, returned)):
        return {f"result_{at}": frame for at, frame in enumerate(returned)}
    if hasattr(returned, "data_vars"):
        return {**returned.coords, **returned.data_vars}
    if isinstance(returned, Mapping):
        return returned
    if hasattr(returned, "_asdict"):
        return dict(returned._asdict())
    if dataclasses.is_dataclass(returned):
        return {each.name: getattr(returned, each.name) for each in dataclasses.fields(returned)}
    if not isinstance(returned, tuple) or len(names) == 1:
        return {names[0] if names else getattr(returned, "name", None) or "result": returned}
    if names and len(names) != len(returned):
        raise ValueError(f"The model returned {len(returned)} values for {', '.join(names)}.")
    return dict(zip(names or [f"result_{n}" for n in range(len(returned))], returned, strict=True))


def _require_same_labels(name: str, key: str, new: Result, earlier: Result | None) -> None:
    if earlier and earlier.variable.kind == "index":
        labels, others = np.asarray(new.value), np.asarray(earlier.value)
        if not np.array_equal(labels, others, equal_nan=labels.dtype == others.dtype == float):
            raise ValueError(
                f"'{name}' has other labels of '{key}', or another order, than a result before "
                "it. Align the two, or give each dimension a name of its own."
            )


def _labelled(name: str, array: Any, *, alone: bool) -> dict[str, Result]:
    import xarray as xr

    if not isinstance(array, xr.DataArray):
        raise ValueError(f"'{name}' is a {type(array).__name__}. Return one Dataset, or arrays.")
    if "time" in array.dims and "time" not in array.coords:
        # Without labels of its own, the dimension would be taken for the study's clock.
        array = array.assign_coords(time=np.arange(array.sizes["time"]))
    results = {}
    # Selections from one array each keep their own label, under one name.
    coords = {key: each for key, each in array.coords.variables.items() if each.ndim or alone}
    for key, variable in {**coords, name: array.variable}.items():
        plain = variable.to_base_variable()
        plain.encoding = dict(_DATES)
        plain = xr.coders.CFDatetimeCoder().encode(plain)
        values, attrs, dims = plain.to_numpy(), dict(plain.attrs), tuple(map(str, plain.dims))
        if values.dtype.kind == "m":
            values, attrs = values / np.timedelta64(1, "s"), attrs | {"units": "seconds"}
        elif values.dtype.kind in "SO" and all(isinstance(v, str | bytes) for v in values.flat):
            values = values.astype(str)
        declared = Variable("index" if dims == (key,) else "state", (dims,), attrs=attrs)
        results[str(key)] = Result(values, declared)
    return results


def _transposed(name: str, value: Any, dims: tuple[str, ...], wanted: tuple[str, ...]) -> Any:
    if sorted(dims) != sorted(wanted):
        raise ValueError(f"'{name}' has the dimensions {dims}, but is stored with {wanted}.")
    return np.transpose(value, [dims.index(dim) for dim in wanted])
