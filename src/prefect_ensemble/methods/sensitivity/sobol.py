"""Sobol's indices, from Saltelli's design (Saltelli and others 2010)."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.methods.protocol import Floats
from prefect_ensemble.methods.sensitivity.design import Design, read_estimate, salib


class Sobol(Design):
    @property
    def width(self) -> int:
        return len(self.names) * (1 + self.second_order) + 2

    def points(self) -> Floats:
        options = {"calc_second_order": self.second_order, "seed": self.seed}
        return np.asarray(salib("sample.sobol").sample(self._problem, self.n, **options))

    def _estimate(self, values: Floats, kept: NDArray[np.bool_]) -> dict[str, Any]:
        found = salib("analyze.sobol").analyze(
            self._problem, values, calc_second_order=self.second_order, **self._bootstrap
        )
        names = list(enumerate(self.names))
        pairs = itertools.combinations(names, 2) if self.second_order else ()
        return {
            "first_order": {name: read_estimate(found, "S1", at) for at, name in names},
            "total": {name: read_estimate(found, "ST", at) for at, name in names},
            "second_order": {
                f"{one}, {other}": read_estimate(found, "S2", a, b)
                for (a, one), (b, other) in pairs
            },
        }
