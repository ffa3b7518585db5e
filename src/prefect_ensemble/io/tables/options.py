"""What the user may say about a table, and what the code that reads it knows of it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field


class TableFormat(BaseModel):
    """What a table cannot always say for itself. Each is detected where it is not given."""

    separator: str | None = Field(default=None, min_length=1, max_length=1, pattern=r'[^"\r\n]')
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    dayfirst: bool | None = Field(default=None, description="Whether 01/02/2012 is in February.")
    date_format: str | None = Field(
        default=None, description="Such as %Y%j, or days since 1899-12-30."
    )


@dataclass(frozen=True)
class Purpose:
    expected: Collection[str] = ()
    """The header is the row that holds most of these names."""
    as_text: Collection[str] = ()
    """In these columns a word such as m is data, and never the sign of a row of units."""
    strict: bool = False
    """A program wrote the table. Its first row is the header or data, a short row or a total is
    a fault, and a comment may end any line."""
    rewrite: Callable[[str], str] = str
    """Applied to the text first, whole lines at a time."""
