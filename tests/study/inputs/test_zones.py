"""Local times, and the zones that files and studies give for them."""

import pandas as pd
import pytest
import xarray as xr

from tests.study.inputs.opening import days, opened, refusal, series

NOON = days("2012-07-01 12:00", "2012-07-01 14:00", "1h")
AUTUMN = days("2021-10-30 23:00", "2021-10-31 03:00", "1h")
CIVIL = ["2021-10-31 01:00", "2021-10-31 02:00", "2021-10-31 02:00", "2021-10-31 03:00"]


def hourly(heading="time", above=""):
    """Each value is the hour that the row shows."""
    rows = "".join(f"2012-07-01 {hour:02}:00,{hour}\n" for hour in range(24))
    return f'{above}"{heading}",rain\n{rows}'


@pytest.mark.parametrize(
    ("heading", "above", "hour"),
    [
        ("Date Time, GMT-04:00", "", 8),
        ("Zeit [UTC+2]", "", 14),
        ("Time (MST)", "", 5),
        ("time_pdt", "", 5),
        ("Tijd (MET/CET)", "", 13),
        ("Local time (Europe/Berlin)", "", 14),
        ("time (CST, UTC-6)", "", 6),
        ("time", "Time zone: Eastern Standard Time (EST)\n", 7),
        ("time (-03:00)", "", 9),
        ("time", "Dates are from the local archive\n", 12),
        ("met time", "", 12),
        ("time", "# Time zone: UTC-5\n", 7),
        ("time", "# timezone = America/Denver\n", 6),
        ("time", "Time zone,-7\n\n", 5),
        ("time", "UTC offset (hours): +10\n", 22),
        ("time", "All times are in AEST.\n", 22),
        ("time", "Site,Time Zone,Local Time Zone\nCreek,-3,-7\n", 9),
        ("time (UTC)", "# Time zone: UTC-5\n", 12),
        ("time", "# retrieved: 2014-01-27 16:54:02 EST\n", 12),
    ],
)
def test_a_declared_zone_is_applied(table, heading, above, hour):
    path = table(hourly(heading, above))
    assert series(path, NOON) == [hour, hour + 1]
    assert series(path, NOON, zone="UTC") == [12, 13]


def test_a_zone_may_head_the_times_of_day_or_stand_among_the_units(table):
    rows = "07/13/2012,05:00,1\n07/13/2012,06:00,2\n"
    clock = days("2012-07-13 12:00", "2012-07-13 14:00", "1h")
    assert series(table("date,MST,rain\n" + rows), clock) == [1, 2]
    path = table("date,time,rain\n,UTC-7,mm\n" + rows)
    assert series(path, clock) == [1, 2]
    assert "in UTC-07:00" in str(opened(path, clock).reading)


@pytest.mark.parametrize(
    ("heading", "above", "name"),
    [
        ("Date/Time (LST)", "", "LST"),
        ("time", "UTC offset (min): -300\n", "'-300'"),
        ("time (CST)", "", "CST"),
        ("Time (CET/CEST)", "", "CET or CEST"),
        ("time", "Time zone: Eastern\n", "Eastern"),
        ("time", "# Times are in local standard time\n", "local standard time"),
    ],
)
def test_an_unclear_zone_is_refused_by_name(table, heading, above, name):
    path = table(hourly(heading, above))
    assert f"its times are in {name}," in refusal(path, NOON)
    assert series(path, NOON, zone="UTC-05:00") == series(path, NOON, shift="5h") == [7, 8]


def test_a_shift_never_converts_a_second_time(table):
    path = table(hourly("time (EST)"))
    assert series(path, NOON, shift="5h") == [7, 8]
    assert series(path, NOON, shift="-1h") == [8, 9]
    assert "add zone: UTC-05:00" in refusal(path, NOON, shift="4h")
    assert series(path, NOON, shift="4h", zone="UTC") == [8, 9]
    # This may convert from CET, or move stamps from the end of their hour.
    assert "may or may not" in refusal(table(hourly("time (CET)")), NOON, shift="-1h")


def test_days_keep_their_dates_and_offsets_their_meaning(table):
    daily = "# Time zone: EST\ntime,rain\n" + "".join(f"2012-01-0{n}@,{n}\n" for n in (1, 2, 3))
    for time, options in (("", {}), (" 00:00", {"zone": "CET"}), (" 09:00", {"shift": "-9h"})):
        assert series(table(daily.replace("@", time)), **options) == [1, 2, 3]
    stated = table(hourly("time (EST)").replace(":00,", ":00+01:00,"))
    assert series(stated, NOON) == series(stated, NOON, zone="Asia/Tokyo") == [13, 14]


def test_the_hour_that_comes_twice_is_told_by_the_order_of_the_rows(table, tmp_path):
    rows = [f"{time},{count}\n" for count, time in enumerate(CIVIL)]
    for ordered in (rows, rows[::-1]):
        path = table("time,rain\n" + "".join(ordered))
        assert series(path, AUTUMN, zone="Europe/Berlin") == [0, 1, 2, 3]
    sites = table("site,time,rain\n" + "".join(f"{site},{row}" for row in rows for site in "ab"))
    by_site = opened(sites, AUTUMN, members=["site"], zone="Europe/Berlin")
    assert by_site.read({"site": "b"}, 0, 4).tolist() == [0, 1, 2, 3]
    xr.DataArray(range(4), {"time": pd.to_datetime(CIVIL)}, name="rain").to_netcdf(
        tmp_path / "a.nc"
    )
    assert series(tmp_path / "a.nc", AUTUMN, zone="Europe/Berlin") == [0, 1, 2, 3]


def test_summer_time_begins(table):
    path = table("time,rain\n2021-03-28 01:00,1\n2021-03-28 03:00,2\n")
    assert series(path, days("2021-03-28", "2021-03-28 02:00", "1h"), zone="Europe/Berlin") == [
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("time", "zone", "message"),
    [
        ("2021-03-28 02:30", "Europe/Berlin", "never showed 2021-03-28 02:30"),
        ("2021-10-31 02:30", "Europe/Berlin", "showed 2021-10-31 02:30:00 twice"),
        ("2021-01-01 02:30", "Europe/Berln", "does not name one time zone"),
        ("2021-01-01 02:30", "Europe/../../etc", "does not name one time zone"),
    ],
)
def test_a_time_or_zone_that_cannot_be_placed_is_refused(table, time, zone, message):
    assert message in refusal(table(f"time,rain\n{time},1\n"), AUTUMN, zone=zone)
