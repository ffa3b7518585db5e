"""Small inputs, as plain NumPy. A worker that unpickles one imports neither xarray nor pandas."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from prefect_ensemble.model.values import distinct
from prefect_ensemble.model.variables import Dims
from prefect_ensemble.study.inputs.digest import digest_values
from prefect_ensemble.study.inputs.labels import LabelIndex
from prefect_ensemble.study.inputs.reading import Reading
from prefect_ensemble.study.inputs.source import Input
from prefect_ensemble.study.section import under


@dataclass(frozen=True)
class InputSummary:
    """What is known of an input without its values."""

    reading: Reading
    dims: Dims
    varies_in_time: bool
    steps: int
    indexes: list[LabelIndex]
    labels: dict[str, NDArray[Any]]


class SummarizedInput(Input):
    def __init__(self, summary: InputSummary) -> None:
        self._summary = summary
        self.reading = summary.reading
        self.dims = summary.dims
        self.varies_in_time = summary.varies_in_time
        self.selectors = tuple(index.dim for index in summary.indexes)

    def labels(self) -> dict[str, NDArray[Any]]:
        return dict(self._summary.labels)

    def check_members(self, members: Mapping[str, NDArray[Any]]) -> None:
        with under(self.reading.file):
            for index in self._summary.indexes:
                index.find_all(distinct(members[index.dim]))

    def _steps_used(self, steps: int) -> int:
        # Even with no step to take, a member starts from the value at the first label.
        return min(max(steps, 1), self._summary.steps)


class InputInMemory(SummarizedInput):
    def __init__(self, summary: InputSummary, values: NDArray[Any]) -> None:
        """`values` has the axes (step, *selectors, *dims)."""
        super().__init__(summary)
        self._values = values

    def read(self, member: Mapping[str, Any], first: int, stop: int) -> NDArray[Any]:
        window = self._values[first:stop] if self.varies_in_time else self._values
        for index in self._summary.indexes:
            window = window[:, index.find(member[index.dim])]
        return window

    def digest(self, steps: int) -> str:
        indexes = self._summary.indexes
        values = self._values[: self._steps_used(steps)]
        for axis, index in enumerate(indexes, start=1):
            values = values.take(index.sorted_positions(), axis)
        return digest_values(indexes, values.shape[1 + len(indexes) :], [values])
