"""Parameter values as people type them, cast to their declared types and checked."""

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, Wording, suggest, with_the_files
from prefect_ensemble.io.numbers import parse_number
from prefect_ensemble.model.variables import SCALAR_TYPES, Variable

_BOUNDS = {
    "ge": (operator.ge, "at least"),
    "gt": (operator.gt, "more than"),
    "le": (operator.le, "at most"),
    "lt": (operator.lt, "less than"),
}
_TRUTHS = {"true": True, "yes": True, "on": True, "1": True, "1.0": True}
_TRUTHS |= {"false": False, "no": False, "off": False, "0": False, "0.0": False}


def is_scalar(value: object) -> bool:
    return isinstance(value, SCALAR_TYPES)


def accepts_missing(variable: Variable) -> bool:
    """Tell whether a model can do without a value, which it says by making NaN the default."""
    return isinstance(variable.default, float) and math.isnan(variable.default)


def cast_value(name: str, variable: Variable, value: Any) -> Any:
    """Check one value, and convert it to a Python scalar, an array, or the declared object."""
    if value is None and variable.default is None:
        return None
    if variable.type is object or (variable.type is None and isinstance(value, dict)):
        return value
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan) if value.mask.any() else value.data
    cast = cast_column(name, variable, value[None] if isinstance(value, np.ndarray) else [value])
    return cast[0] if cast.ndim > 1 else cast.tolist()[0]


def is_mixed(variable: Variable, values: Any) -> bool:
    """Tell whether values are of several kinds, as in ["auto", 2], and the model allows that."""
    if not isinstance(values, list | tuple) and getattr(values, "dtype", None) != np.dtype(object):
        return False
    kinds = {_kind(value) for value in values}
    if "array" in kinds:
        return False
    if "none" in kinds:
        return variable.default is None or variable.type is None
    return len(kinds) > 1 and variable.type is None


def mixed_column(name: str, variable: Variable, values: Any) -> NDArray[np.object_]:
    """Check values of several kinds one by one, so that each keeps its type."""
    return np.array([None if v is None else cast_value(name, variable, v) for v in values], object)


def _kind(value: object) -> str:
    if value is None or isinstance(value, str):
        return "none" if value is None else "text"
    if isinstance(value, bool | np.bool_):
        return "truth"
    return "number" if isinstance(value, int | float | np.integer | np.floating) else "array"


def distinct(column: NDArray[Any]) -> list[Any]:
    """Return a column's values once each: sorted or, if they are mixed, in order of appearance."""
    if column.dtype.kind == "O":
        return list({repr(value): value for value in column.tolist()}.values())
    return list(np.unique(column).tolist())


def cast_column(name: str, variable: Variable, values: Any) -> NDArray[Any]:
    """Checked values for many members, or many steps, along the first axis."""
    if variable.type is str and not isinstance(values, np.ndarray):
        values = np.array(values, dtype=object)
    elif variable.type in (int, float, complex) and isinstance(values, list | tuple):
        values = _unmixed(name, variable, values)
    try:
        column = np.asarray(values)
    except ValueError:
        raise InputError(f"The values of '{name}' differ in shape. Give them one shape.") from None
    if variable.dims_for(name, column.ndim - 1) is None:
        declared = " or ".join(str(dims) if dims else "a single value" for dims in variable.dims)
        hint = "To try several values, list them under sweep" if column.ndim == 2 else "Reshape it"
        raise InputError(
            f"'{name}' takes {declared or 'a single value'}, not an array of shape "
            f"{column.shape[1:]}. {hint}, or change its dims in the model."
        )
    column = _convert(name, variable, column)
    _check(name, variable, column)
    return column


def _unmixed(name: str, variable: Variable, values: Sequence[Any]) -> Sequence[Any]:
    """Among floats, NumPy would round a large integer, and among numbers take true for 1."""
    kinds = set(map(type, values))
    if bool in kinds:
        raise InputError(f"'{name}' takes a number, not true or false.")
    if variable.type is int and kinds == {int, float}:
        return [int(each) if each % 1 == 0 else each for each in values]
    return values


def _convert(name: str, variable: Variable, column: NDArray[Any]) -> NDArray[Any]:
    wanted = variable.type
    if column.dtype.kind not in "biufc":
        items = column.ravel().tolist()
        if not all(is_scalar(item) or isinstance(item, np.generic) for item in items):
            odd = next(item for item in items if not is_scalar(item))
            if wanted is not str or isinstance(odd, dict | list | None):
                raise InputError(f"'{name}' cannot be {odd!r}. Give a number, text or an array.")
        if any(type(item) is int and abs(item) >= 2**63 for item in items) and wanted is not float:
            raise InputError(f"'{name}' is too large for an integer. Declare it as a float.")
        if wanted not in (bool, int, float, complex):
            return column.astype(object).astype(str)
        parsed = [_parse(name, wanted, item) for item in items]
        column = np.array(parsed if wanted is bool else _unmixed(name, variable, parsed)).reshape(
            column.shape
        )
    if wanted is str:
        return column.astype(str)
    if wanted not in (bool, int, float, complex):
        # Whole numbers typed for an array of floats: arithmetic in place would otherwise be cut.
        is_float = np.asarray(variable.default).dtype.kind == "f"
        return column.astype(float) if is_float and column.dtype.kind in "iu" else column
    if wanted is float and column.dtype.kind == "f" and column.ndim > 1:
        return column
    if column.dtype.kind == "O":
        if np.abs(column).max() > sys.float_info.max:
            raise InputError(f"'{name}' is too large for a float. Give it in another unit.")
        column = column.astype(float)  # integers beyond 64 bits
    if column.dtype.kind == "b" and wanted is not bool:
        raise InputError(f"'{name}' takes a number, not true or false.")
    with np.errstate(invalid="ignore"):
        cast: NDArray[Any] = (column if wanted is complex else column.real).astype(wanted)
    lost = (cast != column) & ((column == column) | (wanted in (bool, int)))
    if lost.any():
        expected = {bool: "true or false", int: "a whole number", float: "a real number"}[wanted]
        raise InputError(
            f"'{name}' takes {expected}, not {column[lost][0]}.",
            remedy=_change_value_or("parameter's annotation"),
        )
    return cast


def _change_value_or(declaration: str) -> tuple[str | Wording, ...]:
    return "Change the value", with_the_files(f", or the {declaration} in the model"), "."


def _parse(name: str, wanted: type, item: object) -> object:
    text = str(item)
    try:
        if wanted is bool:
            return _TRUTHS[text.strip().lower()]
        return complex(text.replace(" ", "")) if wanted is complex else parse_number(text)
    except (KeyError, ValueError):
        expected = "true or false" if wanted is bool else "a number"
        hint = " Write decimals with a point, and no commas." if "," in text else ""
        raise InputError(f"'{name}' takes {expected}, not {text!r}.{hint}") from None


def _check(name: str, variable: Variable, column: NDArray[Any]) -> None:
    if variable.choices:
        # As objects, since NumPy would make text of all of ("auto", 2).
        wrong = column[~np.isin(column, np.array(variable.choices, object))]
        if wrong.size:
            options = map(str, variable.choices)
            raise InputError(f"'{name}' cannot be '{wrong[0]}'. {suggest(str(wrong[0]), options)}")
    if column.dtype.kind not in "iuf":
        return
    # In an array NaN marks what is missing, such as land in an ocean; alone it is a mistake,
    # unless the model has chosen it as its default.
    allows_nan = column.ndim > 1 or variable.default != variable.default
    if not np.all(allows_nan) and np.isnan(column).any():
        raise InputError(f"'{name}' has a missing value (NaN). Give a number.")
    for key, limit in variable.bounds.items():
        holds, words = _BOUNDS[key]
        wrong = column[~holds(column, limit) & ~np.isnan(column)]
        if wrong.size:
            raise InputError(
                f"'{name}' must be {words} {limit}, not {wrong[0]}.",
                remedy=_change_value_or("bound"),
            )
