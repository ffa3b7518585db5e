"""Numbers that stand for a missing value: those that a file declares, and the usual suspects."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError

_USUAL_MARKS = {
    spelt: mark
    for mark in (
        *(-99, -99.9, -99.99, -999, -999.9, -999.99, -6999, -7777, -8888, -9999, -9999.9),
        *(-9999.99, -99999, -999999, -32767, -32768, -1e20, -1e30, float(np.finfo("f4").min)),
        *(99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999, 1e20, 1e30, 1e36),
    )
    for spelt in (float(mark), float(np.float32(mark)))
}
"""Each by its value in double and in single precision."""
_ABSENT = r"(?:missing|no[ _-]?data|fill[ _]?value)"
_NUMBER = r"(?<![\w.-])(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)(?![\w-])"
_DECLARATIONS = (
    re.compile(rf"{_ABSENT}\D*?(?:[:=(\t]|values?|code|\b(?:by|as|is|are|with|to))\W*?{_NUMBER}"),
    re.compile(rf"{_NUMBER}\W*(?:=|:|for|is|means|marks|indicates|denotes)[a-z ]{{0,9}}{_ABSENT}"),
)
# What NetCDF leaves where nothing was written. Its guide exempts bytes, which have none to spare.
_NETCDF_FILLS = {"i2": -32767, "i4": -2147483647, "u2": 65535, "u4": 4294967295}
_NETCDF_FILLS |= {"i8": 2048 - 2**63, "u8": 2**64 - 4096}  # as near as a float can tell
_NETCDF_FLOAT_FILL = 9.969209968386869e36


def declared_marks(lines: Iterable[str]) -> list[float]:
    """Find the marks that a header declares, as in "missing values are indicated by -999"."""
    found = (
        float(number)
        for line in lines
        for pattern in _DECLARATIONS
        for number in pattern.findall(line[:500].lower())
    )
    # "Missing: 12" is a count.
    return [mark for mark in found if mark < 0 or re.fullmatch(r"99[9.]*|.*e\+.*", f"{mark:g}")]


@dataclass(frozen=True)
class MissingMarks:
    """Which values are missing: those that are listed, and those outside a range."""

    listed: tuple[float, ...] = ()
    low: float = -np.inf
    high: float = np.inf

    @classmethod
    def of_variable(
        cls, attributes: Mapping[Any, Any], encoding: Mapping[Any, Any], is_netcdf: bool
    ) -> "MissingMarks":
        """Collect the marks that CF and NetCDF declare, and that xarray does not apply itself.

        They are given in the units of the decoded values.
        """
        stored = np.dtype(encoding.get("dtype", float))
        scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
        low, high = -np.inf, np.inf

        def narrow(ends: Any, are_stored: bool) -> None:
            nonlocal low, high
            ends = np.array(ends, float)
            if are_stored and stored.kind in "iu":
                ends += [-0.5, 0.5]
            first, last = np.sort(ends * scale + offset) if are_stored else ends
            low, high = max(low, first), min(high, last)

        given = {key: _numbers(attributes.get(f"valid_{key}")) for key in ("range", "min", "max")}
        ends = [*given["min"][:1]] or [-np.inf], [*given["max"][:1]] or [np.inf]
        # Some archives give the range of packed integers as unpacked floats.
        is_unpacked = stored.kind in "iu" and any(
            each.size and each.dtype.kind == "f" for each in given.values()
        )
        if "_Unsigned" not in encoding:
            narrow(given["range"] if given["range"].size == 2 else np.ravel(ends), not is_unpacked)
            fill = _NETCDF_FILLS.get(stored.str[1:])
            if is_netcdf and fill and encoding.get("_FillValue") is None:
                narrow([fill + 1, np.inf] if fill < 0 else [-np.inf, fill - 1], are_stored=True)
        listed = [_numbers(attributes.get(key)) for key in ("_FillValue", "missing_value")]
        return cls((*np.concatenate(listed).tolist(), _NETCDF_FLOAT_FILL), low, high)

    def apply(self, values: NDArray[Any]) -> NDArray[Any]:
        """Put NaN in place of the missing values. Integers stay integers if none is missing."""
        if values.dtype.kind not in "iuf" or self == MissingMarks():
            return values
        with np.errstate(over="ignore"):
            kind = values.dtype if values.dtype.kind == "f" else float
            low, high, *listed = np.array([self.low, self.high, *self.listed]).astype(kind)
        absent = np.isin(values, listed) | (values < low) | (values > high)
        return np.where(absent, np.nan, values) if absent.any() else values


def _numbers(attribute: Any) -> NDArray[Any]:
    values = np.ravel(attribute)
    return values if values.dtype.kind in "iuf" else np.empty(0)


@dataclass
class ValueTally:
    """The range of all values seen so far, and which of the usual marks were among them."""

    missing: int = 0
    low: float = np.inf
    high: float = -np.inf
    """The range, apart from the suspects."""
    suspects: set[float] = field(default_factory=set)

    def add(self, values: NDArray[Any]) -> "ValueTally":
        if values.dtype.kind not in "iuf":
            self.missing += int((values != values).sum())
            return self
        known = values[~np.isnan(values)]
        self.missing += values.size - known.size
        low, high = (float(known.min()), float(known.max())) if known.size else (0, 0)
        is_suspect = np.isin(known, [mark for mark in _USUAL_MARKS if low <= mark <= high])
        self.suspects.update(_USUAL_MARKS[mark] for mark in np.unique(known[is_suspect]).tolist())
        if (others := known[~is_suspect]).size:
            self.low = min(self.low, float(others.min()))
            self.high = max(self.high, float(others.max()))
        return self

    @property
    def span(self) -> tuple[float, float] | None:
        low, high = min([self.low, *self.suspects]), max([self.high, *self.suspects])
        return (low, high) if low <= high else None

    def undeclared_marks(self, measured: bool = True) -> list[float]:
        """List the usual marks, such as -999, that lie far outside the other values.

        A number that was chosen or computed, rather than `measured`, may well be a large 9999.
        """
        if self.low > self.high:
            return sorted(mark for mark in self.suspects if measured and mark <= -999)
        largest = max(abs(self.low), abs(self.high))
        return sorted(
            mark
            for mark in self.suspects
            if (mark < 2 * min(self.low, 0) and (measured or mark <= -999))
            or (measured and mark > 5 * largest)
        )

    def refuse_undeclared_marks(self, name: object, measured: bool = True) -> None:
        if undeclared_marks := self.undeclared_marks(measured):
            marks = ", ".join(
                f"{mark:.17g}" if mark < -1e38 else f"{mark:g}" for mark in undeclared_marks
            )
            others = f"{self.low:g} to {self.high:g}" if self.low <= self.high else "none"
            raise InputError(
                f"'{name}' holds {marks}, which often marks a missing value (other values: "
                f"{others}). If it does, add missing: [{marks}]; if it is real, add missing: []."
            )
