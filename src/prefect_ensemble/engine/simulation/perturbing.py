"""The noise of `perturb`, which follows from the member, the variable and the step alone.

So it needs no state in a checkpoint, and leaves the model's own random numbers as they are.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.streams import GOLDEN, uniform
from prefect_ensemble.io.digests import digest, mix
from prefect_ensemble.study.identity import Keys
from prefect_ensemble.study.perturbation import Perturbed


class Perturber:
    """Perturbs one variable of some members."""

    def __init__(self, variable: Perturbed, keys: Keys) -> None:
        self.variable = variable
        self._keys = mix(keys ^ np.uint64(int(digest(variable.name)[:16], 16)))

    def noise(self, steps: range, shape: Sequence[int]) -> NDArray[np.float64]:
        """Give the factors or the terms, by step, member and element."""
        from scipy.special import ndtri

        times = np.arange(steps.start, steps.stop, dtype=np.uint64)[:, None] * GOLDEN
        seeds = mix(self._keys[0] + times) ^ self._keys[1]
        size = self.variable.deviation
        draws = size * ndtri(uniform(seeds, math.prod(shape))).reshape(*seeds.shape, *shape)
        return np.exp(draws - size**2 / 2) if self.variable.is_factor else draws

    def apply(self, values: NDArray[Any], first: int) -> NDArray[np.float64]:
        """Perturb values by step and member. The steps count from `first`."""
        noise = self.noise(range(first, first + len(values)), values.shape[2:])
        moved = values * noise if self.variable.is_factor else values + noise
        return np.asarray(moved.clip(*self.variable.limits))
