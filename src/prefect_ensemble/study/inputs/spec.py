"""What a study says about an input, and what the model wants of it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from prefect_ensemble.io.tables.options import TableFormat
from prefect_ensemble.study.notation import Label, Real
from prefect_ensemble.study.section import Section


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


class InputSpec(Section, TableFormat):
    file: Path | None = Field(
        default=None, description="NetCDF, Zarr or a table; * matches many files."
    )
    data: Any = Field(default=None, description="An xarray object, in place of file.")
    variable: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        description="By default, the parameter's own name.",
    )
    time: Annotated[list[str], BeforeValidator(_listed)] = Field(
        default=[], description="The time dimension, or the columns that together give the time."
    )
    fill: Literal["hold", "interpolate"] | None = Field(
        default=None, description="What to do at a label of the clock that has no value."
    )
    shift: Label | None = Field(default=None, description="Added to every time, as in -1d.")
    select: dict[str, Any] = Field(
        default={}, description="A label or a list of them, by dimension."
    )
    rename: dict[str, str] = Field(default={}, description="The model's name for each dimension.")
    missing: Annotated[list[Real], BeforeValidator(_listed)] = Field(
        default=[], description="Numbers that stand for a missing value, such as -999."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.file is None) == (self.data is None):
            raise ValueError("give either a file, or an xarray object as data.")
        return self

    @property
    def is_pattern(self) -> bool:
        return any(mark in str(self.file) for mark in "*?[")


@dataclass(frozen=True)
class Wanted:
    """A file does not always say what its parts mean, so it is read with a purpose in mind."""

    name: str
    """The variable to read where the spec names none."""
    calendar: str | None = None
    """The calendar of a date clock, or None for a numeric one."""
    dims: Collection[str] = ()
    """Columns with these names label dimensions."""
    selectors: Collection[str] = ()
    """So do columns with these names, unless the rows differ without them."""
    type: Any = None
    """The declared type of the values, if any."""
