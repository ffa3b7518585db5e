"""What the user may say about a table, and what the code that reads it knows of it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeInt, PositiveInt

from prefect_ensemble.io.numbers import as_number


def as_names(given: object) -> object:
    """Make a list of one column or several, each given by its name or its number."""
    names = given if isinstance(given, list | tuple) else [given]
    return [str(name) if type(name) is int else name for name in names]


def _as_marks(given: object) -> object:
    if given is None:
        return None
    marks = given if isinstance(given, list | tuple) else [given]
    return [mark if as_number(mark) is None else as_number(mark) for mark in marks]


Names = Annotated[
    list[str], BeforeValidator(as_names, json_schema_input_type=list[str | int] | str | int)
]
_Marks = Annotated[
    list[float | str] | None,
    BeforeValidator(_as_marks, json_schema_input_type=list[float | str] | float | str),
]


class TableFormat(BaseModel):
    """The layout of a table. Whatever you leave out is detected from the file.

    Inputs, cases and observations all take these keys. Wherever a column is named, its number will
    do, counted from 1.
    """

    separator: str | None = Field(
        default=None,
        min_length=1,
        max_length=1,
        pattern=r'[^"\r\n]',
        description="The one character between the columns.",
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark: a point or a comma."
    )
    encoding: str | None = Field(
        default=None,
        description="The text's encoding, such as `cp1251`. UTF-8, UTF-16, UTF-32 and Windows-1252 "
        "are detected.",
    )
    dayfirst: bool | None = Field(
        default=None,
        description="Whether the day comes before the month, so that 01/02/2012 is in February.",
    )
    date_format: str | None = Field(
        default=None,
        description='A pattern for the dates, such as `"%Y%j"`, or what they count, such as '
        "`days since 1899-12-30`.",
    )
    sheet: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        description="The sheet of a workbook that has several.",
    )
    entry: str | None = Field(
        default=None, description="The file within a zip archive that has several."
    )
    skip: NonNegativeInt | list[PositiveInt] = Field(
        default=0,
        description="How many lines to pass over at the top, or a list of the lines' numbers.",
    )
    header: bool | None = Field(
        default=None, description="Whether the first row names the columns."
    )
    columns: Names | None = Field(
        default=None, description="A name for each column, in place of any header."
    )
    ignore: Names = Field(default=[], description="The columns to leave out.")
    missing: _Marks = Field(
        default=None,
        description="The numbers or words that stand for a missing value, such as `-999`, in a "
        "file of any format. `[]` says that every number is real.",
    )

    @property
    def missing_numbers(self) -> tuple[float, ...]:
        return tuple(mark for mark in self.missing or () if not isinstance(mark, str))

    @property
    def trusts_numbers(self) -> bool:
        """Whether the user says, with `missing: []`, that every number is real."""
        return self.missing == []


@dataclass(frozen=True)
class TableHints:
    """What the caller knows of a table beforehand, which helps to find its layout."""

    expected: Collection[str] = ()
    """The header is the row that holds most of these names."""
    as_text: Collection[str] = ()
    """In these columns a word such as m is data, and never the sign of a row of units."""
    strict: bool = False
    """A program wrote the table. Its first row is the header or data, a short row or a total is
    a fault, and a comment may end any line."""
    rewrite: Callable[[str], str] = str
    """Applied to the text first, whole lines at a time."""
    usual: Collection[str] = ()
    """Names that also show the header, though nobody has asked for them."""
