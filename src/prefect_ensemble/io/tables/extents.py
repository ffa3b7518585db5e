"""How far a workbook's sheets reach. A sheet is loaded as a full grid, so this is found first."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO
from xml.etree import ElementTree
from xml.parsers import expat

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.tables.limits import require_expansion, require_size

_ALWAYS_ALLOWED_CELLS = 4_000_000
_CELLS_FOR_EACH_FILLED = 10
_REFERENCE = re.compile(r"([A-Z]{1,7})(\d+)")


def check_sheets(stream: IO[bytes], sheet: str | None, file_bytes: int) -> None:
    """Refuse an .xlsx or .ods file that is too large to load."""
    if not zipfile.is_zipfile(stream):
        return
    with zipfile.ZipFile(stream) as archive:
        require_expansion(sum(entry.file_size for entry in archive.infolist()), file_bytes)
        try:
            for name in _sheet_entries(archive, sheet):
                extent, parser = _Extent(file_bytes), expat.ParserCreate()
                parser.StartElementHandler = extent.meet
                with archive.open(name) as content:
                    parser.ParseFile(content)
                extent.check()
        except (expat.ExpatError, ElementTree.ParseError, ValueError, KeyError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"this workbook cannot be read ({error}). Save it as .xlsx.") from None


def _sheet_entries(archive: zipfile.ZipFile, sheet: str | None) -> Iterator[str]:
    """Yield the archive's entries that will be loaded: the chosen sheet's, or else all."""
    names = archive.namelist()
    if "xl/workbook.xml" not in names:
        yield from {"content.xml"}.intersection(names)
        return
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).findall(".//{*}sheet")
    for each in [each for each in sheets if each.get("name") == sheet] or sheets:
        for link in (value for key, value in each.items() if key.endswith("}id")):
            yield from (name for name in names if f"/{name}".endswith(targets[link]))


@dataclass
class _Extent:
    """Follows the elements of a sheet in either format, to find its last filled cells."""

    file_bytes: int
    rows: int = 0
    columns: int = 0
    filled: int = 0
    row: int = 0
    column: int = 0
    height: int = 1
    """OpenDocument writes equal rows once, with their count."""

    def meet(self, element: str, attributes: dict[str, str]) -> None:
        match element.rpartition(":")[2]:
            case "c" if place := _REFERENCE.fullmatch(attributes.get("r", "")):
                self.row, self.column = int(place[2]), 0
                for letter in place[1]:
                    self.column = 26 * self.column + ord(letter) - ord("A") + 1
            case "c":
                self.column += 1
            case "row":
                self.row, self.column = int(attributes.get("r", self.row + 1)), 0
            case "v" | "is":
                self._fill(1)
            case "table":
                self.check()
                self.rows = self.columns = self.row = 0
            case "table-row":
                self.height = int(attributes.get("table:number-rows-repeated", 1))
                self.row, self.column = self.row + self.height, 0
            case "table-cell" | "covered-table-cell":
                self.column += (width := int(attributes.get("table:number-columns-repeated", 1)))
                if "office:value-type" in attributes:
                    self._fill(width * self.height)

    def check(self) -> None:
        most = max(_ALWAYS_ALLOWED_CELLS, _CELLS_FOR_EACH_FILLED * self.filled)
        if self.rows * self.columns > most:
            raise InputError(
                f"a sheet reaches to row {self.rows:,} and column {self.columns:,}, and is nearly "
                f"empty. The limit for such a sheet is {_ALWAYS_ALLOWED_CELLS:,} cells. Delete the "
                "stray cells beyond the table, or save the table alone as CSV."
            )
        require_size(self.rows, self.columns)
        require_expansion(2 * self.filled, self.file_bytes)

    def _fill(self, count: int) -> None:
        self.rows, self.columns = max(self.rows, self.row), max(self.columns, self.column)
        self.filled += count
