"""What stands above, beside and below a table."""

import pandas as pd
import pytest

from tests.study.inputs.opening import refusal, series

ROWS = "2012-01-01,1.5,7\n2012-01-02,0,8\n2012-01-03,4,9\n"
PLAIN = "date,rain,wind\n" + ROWS
SPACED = PLAIN.replace(",", "  ")
EARLIER = "".join(f"{day:%F},0,1\n" for day in pd.date_range("2009-01-01", periods=900))
LEGEND = "\nrain: the total of a day (mm)\nwind: its mean, at 10 m\n\nA service, 2001 to 2020\n"
SURROUNDED = {
    "a legend": PLAIN + LEGEND,
    "a legend below a long table": PLAIN.replace("wind\n", "wind\n" + EARLIER) + LEGEND,
    "a legend below spaces": SPACED + LEGEND,
    "a disclaimer": PLAIN.replace("2012", "A7,2012").replace("date", "id,date")
    + '\nDISCLAIMER\n"No promise is made,\nof any kind."\n',
    "a source": PLAIN + "Source: the weather office\n",
    "a source below spaces": SPACED + "Source: weather office\n",
    "notes from a spreadsheet": PLAIN + ",,\nNotes,,\nThe gauge moved, 2011,\n",
    "a total above notes": PLAIN + "Total,5.5,24\n" + LEGEND,
    "stars": "*-----*\n* Site: Creek, 7 m\n** FORMAT=2\n" + SPACED.replace("8\n", "8\n* wet\n"),
    "a marker": "@ SITE  LAT\n  FARM  10.0\n@ " + SPACED,
    "a marker that touches": "@" + SPACED,
    "remarks": SPACED.replace("8\n", "8  Provisional\n").replace("9\n", "9  New gauge 2\n"),
    "a remark after a comma": PLAIN.replace("8\n", "8,estimated\n"),
    "a remark and a title": "Rain report,,\n,,\n" + PLAIN.replace("9\n", "9,estimated\n"),
    "a mark that is explained above": "A * follows an estimate.\n" + PLAIN.replace("1.5", "1.5*"),
    "a mark that is explained below": PLAIN.replace("1.5", "1.5*") + "* estimated\n",
    "the time of a gust": "date,rain,Time of maximum wind gust\n"
    "2012-01-01,1.5,09:41\n2012-01-02,0,17:05\n2012-01-03,4,02:37\n",
    "sunrise before the time": "date,sunrise,time,rain\n"
    "2012-01-01,08:01,00:00,1.5\n2012-01-02,08:00,00:00,0\n2012-01-03,07:59,00:00,4\n",
}


@pytest.mark.parametrize("content", SURROUNDED.values(), ids=SURROUNDED)
def test_the_table_is_found(tmp_path, content):
    (path := tmp_path / "rain.txt").write_text(content)
    assert series(path) == [1.5, 0, 4]


def test_notes_below_a_sheet(tmp_path):
    rows = [line.split(",") for line in (PLAIN + ",,\nMeasured by hand,,").splitlines()]
    pd.DataFrame(rows).to_excel(path := tmp_path / "rain.xlsx", header=False, index=False)
    assert series(path) == [1.5, 0, 4]


def test_a_last_cell_that_goes_on_in_the_next_line_is_no_note(tmp_path):
    (path := tmp_path / "rain.csv").write_text(PLAIN.replace(",9", ',"calm\nall day long"'))
    assert series(path) == [1.5, 0, 4]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN + "\n2O12-01-04,1,2\n", "'2O12-01-04' is not a date"),
        (PLAIN + "\n,1,2\n", "is empty"),
        (PLAIN + "\nThe new gauge\n2012-01-04,1,\n", "'The new gauge' is not a date"),
        (PLAIN.replace("1.5", "1.5*"), "'1.5*' is not a number"),
        (SPACED.replace("2012-01-02", "*****"), "'*****' is not a date"),
        ("date,rain,note\n2012-01-01,1,dry\n2012-01-02,1,5,wet\n", "line 3 has 4 cells"),
        ("day rain sky\n1 0 5 dry\n2 1 6 wet\n", "line 2 has 4 cells"),
    ],
)
def test_a_faulty_row_does_not_pass_for_a_note(tmp_path, content, message):
    (path := tmp_path / "rain.txt").write_text(content)
    assert message in refusal(path)
