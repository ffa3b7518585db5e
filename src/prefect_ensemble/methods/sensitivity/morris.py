"""Screening by elementary effects (Morris 1991). A base sample is a trajectory."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.methods.protocol import Floats
from prefect_ensemble.methods.sensitivity.design import Design, read_estimate, salib
from prefect_ensemble.methods.sensitivity.indices import Effects

_LEVELS = 4


class Morris(Design):
    @property
    def width(self) -> int:
        return len(self.names) + 1

    def points(self) -> Floats:
        # The middles of equal shares, as the ends of a distribution may be infinite.
        points = (np.rint(self._grid * (_LEVELS - 1)) + 0.5) / _LEVELS
        for axis, count in self.choices.items():
            points[:, axis] = (self._options(axis, count) + 0.5) / count
        return np.asarray(points)

    @cached_property
    def _grid(self) -> Floats:
        sample = salib("sample.morris").sample
        return np.asarray(sample(self._problem, self.n, _LEVELS, seed=self.seed + 1))

    def _options(self, axis: int, count: int) -> Floats:
        """Let the trajectories take turns to compare each option with the next."""
        if self.n < count - 1:
            raise InputError(
                f"'{self.names[axis]}' has {count} options, and a trajectory compares two.",
                remedy=f"Raise n to {count - 1} or more.",
            )
        turns = np.arange(len(self._grid)) // self.width
        pairs = np.sort([turns % count, (turns + 1) % count], axis=0)
        return np.asarray(np.where(self._grid[:, axis] < 0.5, *pairs), float)

    def _estimate(self, values: Floats, kept: NDArray[np.bool_]) -> dict[str, Any]:
        # SALib takes the grid to reach the ends, so its steps are longer than ours by this.
        scaled, grid = values * _LEVELS / (_LEVELS - 1), self._grid[np.repeat(kept, self.width)]
        found = salib("analyze.morris").analyze(
            self._problem, grid, scaled, num_levels=_LEVELS, **self._bootstrap
        )
        # A step is half of a range, and its effect is doubled. A change of option is all of it.
        for kind in ("mu", "mu_star", "mu_star_conf", "sigma"):
            found[kind] = np.array(found[kind], float)
            found[kind][list(self.choices)] /= 2
        effects = {
            name: Effects(
                read_estimate(found, "mu_star", at),
                float(found["mu"][at]),
                float(found["sigma"][at]),
            )
            for at, name in enumerate(self.names)
        }
        return {"effects": effects}
