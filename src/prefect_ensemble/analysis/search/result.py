"""What every search comes to. Each kind of search adds its own findings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Table(NamedTuple):
    caption: str
    rows: Sequence[Sequence[object]]
    """The first is the header."""
    is_detail: bool = False
    """Whether it is left to the report, and not printed."""


@dataclass(frozen=True, kw_only=True)
class SearchResult:
    store: str
    method: str
    rounds: int
    runs: int
    """Of the model, in all rounds."""
    members: int
    """Those of the store that belong to this search."""
    computed: int
    """The runs that this call took to their end."""
    failed: int
    warnings: list[str] = field(default_factory=list)
    pictures: dict[str, str] = field(default_factory=dict)
    """The path or URL of each."""
    units: dict[str, str] = field(default_factory=dict)
    """Of the parameters that declare any."""

    def findings(self) -> list[Table]:
        """Give the tables that the command prints, and that the report shows."""
        return []
