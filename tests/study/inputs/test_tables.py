"""Forcing tables as people, loggers and spreadsheets save them."""

import numpy as np
import pytest

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.tables import limits
from tests.study.inputs.opening import column, days, declared, numbers, opened, refusal, series

RAIN = [1.5, 0.0, 1234.25]
ROWS = "2012-01-01,1.5,7\n2012-01-02,0,8\n2012-01-03,1234.25,9\n"
PLAIN = "date,rain,wind\n" + ROWS
SAVED = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", " | "),
    "spaces": PLAIN.replace(",", "   "),
    "spaces and units": "date  wind (m / s)  rain [mm]  sun\n"
    + "2012-01-01 7 1.5 1\n2012-01-02 8 0 2\n2012-01-03 9 1234.25 3\n",
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'date,rain\n2012-01-01,"1,5"\n2012-01-02,0\n2012-01-03,"1234,25"\n',
    "thousands": PLAIN.replace("1234.25", '"1,234.25"'),
    "thousands points": "date;rain\n2012-01-01;1,5\n2012-01-02;0\n2012-01-03;1.234,25\n",
    "thousands spaces": PLAIN.replace("1234", "1\N{NARROW NO-BREAK SPACE}234"),
    "fortran": PLAIN.replace("1.5", "0.15D+01"),
    "windows": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": PLAIN.replace("\n", "\r"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 unmarked": PLAIN.encode("utf-16-be"),
    "cp1252": PLAIN.replace("wind", "température").encode("cp1252"),
    "declared separator": "sep=:\n" + PLAIN.replace(",", ":"),
    "titles": "Rain,,\nStation,Upper Creek,\nExported,2020-05-01,\n,,\n" + PLAIN,
    "comments": "# rain, by day, raw\n" + PLAIN.replace("\n2012-01-02", "\n#wet\n2012-01-02"),
    "header as comment": "# " + PLAIN,
    "units row": "date,rain,wind\n,mm,m/s\n" + ROWS,
    "no units": "date,rain,wind\n,-,-\n" + ROWS,
    "full-width digits": PLAIN.replace("1.5", "\uff11\uff0e\uff15"),
    "logger": '"TOA5","Creek","CR1000","4711"\nTIMESTAMP,rain,wind\nTS,mm,m/s\n,Tot,Avg\n' + ROWS,
    "padded header": " Date , RAIN [mm] ,Wind\n" + ROWS,
    "empty rows": PLAIN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "rule": "date,rain,wind\n----,----,----\n" + ROWS,
    "total": PLAIN + "Total,1235.75,24\n",
    "joined files": PLAIN.replace("\n2012-01-03", "\ndate,rain,wind\n2012-01-03"),
    "newest first": "date,rain,wind\n" + "".join(reversed(ROWS.splitlines(keepends=True))),
    "unnamed dates": ",rain,wind\n" + ROWS,
    "fault in another column": PLAIN.replace(",8", ",#DIV/0!"),
    "dates named by their form": "# STN,YYYYMMDD,rain\n"
    + "260,20120101,1.5\n260,20120102,0\n260,20120103,1234.25\n",
    "date in parts": "Year,Month,Day,rain\n2012,1,1,1.5\n2012,1,2,0\n2012,1,3,1234.25\n",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_values(table, content):
    assert series(table(content)) == RAIN


@pytest.mark.parametrize(
    "spelling",
    [
        "2012/01/{}",
        "201201{}",
        "{}.01.2012",
        "{}/01/2012",
        "1/{}/2012",
        "1/{}/12 12:00 AM",
        "{}-Jan-12",
        "{}Jan2012",
        "Fri, {} January 2012",
        "Jan {}, 2012",
        "2012-01-{}T00:00:00.000Z",
        "2012-01-{}T05:30+05:30",
        "{}.01.2012 02:00 +0200",
    ],
)
def test_spellings_of_dates(table, spelling):
    rows = "".join(f"{spelling.format(day)};{day}\n" for day in (11, 12, 13))
    assert series(table("date;rain\n" + rows), days("2012-01-11", "2012-01-14")) == [11, 12, 13]


def test_date_and_time_of_day_in_two_columns(table):
    path = table("Date,Time,rain\n31.12.2011,24:00,1\n01.01.2012,12:00,2\n")
    assert series(path, days(stop="2012-01-02", step="12h")) == [1, 2]


@pytest.mark.parametrize(
    ("first", "second", "pattern"),
    [
        ("40909", "40910", "days since 1899-12-30"),
        ("1325376000", "1325462400", "seconds since 1970-01-01"),
        ("2012001", "2012002", "%Y%j"),
    ],
)
def test_counted_dates_need_their_format(table, first, second, pattern):
    path, clock = table(f"date,rain\n{first},1\n{second},2\n"), days(stop="2012-01-03")
    assert "date_format" in refusal(path, clock)
    assert series(path, clock, date_format=pattern) == [1, 2]


def test_asks_whether_the_day_comes_first(table):
    path = table("date,rain\n01/01/2012,1\n01/02/2012,2\n")
    assert "line 3, column 'date': '01/02/2012' could be day first" in refusal(path)
    assert series(path, days(stop="2012-01-03"), dayfirst=False) == [1, 2]
    assert series(path, days(stop="2012-03-01", step="1mo"), dayfirst=True) == [1, 2]


def test_asks_what_a_mark_before_three_digits_means(table):
    path, clock = table("time;rain\n0;1,234\n"), numbers(stop=1)
    assert "'1,234' could be 1.234 or 1234" in refusal(path, clock)
    assert series(path, clock, decimal=",") == [1.234]
    assert series(path, clock, decimal=".") == [1234]
    assert series(table("time;rain;wind\n0;1.234;0,5\n"), clock) == [1234]
    assert series(table("time,rain\n0,1.234\n"), clock) == [1.234]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace(",0,", ",O.5,"), "line 3, column 'rain': 'O.5' is not a number"),
        (PLAIN.replace(",0,", ',"0,5",'), "line 3, column 'rain': '0,5' is not a number"),
        (PLAIN.replace("1.5", "1,5"), "line 2 has 4 cells, but the table has 3 columns"),
        (SAVED["spaces"].replace(" 0 ", "   "), "line 3 has 2 cells for 3 columns"),
        (SAVED["spaces"].replace("date", "the date"), "line 2 has 3 cells for 4 columns"),
        (PLAIN.replace(",0,", ",NA,"), "the value for 2012-01-02 is missing"),
        (PLAIN.replace("01-02", "02-30"), "line 3, column 'date': there is no date 2012-02-30"),
        (PLAIN.replace("2012-01-02", ""), "line 3, column 'date' is empty"),
        (PLAIN.replace(",8", ',"8'), "line 3 has a cell that does not end"),
        (PLAIN.replace("wind", "rain"), "could be either of the columns 2 ('rain') and 3"),
        (PLAIN.replace("rain", "snow"), "say which column to read, with variable"),
        (PLAIN + "2012-01-02,5,8\n", "different values for 2012-01-02"),
        ("start,end,rain\n2012-01-01,2012-01-02,1\n", "could be in 'start' or 'end'"),
        ("rain\n1\n2\n3\n", "in a table, a time column"),
        ("date,rain\n", "no rows of data"),
        ("", "the file is empty"),
        (b"PK\x03\x04", "it cannot be unpacked"),
        (bytes(range(256)), "in an unknown format"),
        (PLAIN + "\0" * 9, "line 5 holds a NUL byte"),
    ],
)
def test_refusals_name_the_file_and_the_place(table, content, message):
    said = refusal(table(content))
    assert "table.csv" in said
    assert message in said


def test_unknown_names_get_a_suggestion(table):
    path = table(PLAIN)
    with pytest.raises(InputError, match="Did you mean 'wind'"):
        column(path, "wnid")
    assert "Did you mean 'table.csv'" in refusal(path.with_name("tabel.csv"))
    assert "Did you mean 'fill'" in refusal(path, fil="hold")


def test_a_table_in_the_calendar_of_the_clock(table):
    path = table("date,rain\n2001-02-29,1\n2001-02-30,2\n2001-03-01,3\n")
    assert series(path, days("2001-02-29", "2001-03-02", calendar="360_day")) == [1, 2, 3]


def test_a_numeric_clock_takes_the_numeric_column(table):
    path = table("date,day,rain\n2012-01-01,0,4\n2012-01-02,1,5\n2012-01-03,2,6\n")
    assert series(path, numbers(1, 3)) == [5, 6]
    assert "in days, but the clock is in hours" in refusal(path, numbers(unit="h"))


def test_text_and_truths(table):
    path = table("time,crop,open\n0,007,TRUE\n1,NA,no\n")
    assert column(path, "crop", numbers(stop=2), declared(str)).read({}, 0, 2).tolist() == [
        "007",
        "NA",
    ]
    truths = column(path, "open", numbers(stop=2), declared(bool)).read({}, 0, 2)
    assert truths.tolist() == [True, False]


def test_a_table_with_no_time_is_an_array(table):
    profile = opened(table("Depth [m],rain\n0.5,3\n2,4\n"), None, declared(dims="depth"))
    assert not profile.varies_in_time
    assert profile.read({}, 0, 3).tolist() == [[3, 4]]
    assert profile.labels()["depth"].tolist() == [0.5, 2]
    assert series(table("rain\n1,5\n2,5\n"), None, declared(np.ndarray)) == [[1.5, 2.5]]
    grid = table("1 2 3\n4 5 6\n")
    assert series(grid, None, declared(dims=("y", "x"))) == [[[1, 2, 3], [4, 5, 6]]]


def test_a_column_named_after_a_parameter_picks_rows(table, either_size):
    path = table("time,site,rain\n0,007,1\n0,012,2\n1,012,4\n1,007,3\n")
    rain = opened(path, numbers(stop=2), members=["site"])
    assert rain.read({"site": "012"}, 0, 2).tolist() == [2, 4]
    assert series(path, numbers(stop=2), select={"site": "007"}) == [1, 3]
    repeated = table("site,rain\na,1\nb,2\na,3\n")
    assert "lines 2 and 4 have the same site" in refusal(repeated, members=["site"])


def test_a_column_of_data_may_share_its_name_with_a_parameter(table):
    assert opened(table(PLAIN), members=["wind"]).selectors == ()


def test_parameters_that_differ_in_case_are_told_apart(table):
    assert opened(table("k,rain\n1,2\n"), members=["K", "k"]).selectors == ("k",)


def test_many_tables_are_joined(table, tmp_path):
    table("date;rain\n2012-01-03;1234,25\n", "a.csv")
    table("date,rain\n2012-01-01,1.5\n2012-01-02,0\n", "b.csv")
    assert series(tmp_path / "*.csv") == RAIN


def test_a_table_past_the_limit_is_not_read(tmp_path):
    path = tmp_path / "sparse.csv"
    with path.open("wb") as file:
        file.truncate(limits.MAX_TABLE_BYTES + 1)
    assert "the limit is 256 MiB" in refusal(path)
