"""What a filter is given at one analysis step, and what every filter does with that."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.methods.filters.localization import Axis, Floats, Positions

# Below this share of a value, an error is lost in the rounding of the update.
_FINEST_ERROR = 1e-12
# A forecast of 0 has no logarithm, so it counts as this share of the observation.
SMALLEST_RATIO = 1e-3


class ImpossibleObservationsError(ValueError):
    """No member could have led to the observations."""


@dataclass(frozen=True)
class Comparison:
    """The forecasts of one time beside its observations. Only members that are alive have a row."""

    forecasts: Floats
    observed: Floats
    deviations: Floats
    """Of the errors, or of their logarithms. For other errors than normal ones they are rough."""
    in_logs: NDArray[np.bool_]
    """Which observations have lognormal errors."""
    log_likelihoods: Floats | None = None
    """Of each member. Only a filter that `resamples` gets them."""

    @functools.cached_property
    def scaled(self) -> tuple[Floats, Floats, Floats]:
        """The anomalies and the innovations in units of the errors, and those units."""
        forecasts, observed, logs = self.forecasts, self.observed, self.in_logs
        if logs.any():
            forecasts, observed = forecasts.copy(order="K"), observed.copy()
            least = SMALLEST_RATIO * observed[logs]
            forecasts[:, logs] = np.log(np.maximum(forecasts[:, logs], least))
            observed[logs] = np.log(observed[logs])
        sizes = np.maximum(np.abs(forecasts).max(axis=0), np.abs(observed))
        units = np.maximum(self.deviations, _FINEST_ERROR * sizes)
        mean = (forecasts := forecasts / units).mean(axis=0)
        return forecasts - mean, observed / units - mean, units


@dataclass(frozen=True)
class Settings:
    seed: tuple[int, ...] = ()
    """Together with a purpose, it fixes the random numbers of this analysis step."""
    inflation: float | Literal["auto"] = 1.0
    jitters_jointly: bool = True
    """False is for stores that began with a jitter of each parameter by itself."""


@dataclass(frozen=True)
class Cells:
    """Describes some columns of the ensemble, which are values of one variable."""

    key: str = ""
    are_parameters: bool = False
    bounds: tuple[float, float] = (-np.inf, np.inf)
    axes: Sequence[Axis] = ()
    """Those along which the update is localized."""
    observed_at: tuple[Positions, Positions] = (np.zeros(0, np.intp), np.zeros(0, np.intp))
    """The observations of this very variable, and their columns, which may lie outside these."""


class Filter(ABC):
    """The update at one time. It follows from its arguments alone, wherever it is worked out."""

    resamples: ClassVar[bool] = False
    """Whether it copies whole members, in place of moving their values. It then takes any kind of
    error, and no localization."""

    donors: dict[int, int]
    """The members that first take over another's whole state, each with that other."""
    effective_size: float
    """How many members count, if they are weighed."""

    def __init__(
        self, count: int, alive: Positions, comparison: Comparison, settings: Settings
    ) -> None:
        """`alive` are those of the `count` members that have not failed."""
        self.count, self.alive, self.comparison, self.settings = count, alive, comparison, settings
        self.effective_size = len(alive)
        with _one_thread():
            self._prepare()

    def analyse(self, values: Floats, cells: Cells) -> Floats:
        """Give new values for the old ones, by member and cell."""
        result = values.copy()
        # A cell that is masked, such as land in an ocean, stays as it is.
        usable = np.flatnonzero(np.isfinite(values[self.alive]).all(axis=0))
        result[list(self.donors)] = values[list(self.donors.values())]
        with _one_thread():
            updated = self._update(values[:, usable], usable, cells)
        if (inflation := self.settings.inflation) != "auto" and inflation != 1:
            mean = updated.mean(axis=0)
            updated = mean + inflation * (updated - mean)
        result[:, usable] = updated.clip(*cells.bounds)
        return result

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([*self.settings.seed, *purpose.encode()])

    @classmethod
    @abstractmethod
    def log_likelihood(cls, comparison: Comparison) -> float:
        """Give the log density of the observations, given all earlier ones."""

    @abstractmethod
    def _prepare(self) -> None:
        """Set `donors`, and work out what all cells share."""

    @abstractmethod
    def _update(self, values: Floats, columns: Positions, cells: Cells) -> Floats:
        """Update `values`, which has every member and these columns of the cells."""


@functools.cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _one_thread() -> Any:
    """The last bits of a matrix product depend on how many threads share it."""
    return _libraries().limit(limits=1, user_api="blas")
