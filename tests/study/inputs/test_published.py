"""Invented data in the shapes that agencies publish."""

import numpy as np
import pytest

from tests.study.inputs.opening import days, declared, numbers, opened, refusal, series

NAN = float("nan")
MAY_LACK = declared(default=NAN)
HOURS = days("2012-01-01 22:00", "2012-01-02 01:00", "1h")

RDB = """# ---------------------------------- WARNING ----------------------------------------
# Data provided for site 09990001
#            TS   parameter     statistic     Description
#         70001       00060     00003     Discharge, cubic feet per second (Mean)
#
agency_cd\tsite_no\tdatetime\t70001_00060_00003\t70001_00060_00003_cd
5s\t15s\t20d\t14n\t10s
ABCD\t09990001\t2012-01-01\t1.5\tA
ABCD\t09990001\t2012-01-02\t\t
ABCD\t09990001\t2012-01-03\t7\tA:e
"""
CATCHMENT = """  46.84
 353.00
2260093113
Year Mnth Day Hr\tdayl(s)\tprcp(mm/day)\ttmax(C)
2012 01 01 12\t30172.51\t1.50\t-6.50
2012 01 02 12\t30253.10\tNaN\t-6.18
2012 01 03 12\t30344.18\t7.00\t-9.89
"""
SATELLITE = """-BEGIN HEADER-
Daily data at native resolution
Dates (month/day/year): 01/01/2012 through 01/03/2012
Location: Latitude  -33.5   Longitude -70.25
The value for missing source data that cannot be computed or is outside of the range: -999
Parameter(s):
PRECTOT     Precipitation (mm/day)
-END HEADER-
YEAR,DOY,T2M,PRECTOT
2012,1,3.2,1.5
2012,2,3.1,-999
2012,3,3.3,7
"""
RIVER = """# Title:                 STATION DATA FILE
#                        --------------
# Field delimiter:       ;
# missing values are indicated by -999.000
# Latitude (DD):       -9.99
# Data lines: 3
# DATA
YYYY-MM-DD;hh:mm; Value
2012-01-01;--:--;      1.500
2012-01-02;--:--;   -999.000
2012-01-03;--:--;      7.000
2012-01-04;--:--;   1234.500
"""
STATION = """FILE FORMAT (MISSING VALUE CODE IS -9999):

01-06 STAID: Station identifier
15-22 DATE : Date YYYYMMDD

STAID, SOUID,    DATE,   RR, Q_RR
  162,100522,20120101,  1.5,    0
  162,100522,20120102,-9999,    9
  162,100522,20120103,    7,    0
"""
WIDE = """Province/State,Country/Region,Lat,1/1/12,1/2/12,1/3/12,1/13/12
,Aland,60.1,1.5,,7,9
North,"Boria, South",35.9,100,200,300,400
"""
DAILY = {
    "RDB": (RDB, {"variable": "70001_00060_00003"}),
    "RDB files joined": (RDB + RDB.replace("2012", "2011"), {"variable": 4}),
    "a day stamped at noon": (CATCHMENT, {"variable": "prcp"}),
    "year and day of the year": (SATELLITE, {"variable": "PRECTOT"}),
    "the year alone is named": (SATELLITE, {"variable": "PRECTOT", "time": "YEAR"}),
    "no time of day": (RIVER, {}),
    "a code for missing": (STATION, {"variable": "RR"}),
    "a column for each date": (WIDE, {"select": {"Country/Region": "Aland"}}),
    "no header": (
        "0101 2012 01 01 1.5 A\n0101 2012 01 02 -999.00 M\n0101 2012 01 03 7 A\n",
        {"variable": 5, "time": [2, 3, 4], "missing": -999},
    ),
    "columns named by the user": (
        "a 1 2012 1.5\na 2 2012 Ice\na 3 2012 7\n",
        {"columns": ["site", "doy", "year", "rain"], "missing": "Ice"},
    ),
    "parts named by the user": (
        "n,j,rain\n1,2012,1.5\n2,2012,\n3,2012,7\n",
        {"time": {"year": "j", "doy": "n"}},
    ),
    "prose above a header that is a comment, and an empty last column": (
        "YYYYMMDD = Datum (YYYY=jaar MM=maand) / Date\n\n# STN,YYYYMMDD,   TG, rain, EV24\n\n"
        "  260,20120101,   10,  1.5,     \n  260,20120102,   20,     ,     \n"
        "  260,20120103,   30,    7,     \n  260,20120104,   30,    7,     \n",
        {},
    ),
    "three decimals between semicolons, as in the declared mark": (
        "# missing values are indicated by -999.000\nYYYY-MM-DD;hh:mm; Value\n"
        "2012-01-01;--:--;  1.500\n2012-01-02;--:--;-999.000\n2012-01-03;--:--;  7.000\n",
        {},
    ),
    "units in a header that is a comment": (
        "# date rain (mm)\n2012-01-01 1.5\n2012-01-02 NA\n2012-01-03 7\n",
        {"variable": "rain"},
    ),
    "months by name": ("YY,Mon,DD,rain\n12,Jan,1,1.5\n12,Jan,2,\n12,Jan,3,7\n", {}),
    "a date beside its parts": (
        "year,month,date,rain\n2012,1,20120101,1.5\n2012,1,20120102,\n2012,1,20120103,7\n",
        {},
    ),
    "rain in mm, and a minimum": (
        "date,min,mm\n2012-01-01,3,1.5\n2012-01-02,4,\n2012-01-03,5,7\n",
        {"ignore": "min"},
    ),
    "a zone beside whole days": (
        "date,tz,rain\n2012-01-01,EST,1.5\n2012-01-02,EST,\n2012-01-03,EST,7\n",
        {},
    ),
    "weeks beside dates": (
        "date,year,week,rain\n2012-01-01,2011,52,1.5\n2012-01-02,2012,1,\n2012-01-03,2012,1,7\n",
        {},
    ),
    "the hour of a reading": (
        "date,hour,rain\n2012-01-01,9,1.5\n2012-01-02,8,\n2012-01-03,9,7\n",
        {},
    ),
    "values under a part's name": ("date,Hr\n2012-01-01,1.5\n2012-01-02,\n2012-01-03,7\n", {}),
    "a month's name amid its date": (
        "1 Jan 2012 1.5\n2 Jan 2012 NA\n3 Jan 2012 7\n",
        {"time": [1, 2, 3]},
    ),
    "lines to skip": (
        "date,rain\n1999-01-01,9\n\ndate,rain\n2012-01-01,1.5\n2012-01-02,\n2012-01-03,7\n",
        {"skip": 3},
    ),
    "a footnote": (
        "date,rain\n2012-01-01,1.5\n2012-01-02,\n2012-01-03,7\nSee the notes, p. 4, too\n",
        {"skip": [5]},
    ),
    "faults in other rows": (
        "date,site,rain\nsoon,b,x\n2012-01-01,a,1.5\n2012-01-02,a,\n2012-01-03,a,7\n,,3\n",
        {"select": {"site": "a"}},
    ),
    "one year of several": (
        "year,month,day,rain\n2011,1,1,9\n2012,1,1,1.5\n2012,1,2,\n2012,1,3,7\n",
        {"select": {"year": 2012}},
    ),
}


@pytest.mark.parametrize(("content", "options"), DAILY.values(), ids=DAILY)
def test_daily_files(table, content, options):
    source = opened({"file": str(table(content)), **options}, None, MAY_LACK)
    np.testing.assert_array_equal(source.read({}, 0, 3), [1.5, NAN, 7])


HOURLY = {
    "hours from 1 to 24": "# HH : time (HH uur/hour, UT)\n# STN,YYYYMMDD,   HH,   DD, rain\n\n"
    "  260,20120101,   22,  200,    1\n  260,20120101,   23,  210,    2\n"
    "  260,20120101,   24,  220,    3\n",
    "start and end": "# Site: XX-Abc,,\nTIMESTAMP_START,TIMESTAMP_END,rain\n"
    "201201012200,201201012300,1\n201201012300,201201020000,2\n201201020000,201201020100,3\n",
    "short names": "YEAR,MO,DY,HR,rain\n2012,1,1,22,1\n2012,1,1,23,2\n2012,1,2,0,3\n",
    "two lines of comment": "#YY  MM DD hh mm WDIR rain\n#yr  mo dy hr mn degT   mm\n"
    "2012 01 01 22 00  120    1\n2012 01 01 23 00  130    2\n2012 01 02 00 00  140    3\n",
    "hours and minutes as one": "Year,DOY,HHMM,rain\n2012,1,2200,1\n2012,1,2300,2\n2012,2,0,3\n",
    "a date with its hour": "MESS_DATUM;rain\n2012010122;1\n2012010123;2\n2012010200;3\n",
    "a compact time of day": "date,time,rain\n20120101,2200,1\n20120101,2300,2\n20120102,0000,3\n",
    "zones by name": "datetime\ttz_cd\train\n2012-01-01 17:00\tEST\t1\n"
    "2012-01-01 17:00\tCST\t2\n2012-01-01 20:00\tEDT\t3\n",
    "zones by offset": "date,time,utc_offset,rain\n2012-01-01,23:00,+01:00,1\n"
    "2012-01-02,04:30,5.5,2\n2012-01-01,16:00,UTC-8,3\n",
    "zones by place": "time,timezone,rain\n2012-01-01 23:00,Europe/Oslo,1\n"
    "2012-01-02 00:00,Europe/Oslo,2\n2012-01-02 09:00,Asia/Tokyo,3\n",
    "a zone in the cell": "time,rain\n2012-01-01 23:00 CET,1\n2012-01-02 00:00 CET,2\n"
    "2012-01-02 01:00 CET,3\n",
    "an offset and a zone": "time,tz,rain\n2012-01-01 23:00+01:00,CET,1\n"
    "2012-01-02 00:00+01:00,CET,2\n2012-01-02 01:00+01:00,CET,3\n",
    "units in the header": "time [hours since 2012-01-01],rain\n22,1\n23,2\n24,3\n",
}


@pytest.mark.parametrize("content", HOURLY.values(), ids=HOURLY)
def test_hourly_files(table, content):
    assert series(table(content), HOURS) == [1, 2, 3]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("YYYYMM,rain\n201201,1\n201202,2\n", {}),
        ("time,rain\n12,1\n13,2\n", {"date_format": "months since 2011-01-01"}),
        ("Yr Mon rain\n2012 1 1\n2012 2 2\n", {}),
    ],
)
def test_monthly_files(table, content, options):
    assert series(table(content), days(stop="2012-03-01", step="1mo"), **options) == [1, 2]


def test_weeks_are_counted_as_the_user_says(table):
    path = table("YEAR,WEEK,rain\n2020,53,1\n2021,1,2\n")
    assert "isoweek: WEEK" in refusal(path)
    mondays, sundays = (
        days("2020-12-28", "2021-01-11", "7d"),
        days("2020-12-27", "2021-01-10", "7d"),
    )
    assert series(path, mondays, time={"year": 1, "isoweek": 2}) == [1, 2]
    assert series(path, sundays, time={"year": 1, "epiweek": 2}) == [1, 2]
    assert series(table("week,rain\n2020-W53,1\n2021-W01,2\n"), mondays) == [1, 2]


@pytest.mark.parametrize("spelling", ["2001-0{}", "2001/{}", "20010{}"])
def test_a_year_and_a_week_in_one_column_are_no_month(table, spelling):
    path = table(f"year_week,rain\n{spelling.format(3)},1\n{spelling.format(4)},2\n")
    assert "time: {year: year_week, isoweek: year_week}" in refusal(path, time="year_week")
    for kind, start, stop in (("isoweek", 15, 29), ("epiweek", 14, 28)):
        clock = days(f"2001-01-{start}", f"2001-01-{stop}", "7d")
        assert series(path, clock, time={"year": "year_week", kind: "year_week"}) == [1, 2]


@pytest.mark.parametrize(("name", "message"), [("year_week", "weeks"), ("quarter", "a month")])
def test_other_periods_pass_for_months_only_if_the_user_says_so(table, name, message):
    path, months = table(f"{name},rain\n2012-01,1\n2012-02,2\n"), days(stop="2012-03", step="1mo")
    assert message in refusal(path)
    assert series(path, months, date_format="%Y-%m") == [1, 2]


MONTHLY = " 2012   1  2012.042      1.5          4\n 2012   2  2012.125      7.0          9\n"


def test_a_heading_over_two_lines_names_the_columns_below_its_words(table):
    path = table(
        "# Months with no data have been filled in, as is shown by a count of zero\n#\n"
        "#           decimal   monthly   count of\n#            date      rain     wet days\n"
        + MONTHLY
    )
    months = days(stop="2012-03-01", step="1mo")
    for options in ({"variable": "rain"}, {"variable": "monthly rain"}):
        assert series({"file": str(path), **options}, months) == [1.5, 7]
    assert series({"file": str(path), "variable": 4, "time": [1, 2]}, months) == [1.5, 7]
    assert series({"file": str(path), "variable": "wet days"}, numbers(1, 3)) == [4, 9]


def test_words_of_a_heading_that_do_not_line_up_are_not_taken_for_names(table):
    path = table("#  decimal date  monthly  count\n#  of it   rain   wet  days\n" + MONTHLY)
    with pytest.raises(ValueError, match="no header with one name for each column"):
        opened({"file": str(path), "variable": "rain"}, days(stop="2012-03-01", step="1mo"))


@pytest.mark.parametrize("mark", ["99.00", "999"])
def test_the_nines_of_a_buoy_are_not_taken_for_waves(table, mark):
    path = table(f"date rain\n2012-01-01 1.2\n2012-01-02 {mark}\n2012-01-03 1.4\n")
    with pytest.raises(ValueError, match="often marks a missing value"):
        series(path)


@pytest.mark.parametrize(
    ("content", "clock", "advice", "never"),
    [
        ("Year,Day,rain\n2012,1,1\n2013,2,2\n", days(), "doy", "time: Year"),
        ("Year,Mnth,Day,rain\n2012,1,1,1\n2012,1,2,2\n", numbers(), "clock has none", "time: Year"),
        ("date,H,rain\n2012-01-01,1,1\n2012-01-01,2,2\n", days(), "a finer part", "select"),
        (
            "date,H,rain\n2012-01-01,1,1\n2012-01-01,2,2\n",
            days(stop="2012-01-02"),
            "hour: H",
            "fill",
        ),
        ("date,tz,rain\n2012-01-01 01:00,IST,1\n", days(), "'IST' gives no single", "fill"),
        ("date,hour,rain\n2012-01-01,1,1\n2012-01-01,130,2\n", days(), "'130' is no hour", "fill"),
        (
            "date,site,rain\n2012-01-01,a,1\n2012-01-01,b,2\n",
            days(stop="2012-01-02"),
            "{site: a}",
            "fill",
        ),
    ],
)
def test_advice_leads_to_the_right_values(table, content, clock, advice, never):
    said = refusal(table(content), clock)
    assert advice in said
    assert never not in said


def test_times_that_are_slightly_off_get_a_tolerance_and_not_hold(table):
    path = table("time,rain\n2012-01-01 00:00,1\n2012-01-02 00:00:01,2\n2012-01-02 23:59:59,3\n")
    said = refusal(path)
    assert "tolerance: 2s" in said
    assert "hold" not in said
    assert series(path, tolerance="2s") == series(path, tolerance="20h") == [1, 2, 3]


def test_times_within_their_step_get_a_shift_and_not_hold(table):
    path = table("time,rain\n" + "".join(f"2012-01-0{day} 12:00,{day}\n" for day in (1, 2, 3)))
    clock = days("2012-01-02")
    assert "shift: -12h" in refusal(path, clock)
    assert "hold" not in refusal(path, clock)
    assert series(path, clock, shift="-12h") == [2, 3]
