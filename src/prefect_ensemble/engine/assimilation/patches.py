"""Dividing the updated variables into patches, so that no worker holds the whole ensemble."""

from dataclasses import dataclass

import numpy as np

from prefect_ensemble.methods.filters.base import Cells
from prefect_ensemble.methods.filters.localization import Axis
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.assimilation import Assimilation
from prefect_ensemble.study.observations.matched import Floats, Positions
from prefect_ensemble.study.perturbation import limits_of

PATCH_VALUES = 2**22
"""How much of the ensemble is updated at once. The bits of the results depend on it."""


@dataclass(frozen=True)
class Patch:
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

    def described(self, assimilation: Assimilation, step: int) -> Cells:
        """Give what a filter needs to know of it at an analysis step."""
        return Cells(
            self.key,
            self.variable.kind == "param",
            limits_of(self.variable),
            self._axes(assimilation, step),
            self._observed_at(assimilation, step),
        )

    def _axes(self, assimilation: Assimilation, step: int) -> list[Axis]:
        dims, axes = self.variable.dims_for(self.name, len(self.shape)) or (), []
        for dim, rule in assimilation.section.localize.items():
            if dim in dims:
                cells = np.arange(self.cells.start, self.cells.stop)
                labels = assimilation.labels[dim][
                    np.unravel_index(cells, self.shape)[dims.index(dim)]
                ]
                axes.append(
                    Axis(rule.half_width, rule.period, labels, _places(assimilation, step, dim))
                )
        return axes

    def _observed_at(self, assimilation: Assimilation, step: int) -> tuple[Positions, Positions]:
        numbers, columns = [np.zeros(0, np.intp)], [np.zeros(0, np.intp)]
        for each, _, own in assimilation.at(step):
            if each.variable == self.name:
                numbers.append(np.arange(own.start, own.stop))
                columns.append(each.cells(step, self.shape) - self.cells.start)
        return np.concatenate(numbers), np.concatenate(columns)


def patches_of(name: str, variable: Variable, shape: tuple[int, ...], members: int) -> list[Patch]:
    cells, stride = range(int(np.prod(shape))), max(PATCH_VALUES // members, 1)
    return [Patch(name, variable, shape, cells[at : at + stride]) for at in cells[::stride]]


def _places(assimilation: Assimilation, step: int, dim: str) -> Floats:
    """Give each observation's label, or NaN for one that lacks the dimension."""
    return np.concatenate(
        [
            assimilation.labels[dim][each.positions[each.dims.index(dim)][entries]]
            if dim in each.dims
            else np.full_like(each.values[entries], np.nan)
            for each, entries, _ in assimilation.at(step)
        ]
    )
