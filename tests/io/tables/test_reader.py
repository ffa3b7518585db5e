import numpy as np

from prefect_ensemble.io.tables.options import TableFormat, TableHints
from prefect_ensemble.io.tables.reader import read_table, whole_source


def test_a_column_without_any_value_is_still_a_column(tmp_path):
    (path := tmp_path / "rain.csv").write_text(
        "month,rain\n2001-03,\n2001-04,\n2001-05,\n2001-06,\n"
    )
    table = read_table(whole_source(path, TableFormat()), TableHints(["rain"]))
    assert table.names == ["month", "rain"]
    assert np.isnan(table.values(1)).all()


def test_a_lone_column_may_end_each_row_in_a_separator(tmp_path):
    (path := tmp_path / "rain.csv").write_text("rain,\n1.5,\n0.25,\n12,\n")
    table = read_table(whole_source(path, TableFormat()), TableHints(["rain"]))
    assert table.names == ["rain"]
    assert table.values(0).tolist() == [1.5, 0.25, 12]
