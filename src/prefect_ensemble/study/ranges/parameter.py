"""One entry of `ranges`, fitted to its parameter, which may be an array."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.model.values import cast_column, is_mixed
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.ranges.distributions import (
    Choice,
    Shares,
    Truncated,
    parse_correlation,
    parse_distribution,
)
from prefect_ensemble.study.section import under

if TYPE_CHECKING:
    from prefect_ensemble.study.ranges.correlation import Correlation

MAX_ELEMENTS = 1_000_000
_SHORTEST_IN_POSITIONS = 0.25
_FARTHEST = 8.2
"""In standard deviations. Beyond it a share cannot be told from 1."""


class Layouts(Protocol):
    def sizes(self, name: str) -> dict[str, int]:
        """Return the length of each of a parameter's dimensions. A single value has none."""

    def labels(self, name: str, dim: str) -> NDArray[Any] | None:
        """Return the labels along one of them, if it has any."""


class RangedParameter:
    """A parameter's values as a function of shares, with a column for each of its elements.

    The shares are independent, even where the elements are correlated.
    """

    def __init__(self, name: str, variable: Variable, given: Any, layouts: Layouts) -> None:
        self.name, self.distribution = name, parse_distribution(given)
        sizes = layouts.sizes(name)
        self.shape = tuple(sizes.values())
        self.size = math.prod(self.shape)
        if not 0 < self.size <= MAX_ELEMENTS:
            raise InputError(
                f"'{name}' has {self.size:,} elements, and a range draws from 1 to "
                f"{MAX_ELEMENTS:,}. Give it a value of another shape."
            )
        self._variable = _element_of(variable) if self.shape else variable
        self._is_whole = self._variable.type in (int, bool)
        self._options = self._check()
        self.correlation: Correlation | None = None
        if lengths := parse_correlation(given):
            with under(f"ranges.{name}.correlation"):
                self.correlation = _correlation(name, sizes, lengths, layouts)

    @property
    def is_discrete(self) -> bool:
        """Whether each share alone picks one of some separate values."""
        return not self.correlation and (self._is_whole or self._options is not None)

    @property
    def sides(self) -> list[str]:
        """A name for each element, such as `depth[0, 2]`."""
        cells = np.ndindex(self.shape)
        return [f"{self.name}{list(cell)}" for cell in cells] if self.shape else [self.name]

    def values(self, shares: Shares) -> NDArray[Any]:
        if self.correlation and len(shares):
            from scipy.special import ndtr, ndtri

            shares = ndtr(self.correlation.colour(ndtri(shares).clip(-_FARTHEST, _FARTHEST)))
        return self._elements(shares.ravel()).reshape(-1, *self.shape)

    def snap(self, shares: Shares) -> Shares:
        """Move each share to the middle of all those that give the same value."""
        return self.distribution.middles(shares) if self.is_discrete else shares

    def _elements(self, shares: Shares) -> NDArray[Any]:
        if isinstance(self.distribution, Choice):
            assert self._options is not None
            return self._options[self.distribution.positions(shares)]
        return cast_column(self.name, self._variable, self.distribution.at(shares, self._is_whole))

    def _check(self) -> NDArray[Any] | None:
        """Check all that could be drawn, and return the options of a choice."""
        name, variable, distribution = self.name, self._variable, self.distribution
        if isinstance(distribution, Choice):
            if is_mixed(variable, distribution.options):
                raise InputError(
                    f"the options of '{name}' are of several kinds. Sweep them instead."
                )
            return cast_column(name, variable, list(distribution.options))
        if variable.type is str:
            raise InputError(f"'{name}' is text. List its values, as in {{choice: [a, b]}}.")
        with under(f"ranges.{name}"):
            extremes = distribution.extremes(self._is_whole)
        try:
            cast_column(name, variable, extremes)
        except InputError as error:
            if not isinstance(distribution, Truncated):
                raise
            raise InputError(
                f"the distribution of '{name}' reaches too far: {error.problem}",
                remedy="Truncate it with ge or le, as in {normal: [2, 1], ge: 0}.",
            ) from None
        return None


def _element_of(variable: Variable) -> Variable:
    """Declare one element of an array. It is whole if the model's default is an integer array."""
    kind = variable.default.dtype.kind if isinstance(variable.default, np.ndarray) else ""
    whole = {"b": bool, "i": int, "u": int}.get(kind)
    return replace(variable, dims=(), type=whole if variable.type is np.ndarray else variable.type)


def _correlation(
    name: str, sizes: Mapping[str, int], lengths: Mapping[str, float], layouts: Layouts
) -> "Correlation":
    # SciPy's sparse matrices are slow to import, and few studies need them.
    from prefect_ensemble.study.ranges.correlation import Correlation

    if not sizes:
        raise InputError(f"'{name}' is a single value. Give it an array, or remove this key.")
    places = {}
    for dim, length in lengths.items():
        if dim not in sizes:
            raise InputError(f"'{name}' has no dimension '{dim}'. {suggest(dim, sizes)}")
        labels = layouts.labels(name, dim)
        if labels is None or labels.dtype.kind not in "iuf":
            labels = np.arange(sizes[dim])
            if length < _SHORTEST_IN_POSITIONS:
                raise InputError(
                    f"'{dim}' has no numbers as labels, so distances count its cells, and over "
                    f"{length:g} of a cell nothing would be correlated. Give the distance in "
                    f"cells, or give '{name}' a value from a file that has the labels."
                )
        if labels.shape != (sizes[dim],) or not np.isfinite(labels).all():
            raise InputError(
                f"'{name}' has {sizes[dim]:,} cells along '{dim}', which has "
                f"{np.isfinite(labels).sum():,} finite labels. Give it one cell for each label."
            )
        places[list(sizes).index(dim)] = labels.astype(float) / length
    return Correlation(tuple(sizes.values()), places)
