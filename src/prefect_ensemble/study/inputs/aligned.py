"""An input laid along the steps of the clock: read, checked and digested a piece at a time."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.missing import ValueTally
from prefect_ensemble.model.values import accepts_missing, cast_column
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.inputs.advice import OWN_READER
from prefect_ensemble.study.inputs.digest import digest_values
from prefect_ensemble.study.inputs.dims import assign_roles
from prefect_ensemble.study.inputs.files import missing_marks, open_array
from prefect_ensemble.study.inputs.labels import LabelIndex
from prefect_ensemble.study.inputs.own_reader import offering_a_reader
from prefect_ensemble.study.inputs.reading import Reading, origin_of
from prefect_ensemble.study.inputs.rows import ROW_KIND, advice_for_rows
from prefect_ensemble.study.inputs.spec import InputSpec, Wanted
from prefect_ensemble.study.inputs.timeline import Timeline

PIECE_BYTES = 8 * 2**20
MAX_VALUE_BYTES = 2 * 2**30
_MOST_STEPS_IN_A_PIECE = 100_000


@dataclass(frozen=True)
class InputRequest:
    """All that a process needs to open an input."""

    name: str
    variable: Variable
    spec: InputSpec
    paths: tuple[Path, ...]
    clock: Clock
    member_names: frozenset[str]
    folder: Path
    array: xr.DataArray | None = None
    """What the user's reader gave, if one has been called."""

    @property
    def wanted(self) -> Wanted:
        return Wanted(
            self.name.rpartition("__")[2],
            self.clock.calendar if self.clock.origin is not None else None,
            list(dict.fromkeys(dim for dims in self.variable.dims for dim in dims)),
            sorted(self.member_names - {self.name}),
            self.variable.type,
            self.clock.is_daily,
        )

    def open(self) -> xr.DataArray:
        if self.array is not None:
            return self.array
        return open_array(self.spec, self.paths, self.wanted, self.folder)


class Aligned:
    """An input whose rows are matched to the clock, and which is read a piece at a time.

    A piece has the axes (step, *selectors, *dims), and holds values of the declared type.
    """

    def __init__(self, request: InputRequest) -> None:
        self._request = request
        clock, array = request.clock, request.open()
        with offering_a_reader(request.spec):
            self._array, self.selectors, self.dims = assign_roles(
                array, request.variable, request.wanted.selectors, has_clock=clock.spec is not None
            )
        self._marks = missing_marks(self._array, request.spec)
        self._tally: ValueTally | None = None
        self._present: NDArray[np.bool_] | None = None
        self.varies_in_time = "time" in self._array.dims and "time" not in self.dims
        self._is_series = "time" in self.dims and clock.spec is not None
        self.steps = max(clock.steps, 1) if self.varies_in_time else 1
        sizes = dict(self._array.sizes)
        if self._is_series:
            sizes["time"] = clock.steps + 1
        self.value_shape = tuple(sizes[dim] for dim in self.dims)
        self.value_bytes = math.prod(self.value_shape) * max(self._array.dtype.itemsize, 8)
        self._refuse_unfit()
        self.indexes = [LabelIndex(dim, self._array[dim].to_numpy()) for dim in self.selectors]
        self.step_bytes = self.value_bytes * math.prod(sizes[dim] for dim in self.selectors)
        self._timeline = self._make_timeline() if self.varies_in_time or self._is_series else None

    def labels(self) -> dict[str, NDArray[Any]]:
        labels = {}
        for dim in self.dims:
            if dim in self._array.coords and not (dim == "time" and self._is_series):
                values = self._array[dim].to_numpy()
                if values.dtype.kind in "biuf":
                    labels[dim] = values
                elif all(isinstance(label, str | bytes) for label in values):
                    labels[dim] = _as_text(values).astype(str)
        return labels

    def load(self, chosen: Mapping[str, list[int]], first: int, stop: int) -> NDArray[Any]:
        """Read the piece for the `chosen` positions along each selector, and for some steps."""
        if self._timeline is None:
            values = self._read(chosen, [*self.selectors, *self.dims])[None]
            self._count(values)
        elif self._is_series:
            series = self._along_clock(chosen, 0, self._request.clock.steps + 1)
            values = np.moveaxis(series, 0, len(self.selectors) + self.dims.index("time"))[None]
        else:
            values = self._along_clock(chosen, first, stop)
        each = values.reshape(-1, *self.value_shape)
        try:
            return np.ascontiguousarray(self._cast(each).reshape(values.shape))
        except InputError as error:
            step, *positions = np.unravel_index(
                self._first_refused(each), values.shape[: 1 + len(self.selectors)]
            )
            place = self._place(first + step if self.varies_in_time else None, chosen, positions)
            raise InputError(f"{place}: {error}" if place else str(error)) from None

    def digest(self, steps: int) -> str:
        """Digest every value of the first `steps` steps, which also checks them."""
        orders = {index.dim: index.sorted_positions() for index in self.indexes}
        length = min(max(1, PIECE_BYTES // self.step_bytes), _MOST_STEPS_IN_A_PIECE)
        pieces = (
            self.load(part, first, min(first + length, steps))
            for first in range(0, steps, length)
            for part in _split(orders, max(1, PIECE_BYTES // self.value_bytes))
        )
        return digest_values(self.indexes, self.value_shape, pieces)

    @contextmanager
    def surveyed(self) -> Iterator[None]:
        """Count the values that are read within, and refuse any that look like missing ones."""
        self._tally = tally = ValueTally()
        self._used = np.zeros(self._array.sizes.get("time", 1), bool)
        try:
            yield
        except InputError:
            # A mark is the likelier cause of a value that breaks a bound.
            self._refuse_undeclared_marks(tally)
            raise
        finally:
            self._tally = None
        self._refuse_undeclared_marks(tally)
        rows = np.flatnonzero(self._used)
        first, last = self._timeline.ends(rows) if self._timeline else (None, None)
        self.reading = Reading(
            str(self._request.spec.file or ""),
            origin_of(self._array.name, self._array.attrs),
            len(rows) if self._timeline else next(iter(self._array.shape), 1),
            first,
            last,
            tally.missing + self._filled(rows),
            tally.span,
        )

    def _count(self, values: NDArray[Any], rows: NDArray[np.intp] | None = None) -> None:
        if self._tally is not None:
            self._tally.add(values)
            self._used[[] if rows is None else rows] = True

    def _filled(self, rows: NDArray[np.intp]) -> int:
        """How many missing values lie among the used rows, and were passed over."""
        return 0 if self._present is None else int((~self._present[rows[0] : rows[-1]]).sum())

    def _refuse_undeclared_marks(self, tally: ValueTally) -> None:
        if tally.undeclared_marks() and not self._request.spec.trusts_numbers:
            if self._array.size * 8 <= PIECE_BYTES:
                # Rows that the clock does not use also show what is usual.
                whole = ValueTally().add(self._read({}, list(map(str, self._array.dims))))
                tally = replace(whole, suspects=tally.suspects)
            tally.refuse_undeclared_marks(self._array.name or self._request.name)

    def _refuse_unfit(self) -> None:
        if self._array.dtype.kind in "mMV":
            raise InputError(f"its values are of type {self._array.dtype}. Give numbers or text.")
        if not self._array.size:
            raise InputError("there are no values. Check the variable, and the file.")
        if self.value_bytes > MAX_VALUE_BYTES:
            raise InputError(
                f"one value of the parameter takes {self.value_bytes / 2**30:,.1f} GiB, and the "
                f"limit is {MAX_VALUE_BYTES // 2**30} GiB. Cut it down with select."
            )
        spec = self._request.spec
        if (spec.fill or spec.shift or spec.tolerance) and "time" not in self._array.dims:
            raise InputError(
                "fill, shift and tolerance need a time axis. Name one with time, or remove them."
            )
        if spec.fill == "interpolate" and self._array.dtype.kind not in "iufc":
            raise InputError("only numbers can be interpolated. Use fill: hold.")

    def _make_timeline(self) -> Timeline:
        clock = self._request.clock
        used = clock.steps + 1 if self._is_series else self.steps
        if "time" in self._array.coords:
            times = self._array["time"]
        else:
            times = _times_of_unlabelled(self._array.sizes["time"], used, clock)
        if self._array.ndim == 1 and self._request.spec.fill:
            self._present = ~pd.isna(self._read({}, ["time"]))
        return Timeline(times, self._present, self._request.spec, clock, used)

    def _along_clock(self, chosen: Mapping[str, list[int]], first: int, stop: int) -> NDArray[Any]:
        assert self._timeline is not None
        before, after, weights = self._timeline.match(first, stop)
        rows = np.union1d(before, after)
        values = self._read_rows(chosen, rows)
        self._refuse_conflicts(chosen, rows)
        self._count(values, rows)
        result: NDArray[Any] = values[np.searchsorted(rows, before)]
        if self._request.spec.fill == "interpolate":
            result = result.astype(np.result_type(result, float))
            between = weights > 0
            rise = values[np.searchsorted(rows, after[between])] - result[between]
            result[between] += weights[between].reshape(-1, *[1] * (result.ndim - 1)) * rise
        self._refuse_blanks(result, chosen, first)
        return result

    def _read_rows(self, chosen: Mapping[str, list[int]], rows: NDArray[np.intp]) -> NDArray[Any]:
        order = ["time", *self.selectors, *(dim for dim in self.dims if dim != "time")]
        return self._read({**chosen, "time": rows}, order)

    def _read(self, positions: Mapping[str, Any], order: list[str]) -> NDArray[Any]:
        # Transposed only once it is in memory: xarray would index a lazy array point by point.
        piece = self._array.variable.to_base_variable().isel(positions)
        if piece.chunks:
            # This may be a Dask worker, which must not wait for others that are just as busy.
            piece = piece.compute(scheduler="synchronous")
        values = np.array(piece).transpose(piece.get_axis_num(order))
        if values.dtype.kind in "SO":
            return _as_text(values)
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        for marks in self._marks:
            values = marks.apply(values)
        if values.dtype.kind in "fc" and "time" in order:
            values[np.isinf(values)] = np.nan
        return values

    def _refuse_conflicts(self, chosen: Mapping[str, list[int]], rows: NDArray[np.intp]) -> None:
        """Refuse rows that share a time and differ in their values.

        Rows that agree are fine, since yearly files often both hold the new year's first day.
        """
        assert self._timeline is not None
        firsts, repeats = self._timeline.repeats(rows)
        length = max(len(rows), PIECE_BYTES // self.step_bytes)
        for start in range(0, len(firsts), length):
            batch = slice(start, start + length)
            one, other = (self._read_rows(chosen, each[batch]) for each in (firsts, repeats))
            differ = (one != other) & ~(pd.isna(one) & pd.isna(other))
            if differ.any():
                at = np.argwhere(differ)[0][0]
                pair, remedy = [firsts[batch][at], repeats[batch][at]], "Remove one."
                if ROW_KIND in self._array.coords:
                    kind, other_kind = self._array[ROW_KIND].to_numpy()[pair]
                    if kind != other_kind:
                        remedy = advice_for_rows(kind, other_kind, may_repeat=False)
                time = self._timeline.describe(pair[0])
                raise InputError(f"there are different values for {time}. {remedy}")

    def _refuse_blanks(
        self, values: NDArray[Any], chosen: Mapping[str, list[int]], first: int
    ) -> None:
        """Refuse a step whose values are all NaN. Part of a field may be, as land in an ocean."""
        if accepts_missing(self._request.variable):
            return
        within = tuple(range(1 + len(self.selectors), values.ndim))
        blank = np.asarray(pd.isna(values).all(axis=within))
        if blank.any():
            step, *positions = np.argwhere(blank)[0]
            remedy = ", or ask for fill: hold or fill: interpolate" if values.ndim == 1 else ""
            if self.selectors:
                remedy = ", or list the labels that are used under select"
            elif self._request.spec.select and blank[step:].all() and len(blank[step:]) > 1:
                # Filling cannot continue a series that has gone on under another label.
                remedy = f", or, if select leaves it out, combine the labels with {OWN_READER}"
            place = self._place(first + step, chosen, positions)
            raise InputError(
                f"the value for {place} is missing. Add it{remedy}. Infinity counts as missing."
            )

    def _cast(self, values: NDArray[Any]) -> NDArray[Any]:
        return cast_column(self._request.name, self._request.variable, values)

    def _first_refused(self, values: NDArray[Any]) -> int:
        """Find by bisection the first value that the parameter does not accept."""
        low, high = 0, len(values)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                self._cast(values[low:middle])
                low = middle
            except InputError:
                high = middle
        return low

    def _place(self, step: Any, chosen: Mapping[str, list[int]], positions: list[Any]) -> str:
        words = [] if step is None else [self._request.clock.describe(int(step))]
        for index, position in zip(self.indexes, positions, strict=True):
            words.append(f"{index.dim} = {index.keys[chosen[index.dim][position]]}")
        return ", ".join(words)


def _split(orders: dict[str, list[int]], most: int) -> Iterator[dict[str, list[int]]]:
    """Cut a grid of positions into blocks of at most `most`, which follow in row-major order."""
    if not orders:
        yield {}
        return
    dim, *others = orders
    inner = {other: orders[other] for other in others}
    count = max(1, most // math.prod(map(len, inner.values())))
    for start in range(0, len(orders[dim]), count):
        for part in _split(inner, most):
            yield {dim: orders[dim][start : start + count], **part}


def _times_of_unlabelled(length: int, used: int, clock: Clock) -> xr.DataArray:
    if length not in (used, clock.steps + 1):
        raise InputError(
            f"its time axis has no labels and {length:,} values, but the clock needs {used:,}. "
            "Give it a time coordinate."
        )
    return xr.DataArray(np.array(clock.labels(range(length))))


def _as_text(values: NDArray[Any]) -> NDArray[Any]:
    """Decode the bytes as which NetCDF 3 keeps text."""
    items = [
        item.decode(errors="replace") if isinstance(item, bytes) else item for item in values.flat
    ]
    return np.fromiter(items, object, len(items)).reshape(values.shape)
