"""The table of members: cases, crossed with the sample, the sweep and the replicates."""

import functools
import math
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, Wording, suggest
from prefect_ensemble.io.digests import digest
from prefect_ensemble.io.numbers import as_number
from prefect_ensemble.model.values import cast_column, is_mixed, mixed_column
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.cases import read_cases
from prefect_ensemble.study.identity import Keys, earlier_copies, first_of_each, keys_of
from prefect_ensemble.study.inputs.reading import Reading
from prefect_ensemble.study.layouts import StudyLayouts
from prefect_ensemble.study.notation import SPACINGS
from prefect_ensemble.study.ranges.section import Ranged
from prefect_ensemble.study.ranges.space import Space
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.typed_text import with_choices_as_typed

MAX_MEMBERS = 10_000_000
MAX_TABLE_BYTES = 4_000_000_000
_REPEAT = "which repeat"

Columns = dict[str, NDArray[Any]]
Parameters = Mapping[str, Variable]


@dataclass(frozen=True)
class Members:
    """A column for each varied parameter and for `replicate`, with the member axis first."""

    columns: Columns
    labels: Columns = field(default_factory=dict)
    """The names that cases were given. They are shown and stored, and decide nothing."""
    reading: Reading | None = None
    """Of a file of cases."""

    def __len__(self) -> int:
        return len(self.columns["replicate"])

    def keys(self) -> Keys:
        return keys_of(self.columns, len(self))

    def take(self, positions: Any) -> "Members":
        return Members(take_rows(self.columns, positions), take_rows(self.labels, positions))

    def with_constants(self, values: Mapping[str, Any]) -> "Members":
        constant = {name: np.asarray(value) for name, value in values.items()}
        return replace(
            self,
            columns=self.columns
            | {
                name: np.broadcast_to(value, (len(self), *value.shape))
                for name, value in constant.items()
            },
        )

    def digest(self) -> str:
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        return digest(self.keys())

    def row(self, position: int) -> dict[str, Any]:
        named = self.labels | self.columns
        return {name: column[[position]].tolist()[0] for name, column in named.items()}

    def describe(self, position: int) -> str:
        shown = self.row(position)
        if len(shown) > 1 and not self.columns["replicate"].any():
            del shown["replicate"]
        return ", ".join(f"{name}={value!r:.60}" for name, value in shown.items())


class Draws(list[dict[str, Any]]):
    """Cases of equal weight. One that repeats another is kept, as a further replicate."""

    replicates: NDArray[np.intp] | None = None
    """The replicate of each, where that has been chosen."""


class Ensemble(Draws):
    """The members of a posterior or a filter, each of which has a random path of its own."""

    store = ""
    """Where they are from."""


def as_rows(columns: Columns) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def take_rows(columns: Columns, rows: Any) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def parameter(name: str, parameters: Parameters) -> Variable:
    if name not in parameters:
        raise InputError(f"the model has no parameter '{name}'. {suggest(name, parameters)}")
    return parameters[name]


def build_members(study: Study, parameters: Parameters) -> Members:
    # Counted first, so that nothing is allocated for a study that is too large.
    count = study.replicates * (study.sample.n if study.sample else 1)
    for name, values in study.sweep.items():
        with under(f"sweep.{name}"):
            count *= _sweep_length(values)
    _check_count(count)
    factors: list[tuple[str, Columns]] = []
    labels: Columns = {}
    reading = None
    if study.cases is not None:
        with under("cases"):
            cases, labels, reading = read_cases(study, parameters, MAX_MEMBERS)
            factors.append(
                ("cases", {k: _varied(k, parameter(k, parameters), v) for k, v in cases.items()})
            )
        count *= len(next(iter(factors[0][1].values())))
        _check_count(count)
    if study.sample:
        with under("sample"):
            varied = {*study.sweep, *(name for _, columns in factors for name in columns)}
            factors.append(("sample", _sample(study, parameters, varied)))
    for name, values in study.sweep.items():
        with under(f"sweep.{name}"):
            factors.append(("sweep", {name: _sweep(name, parameter(name, parameters), values)}))
    # The value of an array that is sampled gives it its shape.
    shaped = {
        name for key, each in factors if key == "sample" for name in each if each[name].ndim > 1
    }
    given = dict.fromkeys(study.parameters.keys() - shaped, "parameters")
    for section, columns in factors:
        for name in columns:
            if given.setdefault(name, section) != section:
                raise InputError(f"'{name}' is in both {given[name]} and {section}. Keep one.")
    if isinstance(study.cases, Draws):
        repeats = study.cases.replicates
        if repeats is None:
            repeats = earlier_copies(keys_of(factors[0][1], len(study.cases)))
        factors[0][1][_REPEAT] = repeats
    tables = [_distinct(columns, labels if key == "cases" else {}) for key, columns in factors]
    crossed = _cross([*tables, {"replicate": np.arange(study.replicates)}])
    if _REPEAT in crossed:
        crossed["replicate"] += study.replicates * crossed.pop(_REPEAT)
    labels = {name: crossed.pop(name) for name in labels}
    return Members(crossed, labels, reading)


def _check_count(count: int) -> None:
    if count > MAX_MEMBERS:
        raise InputError(
            f"sweep, cases, sample and replicates make {count:,} members, and the limit is "
            f"{MAX_MEMBERS:,}. Use a coarser sweep, or a sample in place of the full grid."
        )


def _distinct(columns: Columns, labels: Columns) -> Columns:
    """Drop the rows that repeat an earlier one. They are the same member, which runs once."""
    first = first_of_each(keys_of(columns, len(next(iter(columns.values())))))
    columns = columns | labels
    return columns if first is None else {name: column[first] for name, column in columns.items()}


def _cross(tables: list[Columns]) -> Columns:
    lengths = [len(next(iter(table.values()))) for table in tables]
    size = math.prod(lengths) * sum(each[:1].nbytes for table in tables for each in table.values())
    if size > MAX_TABLE_BYTES:
        raise InputError(
            f"The table of members would take {size:,} bytes, and the limit is "
            f"{MAX_TABLE_BYTES:,}. Sweep a name or number that selects each large value."
        )
    columns = {}
    for position, table in enumerate(tables):
        slower, faster = math.prod(lengths[:position]), math.prod(lengths[position + 1 :])
        rows = np.tile(np.repeat(np.arange(lengths[position]), faster), slower)
        columns.update({name: column[rows] for name, column in table.items()})
    return columns


def _sweep_length(values: Any) -> int:
    if isinstance(values, Mapping):
        return _spacing(values)[3]
    length = 1 if isinstance(values, str) or not hasattr(values, "__len__") else len(values)
    if not length or values is None:
        raise InputError("there are no values. List at least one.")
    return length


def _spacing(values: Mapping[str, Any]) -> tuple[str, float, float, int]:
    kind, arguments = next(iter(values.items()), ("", None))
    if kind not in SPACINGS or len(values) != 1:
        raise InputError(
            f"expected a list, or one of {', '.join(SPACINGS)}. {suggest(kind, SPACINGS)}"
        )
    numbers = [as_number(each) for each in arguments] if isinstance(arguments, list | tuple) else []
    usable = [number for number in numbers if number is not None and abs(number) < 1e308]
    if not len(usable) == len(numbers) == 3 or usable[2] < 1 or usable[2] % 1:
        in_file, on_form = "Write [1, 2, 11], for example.", f"Write {kind}(1, 2, 11), for example."
        raise InputError(
            f"{kind} takes [first, last, count], with a whole count.",
            remedy=[Wording(in_file, in_file, on_form)],
        )
    if kind == "geomspace" and usable[0] * usable[1] <= 0:
        raise InputError("geomspace cannot reach or cross zero. Give two ends of one sign.")
    if kind == "logspace" and max(map(abs, usable[:2])) > 300:
        raise InputError(
            "logspace takes powers of ten. To give the ends themselves, use geomspace."
        )
    return kind, usable[0], usable[1], int(usable[2])


def _sweep(name: str, variable: Variable, values: Any) -> NDArray[Any]:
    if isinstance(values, Mapping):
        kind, first, last, count = _spacing(values)
        values = (
            _evenly(first, last, count)
            if kind == "linspace"
            else _by_ratio(kind, first, last, count)
        )
    elif isinstance(values, str) or not hasattr(values, "__len__"):
        values = [values]
    elif isinstance(values, set | frozenset):
        values = sorted(values)
    return _varied(name, variable, values)


def _evenly(first: float, last: float, count: int) -> NDArray[Any]:
    """Space values evenly, in exact fractions that are rounded once.

    So 0.3 is 0.3, and any two spacings agree on the values that they share.
    """
    low, high, gaps = Fraction(repr(first)), Fraction(repr(last)), max(count - 1, 1)
    unit = math.lcm(low.denominator, high.denominator)
    start, stride = int(low * unit) * gaps, int((high - low) * unit)
    fits = max(abs(start) + abs(stride) * gaps, unit * gaps) < 2**53
    numerators = start + stride * np.arange(count).astype(np.int64 if fits else object)
    return np.asarray(numerators / (unit * gaps), float)


def _by_ratio(kind: str, first: float, last: float, count: int) -> NDArray[Any]:
    values = getattr(np, kind)(first, last, count).tolist()
    return np.array([float(f"{value:.12e}") for value in values])


def _varied(name: str, variable: Variable, values: Any) -> NDArray[Any]:
    if variable.type is object:
        raise InputError(
            f"'{name}' is not a number, text or array, so it cannot label members. "
            "Vary a name, and let the model look the value up."
        )
    return (mixed_column if is_mixed(variable, values) else cast_column)(name, variable, values)


def fixed_values(study: Study, parameters: Parameters, varied: Collection[str]) -> dict[str, Any]:
    """Give the parameters that are not `varied`, as the study or else the model sets them."""
    return {
        name: study.parameters.get(name, variable.default)
        for name, variable in parameters.items()
        if name not in varied
    }


def space_of(
    study: Study, section: Ranged, parameters: Parameters, varied: Collection[str]
) -> Space:
    """Fit a section's ranges to the parameters, of which the study varies some in other ways."""
    fixed = fixed_values(study, parameters, varied)
    section = with_choices_as_typed(section, study, parameters)
    return Space(section, parameters, fixed, StudyLayouts(study, parameters))


def _sample(study: Study, parameters: Parameters, varied: Collection[str]) -> Columns:
    from scipy.stats import qmc

    assert study.sample is not None
    space = space_of(study, study.sample, parameters, varied)
    rng = np.random.default_rng(study.seed)
    if study.sample.method == "random":
        points = space.random(study.sample.n, rng)
    else:
        engine = qmc.Sobol if study.sample.method == "sobol" else qmc.LatinHypercube
        if engine is qmc.Sobol and space.dimensions > qmc.Sobol.MAXDIM:
            raise InputError(
                f"a Sobol sequence has at most {qmc.Sobol.MAXDIM:,} dimensions, and the ranges "
                f"draw {space.dimensions:,} values. Add method: random."
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The balance properties")
            points = space.first_allowed(study.sample.n, engine(space.dimensions, rng=rng).random)
    return {k: _varied(k, parameters[k], column) for k, column in space.cases(points).items()}
