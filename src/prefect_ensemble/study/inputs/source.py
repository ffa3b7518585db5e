"""Parameter values that come from files or xarray objects, and may vary in time or by member."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.variables import Dims
from prefect_ensemble.study.inputs.reading import Reading


class Input(ABC):
    """A checked input. It is pickled to the workers, so large data stays behind a path."""

    reading: Reading
    dims: Dims
    """The dimensions of one member's value at one step, in the order that the model declares."""
    varies_in_time: bool
    selectors: tuple[str, ...]
    """The scalar parameters (or `replicate`) whose values choose a member's part of the data."""

    @abstractmethod
    def read(self, member: Mapping[str, Any], first: int, stop: int) -> NDArray[Any]:
        """Read one member's values for the steps from `first` up to `stop`, along a first axis.

        If the input does not vary in time, that axis has length 1. Callers do not modify it.
        """

    @abstractmethod
    def digest(self, steps: int) -> str:
        """A digest of the content that the first `steps` steps use, and of nothing else."""

    @abstractmethod
    def labels(self) -> dict[str, NDArray[Any]]:
        """Numeric or text labels, for those of `dims` that have them."""

    @abstractmethod
    def check_members(self, members: Mapping[str, NDArray[Any]]) -> None:
        """Refuse members for which there is no data, given a column for each selector."""


def is_input(value: object) -> bool:
    """Whether a value under `parameters` is `{file: ...}`, an xarray object or `{data: one}`."""
    if type(value).__module__.startswith("xarray."):
        return True
    if not isinstance(value, Mapping):
        return False
    return "file" in value or type(value.get("data")).__module__.startswith("xarray.")


def refuse_forcing(inputs: Mapping[str, Input]) -> None:
    """Refuse inputs that vary in time, for a model that takes no steps."""
    for name, source in inputs.items():
        if source.varies_in_time:
            raise InputError(
                f"parameters.{name}: it varies in time, but the model takes no steps. For the "
                "whole series, declare it as param(dims='time'); or pick one time with select."
            )
