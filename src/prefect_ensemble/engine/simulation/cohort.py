"""Some members of a study, with the parameters, inputs and random numbers of each."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.engine.simulation.streams import MemberStreams, generator_for
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.site import Site
from prefect_ensemble.model.values import is_scalar
from prefect_ensemble.study.identity import Keys
from prefect_ensemble.study.members import Members
from prefect_ensemble.study.paths import Seeds

Setting = tuple[int, str, Any]
"""A process's position, one of its parameters, and the value that the study gave it."""


class Cohort:
    """Some members of a study, from which simulations are made. Rows count from its first."""

    def __init__(self, spec: SimulationSpec, members: Members, site: Site | None = None) -> None:
        self.spec, self.members, self.site = spec, members, site or spec.site
        addresses = spec.addresses
        self._shared = [
            (*addresses[name], value)
            for name, value in spec.fixed.items()
            if name not in members.columns
        ]
        self._varied = [
            (*addresses[name], column if spec.vectorized or column.ndim > 1 else column.tolist())
            for name, column in members.columns.items()
            if name != "replicate"
        ]

    @cached_property
    def labels(self) -> dict[str, NDArray[Any]]:
        """`replicate` and every scalar parameter; a fixed one has a column of length 1."""
        fixed = self.spec.fixed
        scalars = {name: np.array([value]) for name, value in fixed.items() if is_scalar(value)}
        return scalars | {
            name: each for name, each in self.members.columns.items() if each.ndim == 1
        }

    @cached_property
    def keys(self) -> Keys:
        noise, labels = self.spec.noise, self.labels
        if noise.is_common or noise.follows_arrays:
            labels = labels | self.members.columns
        return noise.keys(self.spec.seed, labels, len(self.members))

    @cached_property
    def path_seeds(self) -> Seeds:
        assert self.spec.paths
        return self.spec.paths.of(self.labels | self.members.columns, len(self.members))

    @cached_property
    def _input_labels(self) -> dict[str, NDArray[Any]]:
        states = self.spec.origin.crossed_states if self.spec.origin else 1
        return self.labels | {"replicate": self.labels["replicate"] // states}

    def make_rng(self, rows: Sequence[int], ctx: Context) -> Any:
        keys = self.keys[:, list(rows)]
        if self.spec.vectorized:
            return MemberStreams(keys, lambda: 0 if ctx._is_initializing else ctx.step + 1)
        return generator_for(keys)

    def settings(self, rows: Sequence[int]) -> list[Setting]:
        """Give the parameters of an instance that steps these rows."""
        if not self.spec.vectorized:
            row = rows[0]
            return self._shared + [(p, name, column[row]) for p, name, column in self._varied]
        chosen = np.asarray(rows)
        return [(p, name, _for_each(value, len(rows))) for p, name, value in self._shared] + [
            (
                p,
                name,
                column[chosen]
                if column.dtype.kind in "biufc"
                else column[rows[0] : rows[0] + 1].item(),
            )
            for p, name, column in self._varied
        ]

    def read_input(self, name: str, rows: Sequence[int], first: int, stop: int) -> NDArray[Any]:
        """Read some steps of an input. The axes are step, member if vectorized, and its own."""
        source = self.spec.inputs[name]

        def of_row(row: int) -> NDArray[Any]:
            columns = ((each, self._input_labels[each]) for each in source.selectors)
            return source.read({k: v.item(row % len(v)) for k, v in columns}, first, stop)

        if not self.spec.vectorized:
            return of_row(rows[0])
        if source.selectors:
            return np.stack([of_row(row) for row in rows], axis=1)
        shared = of_row(rows[0])
        return np.broadcast_to(shared[:, None], (len(shared), len(rows), *shared.shape[1:]))

    def dividing_names(self) -> list[str]:
        """Name the varied parameters that companions must share, as text has no member axis."""
        columns = self.members.columns if self.spec.vectorized else {}
        return [name for name, column in columns.items() if column.dtype.kind not in "biufc"]

    def pieces(self, rows: list[int], size: int, first: int = 0) -> list[tuple[int, ...]]:
        """Split rows among instances, and number them as members of which row 0 is `first`."""
        alike = [rows]
        for name in self.dividing_names():
            texts = self.members.columns[name].tolist()
            by_text: dict[object, list[int]] = {}
            for number, group in enumerate(alike):
                for row in group:
                    by_text.setdefault((number, repr(texts[row])), []).append(row)
            alike = list(by_text.values())
        members = [tuple([first + row for row in group]) for group in alike]
        return [each[at : at + size] for each in members for at in range(0, len(each), size)]


def _for_each(value: Any, count: int) -> Any:
    if isinstance(value, bool | int | float | complex | np.ndarray):
        return np.broadcast_to(value, (count, *np.shape(value)))
    return value
