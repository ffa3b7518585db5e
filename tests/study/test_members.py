"""Members get their values as they were given, and keep their names."""

import pandas as pd
import pytest

from prefect_ensemble import FunctionModel, InputError, Study, simulate


def shown(depth="auto", other=None, rate: float = 1.0):
    return f"{depth!r} {other!r}"


MODEL = FunctionModel(shown, outputs=["seen"])


@pytest.mark.slow
@pytest.mark.parametrize("values", [["auto", 2, 0.5], [None, 2], ["2", 2, "null", None], [True, 1]])
def test_a_sweep_of_several_kinds(tmp_path, values):
    study = Study(model=MODEL, sweep={"depth": values})
    results = simulate(study, tmp_path / "a.zarr")
    assert results.seen.values.tolist() == [f"{value!r} None" for value in values]
    assert repr(results.depth.values.tolist()) == repr(values)
    wider = simulate(study.replace(sweep={"depth": [7, values[0]]}), tmp_path / "a.zarr")
    assert repr(wider.depth.values.tolist()) == repr([*values, 7])
    assert wider.seen.values[-1] == "7 None"


def test_several_kinds_on_a_grid():
    grid = simulate(Study(model=MODEL, sweep={"depth": ["auto", 2], "other": [None, 3]}), grid=True)
    assert grid.seen.sel(depth=2, other=3) == "2 3"
    assert grid.seen.sel(depth="auto").values.tolist() == ["'auto' 3", "'auto' None"]


def test_several_kinds_in_a_file(tmp_path):
    (tmp_path / "cases.csv").write_text("depth,other\nauto,None\n2,0.5\n3,off\n")
    results = simulate(Study(model=MODEL, cases=tmp_path / "cases.csv"))
    assert results.seen.values.tolist() == ["'auto' None", "2 0.5", "3 'off'"]


def test_a_number_is_not_none():
    with pytest.raises(InputError, match="'rate' cannot be None"):
        simulate(Study(model=MODEL, sweep={"rate": [None, 2]}))


@pytest.mark.parametrize(
    ("text", "options", "name"),
    [
        ("real_name,rate\n0,1\nbase,2\n", {}, "real_name"),
        (",rate\n0,1\nbase,2\n", {}, "name"),
        ("rate,status\n1,0\n2,base\n", {}, "status_label"),
        ("Story line,note,rate\n0,x,1\nbase,y,2\n", {"ignore": "note"}, "Story_line"),
        ("0 1\nbase 2\n", {"columns": ["tag", "rate"], "label": 1}, "tag"),
    ],
)
def test_a_column_of_names_labels_the_members(tmp_path, text, options, name):
    (tmp_path / "cases.csv").write_text(text)
    cases = {"file": tmp_path / "cases.csv", **options}
    results = simulate(Study(model=MODEL, cases=cases, replicates=2))
    assert results.coords[name].values.tolist() == ["0", "0", "base", "base"]
    assert results.rate.values.tolist() == [1, 1, 2, 2]


def test_names_outlast_later_studies_and_decide_nothing(tmp_path):
    def run(cases):
        return simulate(Study(model=MODEL, cases=cases), tmp_path / "a.zarr")

    run([{"name": "low", "rate": 1}, {"name": "high", "rate": 2}])
    results = run(pd.DataFrame({"name": ["top", "middle"], "rate": [3, 2]}))
    assert results.name.values.tolist() == ["low", "middle", "top"]
    assert run([{"rate": 4}]).name.values.tolist() == ["low", "middle", "top", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dept,rate\nauto,1\ndeep,2\n", "no parameter 'dept'. Did you mean 'depth'"),
        ("speed,rate\n3,1\n4,2\n", "no parameter 'speed'"),
        ("name,note,rate\na,x,1\nb,y,2\n", "no parameter 'note'.*ignore"),
        ("rate\n1\n-9999\n", "'rate' holds -9999"),
    ],
)
def test_what_is_no_name_is_refused(tmp_path, text, message):
    (tmp_path / "cases.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        simulate(Study(model=MODEL, cases=tmp_path / "cases.csv"))
