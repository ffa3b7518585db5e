"""What a study says about an input, and what the model wants of it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from prefect_ensemble.io.tables.options import Names, TableFormat, as_names
from prefect_ensemble.io.zones import parse_zone
from prefect_ensemble.study.notation import Label
from prefect_ensemble.study.section import Section

_KEYS_OF_TEXT = ("separator", "decimal", "encoding", "sheet", "entry", "skip", "header", "columns")


def _time_columns(given: object) -> object:
    if isinstance(given, Mapping):
        return {part: str(column) for part, column in given.items()}
    return as_names(given)


def _named_keys(given: object) -> object:
    """Turn a mapping's keys into text, as a column may be given by its number."""
    return (
        {str(key): value for key, value in given.items()} if isinstance(given, Mapping) else given
    )


_TimeColumns = Annotated[
    list[str] | dict[str, str],
    BeforeValidator(_time_columns, json_schema_input_type=Names | dict[str, str | int]),
]


class InputSpec(Section, TableFormat):
    """A parameter's value that comes from a file, as in `rain: {file: weather.csv}`.

    It may vary in time, in space and by member. A step takes the value that is labelled with its
    start. Units are not converted.
    """

    file: Path | None = Field(
        default=None,
        description="A table, a NetCDF file, a Zarr store or a raster, or a pattern such as "
        "`rain_*.nc` for many. `{date}` in it stands for the date of a scheduled run.",
    )
    data: Any = Field(default=None, description="From Python, an xarray object in place of `file`.")
    reader: Annotated[Any, WithJsonSchema({"type": "string"})] = Field(
        default=None,
        description="Your own function that reads the file, as `file.py:name` or "
        "`package.module:name`. It takes a `Path`, and returns a pandas DataFrame or an xarray "
        "object.",
    )
    variable: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        description="The variable or column to read. By default it is the one that is named like "
        "the parameter, or else the only one.",
    )
    time: _TimeColumns = Field(
        default=[],
        description="The time dimension, or the columns that give the time, where that is not "
        "detected. Several columns are a list such as `[2, 3, 4]`, or a mapping such as "
        "`{year: YR, doy: N}`.",
    )
    zone: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        description="The time zone of times that do not give their own offset, such as "
        "`Europe/Berlin` (with summer time) or `UTC-05:00`. By default it is the one that the file "
        "declares, or else UTC.",
    )
    fill: Literal["hold", "interpolate"] | None = Field(
        default=None,
        description="What a label of the clock gets if it has no value: the value before (`hold`), "
        "or a linear estimate (`interpolate`). By default such a gap is refused.",
    )
    shift: Label | None = Field(
        default=None,
        description="A period that is added to every time, such as `-12h` for daily means that are "
        "stamped at noon.",
    )
    select: Annotated[dict[str, Any], BeforeValidator(_named_keys)] = Field(
        default={},
        description="The part to use, as a label or a list of labels for each dimension or column, "
        "such as `{level: 500}`.",
    )
    rename: dict[str, str] = Field(
        default={},
        description="The model's name for each of the file's dimensions, as in "
        "`{latitude: y, longitude: x}`.",
    )
    reverse: Names = Field(default=[], description="The dimensions to read from last to first.")
    tolerance: Label | None = Field(
        default=None,
        description="How far a time may lie from the label that it is matched with, such as "
        "`1min`. By default only rounding is allowed for.",
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.file is None) == (self.data is None):
            raise ValueError("give either a file, or an xarray object as data.")
        return self

    @field_validator("zone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        if zone is not None:
            parse_zone(zone)
        return zone

    @model_validator(mode="after")
    def _fit_reader(self) -> Self:
        if self.reader is None:
            return self
        if not (callable(self.reader) or (isinstance(self.reader, str) and ":" in self.reader)):
            raise ValueError("reader must name a function, as in reader: readers.py:read.")
        if self.file is None:
            raise ValueError("reader is for a file. Remove it, or give file in place of data.")
        for key in _KEYS_OF_TEXT:
            if getattr(self, key) != TableFormat.model_fields[key].default:
                raise ValueError(f"{key} has no effect beside reader. Let your function see to it.")
        return self

    @property
    def time_names(self) -> list[str]:
        return list(self.time.values()) if isinstance(self.time, dict) else self.time

    @property
    def is_pattern(self) -> bool:
        return any(mark in str(self.file) for mark in "*?[")


@dataclass(frozen=True)
class Wanted:
    """What the model and the clock want of a file, which helps to tell what its parts mean."""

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
    is_daily: bool = False
    """Every label of the clock is a midnight."""
    measured: Collection[str] = ()
    """Other columns of values, which therefore label nothing."""
