"""What one cell of a table holds, and how the numbers in a column are spelled."""

import re
import unicodedata
from collections.abc import Iterable

from prefect_ensemble.model.values import parse_number

MISSING = frozenset(
    {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "na", "n/a", "n.a.", "#n/a", "nan"}
    | {"-nan", "null", "none", "missing"}
)
_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?[.,]?\d+(?:[.,'\s]\d{3})*(?:[.,]\d*)?(?:[ed][-+]?\d+)?|\d+/\d+",
    re.IGNORECASE,
)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d[\d:.]* ?(?:[ap]m|z|utc|[-+][\d:]+)?", re.IGNORECASE)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"""(?:[a-z]{{3,9}},?\ )?
    (?: \d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}} | \d{{4}}[-/]\d\d? | \d\d?/\d{{4}}
      | (?:\d{{1,4}}[-./\ ]*)? {_MONTH} (?:[-./\ ]+\d\d?,?)? [-./\ ]*\d{{2,4}} )
    (?:[T,\ ]+\d\d?:\d\d[\d:.]*\ ?(?:[ap]m|z|utc|gmt|[-+][\d:]+)?)?""",
    re.IGNORECASE | re.VERBOSE,
)
_UNITS_IN_HEADER = re.compile(r"\s*[\[({]([^\[({]*)[\])}]$")
_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))")
_FULL_WIDTH = range(0xFF01, 0xFF5F)
_TO_ASCII = {code: code - 0xFEE0 for code in _FULL_WIDTH} | {ord("\N{MINUS SIGN}"): ord("-")}
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SPELLED_WITH = {
    decimal: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{decimal}]\d*)?(?:[eEdD][-+]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}


def is_value(cell: str) -> bool:
    """Whether a cell looks like data, as opposed to a name, a unit or a remark."""
    return is_number(cell) or is_date(cell) or is_time_of_day(cell)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def is_time_of_day(cell: str) -> bool:
    return _TIME_OF_DAY.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def split_units(header: str) -> tuple[str, str | None]:
    """`rain [mm]` as `rain` and `mm`."""
    header = unicodedata.normalize("NFKC", header)
    units = _UNITS_IN_HEADER.search(header)
    return (header[: units.start()], units[1]) if units and units.start() else (header, None)


def loosely(name: str) -> str:
    """A name without its case, padding and word separators."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def bare_name(header: str) -> str:
    return loosely(split_units(header)[0])


def has_either_mark(cell: str) -> bool:
    """Whether a number such as 1,234 could have either decimals or thousands."""
    return _EITHER_MARK.fullmatch(_compact(cell)) is not None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first number that can be read in only one way."""
    for cell in cells:
        if ("." in cell or "," in cell) and is_number(cell):
            marks = [mark for mark, form in _SPELLED_WITH.items() if form.fullmatch(_compact(cell))]
            if len(marks) == 1:
                return marks[0]
    return None


def read_number(cell: str, decimal: str) -> int | float:
    """Raises ValueError."""
    text = _compact(cell)
    if _SPELLED_WITH[decimal].fullmatch(text):
        text = text.replace("," if decimal == "." else ".", "").replace(decimal, ".")
    elif decimal == "," and "." in text:
        raise ValueError(cell)
    return parse_number(text)


def _compact(cell: str) -> str:
    return _GROUPING_SPACE.sub("", cell).translate(_TO_ASCII)
