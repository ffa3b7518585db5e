"""What the methods of sensitivity analysis have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import import_extra
from prefect_ensemble.methods.protocol import Floats
from prefect_ensemble.methods.sensitivity.indices import Estimate, Indices

FEWEST_SAMPLES = 4


@dataclass
class Design(ABC):
    """`n` base samples of `width` points each, and the indices that follow from their values."""

    names: Sequence[str]
    choices: Mapping[int, int]
    n: int
    seed: int
    confidence: float
    second_order: bool

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def points(self) -> Floats: ...

    @abstractmethod
    def _estimate(self, values: Floats, kept: NDArray[np.bool_]) -> dict[str, Any]:
        """Give the fields of `Indices`, from the values of the base samples that are kept."""

    def indices(self, quantity: str, values: Floats) -> Indices:
        """Estimate the indices of a quantity, which has a value for each point."""
        values = values.reshape(self.n, self.width)
        # The estimators pair the members of a base sample, so it counts whole or not at all.
        kept = np.asarray(np.isfinite(values).all(axis=1))
        empty = Indices(quantity, {}, {}, {}, int(kept.sum()), int((~kept).sum()))
        if empty.samples < FEWEST_SAMPLES or not np.ptp(values[kept]):
            return empty
        return replace(empty, **self._estimate(values[kept].ravel(), kept))

    @property
    def _problem(self) -> dict[str, Any]:
        count = len(self.names)
        return {"num_vars": count, "names": list(self.names), "bounds": [[0, 1]] * count}

    @property
    def _bootstrap(self) -> dict[str, Any]:
        return {"conf_level": self.confidence, "seed": self.seed + 1}  # SALib takes 0 for no seed


def salib(module: str) -> Any:
    return import_extra(f"SALib.{module}", "sensitivity", "Sensitivity analysis")


def read_estimate(found: Any, kind: str, *at: int) -> Estimate:
    value, margin = float(found[kind][at]), float(found[f"{kind}_conf"][at])
    return Estimate(value, value - margin, value + margin)
