"""Fitting a model's values into the store's arrays: whole, or with an error that names them."""

import datetime
import json
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.model.variables import DATE_UNITS
from prefect_ensemble.store.catalog import Catalog


class OutputError(Exception):
    """A value that the store cannot hold. It fails the member that produced it."""


def as_array(name: str, value: Any) -> NDArray[Any]:
    if np.ma.is_masked(value) and value.dtype.kind in "biufc":
        value = (value if value.dtype.kind in "fc" else value.astype(float)).filled(np.nan)
    try:
        return np.asarray(value)
    except ValueError:
        raise OutputError(
            f"'{name}' has parts of different shapes. Make it a regular array, or annotate it as "
            "list or dict to have it stored as JSON."
        ) from None


def is_date(value: Any) -> bool:
    return isinstance(value, datetime.date) or getattr(getattr(value, "dtype", 0), "kind", 0) == "M"


def as_seconds(dates: Any) -> NDArray[np.float64]:
    """In DATE_UNITS. Floats, so that NaN can stand for no date."""
    if isinstance(dates, datetime.datetime) and dates.tzinfo:
        dates = dates.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.asarray(
        (np.asarray(dates, "M8[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    )


def in_declared_order(value: Any, options: Iterable[tuple[str, ...]]) -> Any:
    """A DataArray says which of its axes is which."""
    for dims in options if hasattr(value, "dims") and hasattr(value, "transpose") else ():
        if set(dims) == set(value.dims):
            return value.transpose(*dims)
    return value


def as_json(name: str, value: Any) -> str:
    try:
        return json.dumps(value, default=_plain)
    except (AttributeError, TypeError, ValueError):
        raise OutputError(
            f"'{name}' holds a {type(value).__name__} that is not made of numbers, text, lists and "
            "dicts. Leave it out of the outputs, or save a diagnostic of it."
        ) from None


def _plain(value: Any) -> Any:
    if hasattr(value, "isoformat"):
        return value.isoformat()
    # As numbers, NumPy's dates and durations would lose their unit.
    return (value.astype(str) if value.dtype.kind in "mM" else value).tolist()


class Caster:
    """The checks for one output."""

    def __init__(self, catalog: Catalog, name: str) -> None:
        array, output = catalog.arrays[name], catalog.outputs[name]
        self.name, self.is_json, self.dtype = name, output.is_json, array.dtype
        self.dims = array.dims[catalog.leading_axes(name) :]
        self._usual, self._rigid = catalog.usual_shape(name), catalog.rigid_dims
        self._rounds, self._fill = output.rounds, array.fill
        self._holds_dates = array.attributes.get("units") == DATE_UNITS
        self.may_be_unset = array.dtype.kind in "fcO" or array.fill_value is not None

    def one(self, value: Any) -> NDArray[Any]:
        """One member's value."""
        if value is None:
            return self._unset()
        values = self._as_array(as_json(self.name, value) if self.is_json else value)
        self._check_shape(values.shape)
        return self._cast(values)

    def many(self, value: Any, count: int) -> NDArray[Any]:
        """A vectorized model's value, which may lack the member axis if all members share it."""
        if self.is_json and value is not None:
            if not isinstance(value, list | np.ndarray) or len(value) != count:
                raise OutputError(
                    f"In a vectorized model '{self.name}' must be a list with one entry for each "
                    "member."
                )
            return np.array([as_json(self.name, each) for each in value], object)
        values = None if value is None else self._as_array(value)
        if values is None or values.ndim <= len(self.dims):
            shared = self.one(value)
            return np.broadcast_to(shared, (count, *shared.shape))
        if len(values) != count:
            raise OutputError(
                f"'{self.name}' has shape {values.shape}, but in a vectorized model its first axis "
                f"runs over the members, of which there are {count}."
            )
        self._check_shape(values.shape[1:])
        return self._cast(values)

    def series(self, values: list[Any]) -> NDArray[Any]:
        """Successive values of a scalar."""
        if self.dtype.kind != "O":
            array = np.array(values)
            if array.dtype == self.dtype:
                return array
            if array.dtype.kind in "biufc":
                return self._cast(array)
        return np.array([self.one(value).item() for value in values], self.dtype)

    def frozen(self, value: Any) -> Any:
        """A scalar as it is now, even if the model goes on to change the object."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufc":
            return value
        return json.loads(as_json(self.name, value)) if self.is_json else self.one(value).item()

    def _as_array(self, value: Any) -> NDArray[Any]:
        value = in_declared_order(value, [self.dims])
        if np.ma.is_masked(value) and self.dtype.kind in "iu" and self.may_be_unset:
            value = np.where(value.mask, np.array(self._fill, self.dtype), value.data)
        if self._holds_dates and is_date(value):
            return as_seconds(value)
        return as_array(self.name, value)

    def _unset(self) -> NDArray[Any]:
        if not self.may_be_unset:
            raise OutputError(
                f"'{self.name}' has no value yet, and {self.dtype} cannot mark one as missing. "
                "Give it a value in initialize, or a fill_value in its encoding."
            )
        return np.full(self._usual, self._fill, self.dtype)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape == self._usual:
            return
        if len(shape) != len(self.dims):
            raise OutputError(
                f"'{self.name}' has shape {shape}, but is stored with dimensions {self.dims}. "
                "Keep its number of dimensions the same at all times and in every member."
            )
        for dim, length, usual in zip(self.dims, shape, self._usual, strict=True):
            if dim in self._rigid and length != usual:
                raise OutputError(
                    f"'{self.name}' has {length} values along '{dim}', whose length is {usual}. If "
                    "its labels grow during the run, or members have different grids, declare them "
                    "with index(varies=True), or name them in a foreign model's varying_indexes."
                )

    def _cast(self, values: NDArray[Any]) -> NDArray[Any]:
        if values.dtype == self.dtype and self.dtype.kind != "O":
            return values
        if self.dtype.kind == "O":
            if all(isinstance(each, str) for each in values.flat):
                return values.astype(object)
            culprit = next(each for each in values.flat if not isinstance(each, str))
        elif values.dtype.kind not in "biufc":
            culprit = next(iter(values.flat), None)
        else:
            with warnings.catch_warnings(action="ignore"):
                cast = values.astype(self.dtype)
                if self._rounds:
                    kept = (np.isfinite(cast) == np.isfinite(values)) & (
                        cast.imag.astype(bool) == values.imag.astype(bool)
                    )
                else:
                    kept = (cast == values) & (cast.astype(values.dtype) == values)
            kept = kept | ((values != values) & (cast != cast))
            if kept.all():
                return cast
            culprit = values[~kept][0]
        kind = "text" if self.dtype.kind == "O" else self.dtype
        raise OutputError(
            f"'{self.name}' is stored as {kind}, which cannot hold {culprit!s:.60}. Declare the "
            "type that it needs, by its annotation or by encoding={'dtype': ...}."
        )
