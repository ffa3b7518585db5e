"""How an input was read, for `plan` to show."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from prefect_ensemble.io.wording import counted

ORIGIN = "__origin"
"""An attribute of an opened array: the columns or the variable that it was read from, in words."""


@dataclass(frozen=True)
class Reading:
    file: str
    columns: str
    rows: int
    """Those that are used. Of NetCDF or Zarr, the times."""
    first: str | None = None
    last: str | None = None
    """The first and last time that is used."""
    missing: int = 0
    range: tuple[float, float] | None = None

    def __str__(self) -> str:
        span = f", {self.first} to {self.last}" if self.first else ""
        values = ", values {:.6g} to {:.6g}".format(*self.range) if self.range else ""
        rows = f"{counted(self.rows, 'row')} used"
        source = f"{self.file or 'an xarray object'}: {self.columns}"
        return f"{source}; {rows}{span}, {self.missing:,} missing{values}"


def origin_of(name: object, attributes: Mapping[Any, Any]) -> str:
    return str(attributes.get(ORIGIN, name or "its values"))
