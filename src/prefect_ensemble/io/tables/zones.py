"""The time zone that a table declares, in the heading of its times or in the lines above."""

import re
from collections.abc import Iterable, Iterator, Sequence

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.dates import ZONE_ABBREVIATIONS
from prefect_ensemble.io.tables.rows import sample_rows
from prefect_ensemble.io.zones import ZONE_EXAMPLES, Zone, parse_zone

# Each of these names several zones, or none that we know, so it is found only to be refused.
_UNCLEAR = "CST IST BST AST ADT SST GST NST NDT LST LDT LT ET CT MT PT MEZT KST HKT SGT"
_UNCLEAR += " PHT PKT ICT WIB MSK SAST WAT CAT EAT BRT ART ACDT AET NZT"
_ABBREVIATIONS = "|".join([*sorted(ZONE_ABBREVIATIONS - {"Z"}), *_UNCLEAR.split()])
_NAME = rf"""(?<![A-Za-z]) (?:
    (?i: (?:UTC|GMT) \ ?[-+\N{{MINUS SIGN}}]\ ? \d\d? (?::?\d\d|\.\d+)? )
  | (?:Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific|US|Canada|Etc)
    /[\w/+-]+
  | {_ABBREVIATIONS}
  | (?<=[(\[]) [-+]\d\d:\d\d
  | (?i: local (?:\ standard|\ solar)? (?:[\ _]?(?:date|time)+ | (?=\W*$))
       | [a-z]+\ (?:standard|daylight|summer)\ time
       | (?:eastern|central|mountain|pacific|european)\ time )
) (?![A-Za-z])"""
_IN_A_HEADING = re.compile(_NAME, re.VERBOSE | re.IGNORECASE)
_IN_PROSE = re.compile(_NAME, re.VERBOSE)
_KEY = r"(?<!local[ _])(?:time[ _-]?zone|utc[ _]?offset|tz)"
_COLUMN_OF_ZONES = re.compile(rf"[#\s]*{_KEY}(?:[ _]\w+)?", re.IGNORECASE)
_SETTING = re.compile(rf"\b{_KEY}[\"\s]*(?:\([^)]*\))?\s*(?:[:=]|\bis\b)(.*)", re.IGNORECASE)
_STATEMENT = re.compile(
    r"\b(?:time (?:reference|standard|base)\b|(?:times|time ?stamps?|dates)\b.*?\b(?:in|are)\b"
    r"|time (?:is|in)\b)(.*)",
    re.IGNORECASE,
)
_WORDS = frozenset({"met", "wet", "west", "ist", "art", "cat", "eat", "et", "mt", "pt", "lt", "ut"})
"""These name a zone only in capitals."""
_NONE = ("", "-", "none", "n/a", "na")


def declared_zone(headings: Iterable[str], above: Sequence[str], separator: str) -> Zone | None:
    """Find the time zone that a table names, if any. One that is unclear is refused.

    The `headings` of the times come first, as the lines `above` may give the zone of the site.
    """
    names = [name for heading in headings for name in _IN_A_HEADING.findall(heading)]
    names = [name for name in names if name.isupper() or name.lower() not in _WORDS]
    names = names or list(_names_above(above, separator))
    # In "local time (CST, UTC-6)", each name is more exact than the one before.
    exact = [name for name in names if re.search(r"[\d/]", name)]
    names = exact or [name for name in names if not re.search("(?i)local|time", name)] or names
    if not names:
        return None
    try:
        zones = {parse_zone(re.sub(r"(?<=[-+]) ", "", name)) for name in names}
    except InputError:
        zones = set()
    if len(zones) != 1:
        raise InputError(
            f"its times are in {' or '.join(dict.fromkeys(names)):.80}, which is not one known "
            f"time zone. Say which it is: {ZONE_EXAMPLES}. If the clock keeps the same time as "
            "the file, add zone: UTC."
        )
    return zones.pop()


def _names_above(above: Sequence[str], separator: str) -> Iterator[str]:
    for line in above:
        if setting := _SETTING.search(line[:500]):
            yield from _names_in(setting[1])
        elif statement := _STATEMENT.search(line[:500]):
            yield from _IN_PROSE.findall(statement[1])
    rows = [] if separator == " " else sample_rows(list(above), separator, strict=False)
    for row, below in zip(rows, [*rows[1:], None], strict=False):
        for at, cell in enumerate(row.cells):
            if _COLUMN_OF_ZONES.fullmatch(cell):
                # The value stands beside its key, or below it in a small table of settings.
                is_table = below and len(row.cells) > 2 and len(below.cells) > 2
                values = below.cells[at:] if below and is_table else row.cells[at + 1 :]
                yield from _names_in(values[0]) if values else ()


def _names_in(value: str) -> list[str]:
    """List the zones in the value of a `time zone` setting, whether or not we know them."""
    value = value.strip(' \t\n",;')
    if re.fullmatch(r"[-+]?\d{3}", value):
        return [f"'{value}'"]  # hours and minutes, or minutes alone
    return _IN_A_HEADING.findall(value) or ([] if value.lower() in _NONE else [value])
