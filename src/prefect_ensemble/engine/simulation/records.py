"""The record that holds one member of a compiled model: every attribute, of fixed type and size."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from prefect_ensemble.errors import InputError

Address = tuple[int, str]
"""A process's position, and one of its attributes."""


class UnsuitableModelError(InputError):
    """The model cannot do what the study asks. That ends the run, and is no member's fault."""


class CompileError(UnsuitableModelError):
    """The model cannot be compiled, whichever member is tried."""


class Field(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


Fields = Mapping[Address, Field]


def key_of(address: Address, fields: Fields) -> str:
    """The field's name in the record. None of the user's names reaches the generated loop."""
    return f"f{list(fields).index(address)}"
