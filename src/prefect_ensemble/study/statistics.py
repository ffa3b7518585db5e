"""A statistic over time, and how the store describes it."""

from dataclasses import dataclass

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.options import Reduction

_CELL_METHODS = {
    "mean": "mean",
    "sum": "sum",
    "min": "minimum",
    "max": "maximum",
    "argmin": "point (time of the minimum)",
    "argmax": "point (time of the maximum)",
}


@dataclass(frozen=True)
class Statistic:
    source: str
    """The model's variable."""
    method: Reduction
    first: int
    """The first step that counts."""

    @property
    def name(self) -> str:
        return f"{self.source}_{self.method}"

    @property
    def is_label(self) -> bool:
        return self.method in ("argmin", "argmax")

    def declaration(self, source: Variable, dim: str | None, clock: Clock) -> Variable:
        """Declare the statistic as if it were a variable of the model."""
        if source.type in (str, object, complex) or source.kind == "index":
            raise self.refusal()
        attributes = source.attributes
        if self.is_label:
            extreme = "least" if self.method == "argmin" else "greatest"
            attributes = {"description": f"when {self.source} was {extreme}", **clock.attributes}
        earlier = attributes.get("cell_methods", "")
        attributes["cell_methods"] = (
            f"{earlier} {dim or 'time'}: {_CELL_METHODS[self.method]}".strip()
        )
        is_scalar = source.type in (bool, int, float) and not source.dims
        return Variable(
            "diagnostic", source.dims, attrs=attributes, type=float if is_scalar else np.ndarray
        )

    def refusal(self) -> InputError:
        return InputError(
            f"'{self.source}' is not a real number that changes with time, so it has no "
            f"{self.method}. Save it without reduce."
        )
