"""Time zones: reading their names, and turning local times into UTC."""

import datetime
import re
import zoneinfo
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.dates import add_seconds, spell_date, zone_offset

Zone = float | zoneinfo.ZoneInfo
"""A fixed offset, in seconds ahead of UTC, or a place, whose clocks may change."""

ZONE_EXAMPLES = "zone: UTC-05:00 for a fixed offset, or zone: Europe/Berlin for summer time too"


def parse_zone(name: str) -> Zone:
    """Read Europe/Berlin, UTC+01:00, -5 or CET. An abbreviation stands for a fixed offset."""
    name = name.strip().replace("\N{MINUS SIGN}", "-")
    try:
        return zoneinfo.ZoneInfo(name) if re.match(r"[A-Za-z]+/", name) else zone_offset(name)
    except (ValueError, LookupError, OSError):
        raise InputError(
            f"{name!r:.60} does not name one time zone. Write {ZONE_EXAMPLES}."
        ) from None


def spell_zone(zone: Zone) -> str:
    """Write a zone so that `parse_zone` reads it back."""
    if isinstance(zone, zoneinfo.ZoneInfo):
        return zone.key
    return str(datetime.timezone(datetime.timedelta(seconds=zone)))


def to_utc(local: NDArray[Any], zone: Zone, series: Sequence[NDArray[Any]] = ()) -> NDArray[Any]:
    """Convert the times that a zone's clocks showed.

    Where an hour comes twice, the order of the rows tells which is which. Rows with the same
    labels in `series` are in order among themselves.
    """
    if local.dtype.kind != "M" and not (local.size and hasattr(local.flat[0], "timetuple")):
        raise InputError("zone is for times that are dates. Give the clock dates, or remove it.")
    if not isinstance(zone, zoneinfo.ZoneInfo):
        return add_seconds(local, np.full(len(local), -zone))
    if local.dtype.kind != "M":
        raise InputError(
            f"the summer time of {zone.key} is known only in the real calendar. Give a fixed "
            "offset, as in zone: UTC+01:00."
        )
    import pandas as pd

    first, second = (
        pd.DatetimeIndex(local)
        .tz_localize(zone, ambiguous=np.full(len(local), is_summer), nonexistent="NaT")
        .tz_convert(None)
        .to_numpy(copy=True)
        for is_summer in (True, False)
    )
    if (skipped := np.isnat(first) & ~np.isnat(local)).any():
        raise InputError(
            f"the clocks of {zone.key} never showed {spell_date(local[skipped][0])}. If the times "
            "ignore summer time, give their fixed offset, as in zone: UTC+01:00."
        )
    rows = np.flatnonzero(first < second)[:: -1 if local.size and local[0] > local[-1] else 1]
    nights = [local[rows].astype("M8[D]"), *(labels[rows] for labels in series)]
    for _, night in pd.Series(rows).groupby(nights, dropna=False) if rows.size else ():
        doubled = night.to_numpy()
        (turns,) = np.nonzero(np.diff(local[doubled]) <= np.timedelta64(0))
        if len(turns) != 1:
            raise InputError(
                f"the clocks of {zone.key} showed {spell_date(local[doubled[0]])} twice, and the "
                "order of the rows does not tell which is meant. Write the offset after the "
                "times, as in 02:00+01:00."
            )
        first[doubled[turns[0] + 1 :]] = second[doubled[turns[0] + 1 :]]
    return first
