"""Which time zone a table's times are in: a column's, the study's, or the one that it declares."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.dates import add_seconds
from prefect_ensemble.io.durations import parse_period
from prefect_ensemble.io.tables.cells import start_of
from prefect_ensemble.io.tables.dates import by_column_of_zones, has_own_offsets
from prefect_ensemble.io.tables.parts import OF_A_DAY, WITH_A_TIME, Parts
from prefect_ensemble.io.tables.table import Table
from prefect_ensemble.io.tables.zones import declared_zone
from prefect_ensemble.io.zones import Zone, parse_zone, spell_zone, to_utc
from prefect_ensemble.study.inputs.spec import InputSpec, Wanted
from prefect_ensemble.study.inputs.times import holds_dates


def in_utc(
    table: Table,
    parts: Parts,
    times: NDArray[Any],
    series: Sequence[NDArray[Any]],
    spec: InputSpec,
    wanted: Wanted,
) -> tuple[NDArray[Any], Zone | None]:
    """Return the times in UTC, and the one zone from which they were converted, if any.

    `series` holds the rows' other labels.
    """
    if has_own_offsets(table, parts):
        return times, None
    if "zone" in parts:
        return by_column_of_zones(table, parts["zone"], times, series), None
    shift = parse_period(spec.shift).seconds if isinstance(spec.shift, str) else 0
    # A day keeps its date, wherever it was measured.
    if wanted.is_daily and are_whole_days(times, 0 if spec.zone else shift):
        return times, None
    if spec.zone:
        zone = parse_zone(spec.zone)
        return to_utc(times, zone, series), zone
    try:
        declared = _declared(table, parts, times)
    except InputError:
        # Nobody can tell which zone is meant, but the study gives its offset.
        if _could_be_an_offset(shift, times):
            return times, None
        raise
    if not declared:
        return times, None
    converted = to_utc(times, declared, series)
    if shift and _is_converted_by(shift, times, converted, declared):
        return times, None
    return converted, declared


def are_whole_days(times: NDArray[Any], shift: float = 0) -> bool:
    """Whether all the times are midnights, once they are shifted by some seconds."""
    if not holds_dates(times):
        return False
    times = add_seconds(times, np.full(len(times), shift))
    if times.dtype.kind == "M":
        return bool((times == times.astype("M8[D]")).all())
    return not any(any(time.timetuple()[3:6]) for time in times)


def _declared(table: Table, parts: Parts, times: NDArray[Any]) -> Zone | None:
    columns = parts.values()
    headings = [
        row[at] for row in (table.names, *table.headings) for at in columns if at < len(row)
    ]
    has_hours = parts.keys() & set(OF_A_DAY) or any(
        WITH_A_TIME.fullmatch(start_of(table.first(at))) for at in columns
    )
    # Unix time is in UTC, whatever zone the file gives for its site.
    is_unix = any("since 1970" in each for each in (*headings, table.form.date_format or ""))
    if not holds_dates(times) or is_unix or (not has_hours and are_whole_days(times)):
        return None
    return declared_zone(headings, table.above, table.separator)


def _is_converted_by(shift: float, local: NDArray[Any], utc: NDArray[Any], zone: Zone) -> bool:
    """Whether the study's shift is the conversion to UTC, which must not be made twice."""
    corrections = (utc - local).astype("m8[s]").astype(float)
    if (np.abs(shift - corrections) >= abs(shift)).all():
        return False
    if (corrections == shift).all() and _could_be_an_offset(shift, local):
        return True
    raise InputError(
        f"its times are in the zone {spell_zone(zone)}, and shift may or may not allow for that. "
        f"To convert them to UTC before they are shifted, add zone: {spell_zone(zone)}. To shift "
        "them as they stand, add zone: UTC."
    )


def _could_be_an_offset(shift: float, times: NDArray[Any]) -> bool:
    """Whether a shift looks like the offset of a time zone.

    It does not if it may as well move each stamp from the end or middle of its step to the start.
    """
    spacings = np.diff(np.unique(times)).astype("m8[s]").astype(float)
    moves_stamps = spacings.size and spacings.min() in (-shift, -2 * shift)
    return 3600 <= abs(shift) <= 14 * 3600 and shift % 900 == 0 and not moves_stamps
