"""What the members bring to one observed label, and what every filter does with that."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.assimilation import Assimilation, Observed
from prefect_ensemble.study.observations.matched import Floats, Positions

PIECE_VALUES = 2**22
"""How much of the ensemble is updated at once. The bits of the results depend on it."""

_FAR = 5.0
_COLLAPSED = 1e-4


class TooFewMembersError(EnsembleError):
    pass


@dataclass(frozen=True)
class Piece:
    """Consecutive values of one updated variable, in C order."""

    name: str
    variable: Variable
    shape: tuple[int, ...]
    cells: range

    @property
    def key(self) -> str:
        return f"{self.name}-{self.cells.start}"

    @property
    def columns(self) -> slice:
        return slice(self.cells.start, self.cells.stop)


def pieces_of(name: str, variable: Variable, shape: tuple[int, ...], members: int) -> list[Piece]:
    cells, stride = range(int(np.prod(shape))), max(PIECE_VALUES // members, 1)
    return [Piece(name, variable, shape, cells[at : at + stride]) for at in cells[::stride]]


class Filter(ABC):
    """The update at one label. It follows from its arguments alone, wherever it is worked out."""

    donors: dict[int, int]
    """The members that first take over another's whole state, each with that other."""

    def __init__(
        self, assimilation: Assimilation, step: int, label: str, seed: int, forecasts: Floats
    ) -> None:
        """`forecasts` has a row for each member, with NaN for one that has failed."""
        self.assimilation, self.step, self.label, self._seed = assimilation, step, label, seed
        self.count = len(forecasts)
        self.alive: Positions = np.flatnonzero(np.isfinite(forecasts).all(axis=1))
        self.forecasts = forecasts[self.alive]
        if len(self.alive) < max(self.count / 2, 2):
            raise TooFewMembersError(
                f"At {label} only {len(self.alive):,} of {self.count:,} members are left, and a "
                "filter needs half of them."
            )
        with _one_thread():
            self.doubts = list(self._prepare())

    def analyse(self, piece: Piece, values: Floats) -> Floats:
        """New values for the old ones, by member and cell."""
        result = values.copy()
        # A cell that is masked, such as land in an ocean, stays as it is.
        usable = np.flatnonzero(np.isfinite(values[self.alive]).all(axis=0))
        result[list(self.donors)] = values[list(self.donors.values())]
        with _one_thread():
            updated = self._update(piece, usable, values[:, usable])
        if (inflation := self.assimilation.section.inflation) != 1:
            mean = updated.mean(axis=0)
            updated = mean + inflation * (updated - mean)
        result[:, usable] = _within_bounds(updated, piece.variable)
        return result

    def passes_over(self, values: Floats) -> bool:
        """Whether `analyse` leaves a cell as it is although some members have a value there."""
        is_finite = np.isfinite(values[self.alive])
        return bool((is_finite.any(axis=0) & ~is_finite.all(axis=0)).any())

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self._seed, self.step, *purpose.encode()])

    def by_variable(self) -> Iterator[tuple[Observed, slice, Floats]]:
        """Each observed variable, its entries at this label, and the survivors' forecasts."""
        first = 0
        for each in self.assimilation.observed:
            entries = each.at(self.step)
            stop = first + entries.stop - entries.start
            yield each, entries, self.forecasts[:, first:stop]
            first = stop

    def doubts_about(self, anomalies: Floats, innovations: Floats) -> Iterator[str]:
        """Both are in units of the observations' errors."""
        spread = anomalies.std(axis=0, ddof=1)
        if np.median(np.abs(innovations) / np.hypot(spread, 1)) > _FAR:
            yield (
                "The observations lie far outside the ensemble at {label}. Check their units and "
                "their error, or give the ensemble more spread."
            )
        # Members may well all start from one state.
        if spread.max() < _COLLAPSED and self.step > self.assimilation.steps[0]:
            yield (
                "The ensemble has collapsed at {label}: its members agree, so observations no "
                "longer move it. Add noise to the model, or raise inflation."
            )

    @abstractmethod
    def _prepare(self) -> Iterator[str]:
        """Set `donors`, and work out what all pieces share. Yields warnings."""

    @abstractmethod
    def _update(self, piece: Piece, cells: Positions, values: Floats) -> Floats:
        """`values` has every member, and these cells of the piece."""


@functools.cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _one_thread() -> Any:
    """The last bits of a matrix product depend on how many threads share it."""
    return _libraries().limit(limits=1, user_api="blas")


def _within_bounds(values: Floats, variable: Variable) -> Floats:
    for key, limit in variable.bounds.items():
        is_lower = key in ("ge", "gt")
        if key in ("gt", "lt"):
            limit += (1 if is_lower else -1) * max(abs(limit) * 1e-9, 1e-12)
        values = (np.maximum if is_lower else np.minimum)(values, limit)
    return values
