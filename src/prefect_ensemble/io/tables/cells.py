"""What one cell of a table holds, and how the numbers in a column are spelled."""

import re
import unicodedata

MISSING = frozenset(
    {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "na", "n/a", "n.a.", "#n/a", "nan"}
    | {"-nan", "null", "none", "missing", "--:--", "---"}
)
_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?[.,]?\d+(?:[.,'\s]\d{3})*(?:[.,]\d*)?(?:[ed][-+]?\d+)?|\d+/\d+"
    r"|[-+]?\d?\.\d+[-+][1-3]\d\d",
    re.IGNORECASE,
)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d[\d:.]* ?(?:[ap]m|z|utc|[-+][\d:]+)?", re.IGNORECASE)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"""(?:[a-z]{{3,9}},?\ )?
    (?: \d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}} | \d{{4}}[-/]\d\d? | \d\d?/\d{{4}} | \d{{4}}-?W\d\d
      | (?:\d{{1,4}}[-./\ ]*)? {_MONTH} (?:[-./\ ]+\d\d?,?)? [-./\ ]*\d{{2,4}} )
    (?:[T,\ ]+\d\d?:\d\d[\d:.]*\ ?(?:[ap]m)?\ ?(?:[a-z]{{1,4}}|[-+][\d:]+)?)?""",
    re.IGNORECASE | re.VERBOSE,
)
_INTERVAL = re.compile(r"(\d{4}-\d\d[^/]*?) ?/ ?(?:\d{4}-\d\d[^/]*|P[\dTYMWDHS.]+)")
_UNITS_IN_HEADER = re.compile(r"\s*[\[({]([^\[({]*)[\])}]$")


def is_value(cell: str) -> bool:
    """Whether a cell looks like data, as opposed to a name, a unit or a remark."""
    return is_number(cell) or is_date(cell) or is_time_of_day(cell)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def has_leading_zero(cell: str) -> bool:
    """Whether digits are padded as in 007, and so are more likely a name than a number."""
    return cell.startswith("0") and cell[1:2].isdecimal()


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(start_of(cell)) is not None


def start_of(cell: str) -> str:
    """Take the start of an interval that ISO 8601 writes as `start/end`, or else the cell."""
    interval = _INTERVAL.fullmatch(cell) if "/" in cell else None
    return interval[1] if interval else cell


def is_time_of_day(cell: str) -> bool:
    return _TIME_OF_DAY.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def split_units(header: str) -> tuple[str, str | None]:
    """Split a header such as `rain [mm]` into `rain` and `mm`."""
    header = unicodedata.normalize("NFKC", header)
    units = _UNITS_IN_HEADER.search(header)
    return (header[: units.start()], units[1]) if units and units.start() else (header, None)


def loose_name(name: str) -> str:
    """Strip a name of its case, padding and word separators, and of a header's marker."""
    return re.sub(r"^@|[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def bare_name(header: str) -> str:
    """Strip a header of its units as well as all that `loose_name` removes."""
    return loose_name(split_units(header)[0])


SPELLINGS = (str.strip, lambda header: split_units(header)[0], loose_name, bare_name)
"""Ways to compare two names, from the most exact to the most forgiving."""
