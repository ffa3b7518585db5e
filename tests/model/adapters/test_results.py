"""Results are stored as the model gave them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from prefect_ensemble import ExternalProgram, FunctionModel, Process, Study, index, simulate, state
from prefect_ensemble.analysis.export.request import export_results
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.adapters.program.result_files import ResultFormat, read_file
from prefect_ensemble.model.adapters.results import split


def test_a_fraction_may_follow_integers_and_counts_stay_integers():
    def spill(level):
        over = max(0, level - 38.75)
        return over, np.array([over, 0]), int(level)

    model = FunctionModel(spill, outputs=["over", "pair", "count"])
    results = simulate(Study(model=model, sweep={"level": list(range(40))}))
    assert results.over.values.tolist() == results.pair.values[:, 0].tolist() == [0] * 39 + [0.25]
    assert (results["count"].dtype, results["count"].values.tolist()) == (int, list(range(40)))


@pytest.mark.parametrize("name", ["out.csv", "out.nc", "out.zarr"])
def test_exports_hold_counts_as_integers(tmp_path, name):
    model = FunctionModel(lambda n: (n, max(0, n - 1.75)), outputs=["whole", "over"])
    simulate(Study(model=model, sweep={"n": [1, 2]}), tmp_path / "s.zarr")
    out = export_results(tmp_path / "s.zarr", tmp_path / name)
    found = pd.read_csv(out) if out.suffix == ".csv" else xr.load_dataset(out)
    assert (found.whole.dtype.kind, found.whole.values.tolist()) == ("i", [1, 2])
    assert (found.over.values.tolist(), found.over.attrs) == ([0, 0.25], {})


def test_large_integers_keep_every_digit():
    model = FunctionModel(lambda n: 2**60 + n, outputs=["big"])
    assert simulate(Study(model=model, sweep={"n": [1]})).big.item() == 2**60 + 1


@pytest.mark.parametrize(
    ("encoding", "masked"), [({}, np.nan), ({"dtype": "int16", "fill_value": -1}, -1)]
)
def test_the_mask_of_integers_is_kept(encoding, masked):
    class Census(Process):
        counts: np.ndarray = state(dims="site", encoding=encoding)

        def initialize(self, ctx):
            self.counts = np.ma.array([4, 5])

        def step(self, ctx):
            self.counts = np.ma.array([4, 5], mask=[False, ctx.step == 5])

    results = simulate(Study(model=Census, clock={"stop": 6, "step": 1}))
    last = results.counts.fillna(masked).values[0, -2:]
    np.testing.assert_array_equal(last, [[4, 5], [4, masked]])


def test_an_index_that_grows_is_saved_as_it_ends():
    class Tree(Process):
        shoot: np.ndarray = index()
        length: np.ndarray = state(dims="shoot")

        def initialize(self, ctx):
            self.shoot, self.length = np.array([10]), np.ones(1)

        def step(self, ctx):
            self.shoot = np.append(self.shoot, self.shoot[-1] + 10)
            self.length = np.append(self.length + 1, 1)

    study = Study(model=Tree, clock={"stop": 2, "step": 1})
    assert simulate(study, "a.zarr").shoot.values.tolist() == [[10, 20, 30]]
    longer = simulate(study.replace(clock={"stop": 3, "step": 1}), "a.zarr")
    assert longer.shoot.values.tolist() == [[10, 20, 30, 40]]
    assert longer.length.values[0, -1].tolist() == [4, 3, 2, 1]


def described(returned):
    found = split(returned, ())
    return {
        name: (each.variable.dims, np.asarray(each.value).tolist()) for name, each in found.items()
    }


def test_several_frames():
    snow, cash = (
        pd.DataFrame({"time": [0.5, 2], "n": [1, 2]}),
        pd.DataFrame({"n": [7], "cost": [8]}),
    )
    assert described({"snow": snow, "cash": cash, "total": 3}) == {
        "total": ((), 3),
        "time": ((("time",),), [0.5, 2]),
        "snow_n": ((("time",),), [1, 2]),
        "cash_row": ((("cash_row",),), [0]),
        "cash_n": ((("cash_row",),), [7]),
        "cost": ((("cash_row",),), [8]),
    }
    assert described((snow, cash)).keys() >= {"result_0_n", "result_1_n", "cost"}


def test_another_column_of_dates_stays_an_output():
    frame = pd.DataFrame({"day": pd.date_range("1970-01-02", periods=1), "q": [4]})
    assert described(frame).keys() == {"index", "day", "q"}


def test_a_column_of_dates_is_matched_to_observations():
    def flow(rate=2.0):
        return pd.DataFrame({"time": ["2012-01-01", "2012-01-02"], "q": [rate, 2 * rate]})

    Path("seen.csv").write_text("date,q\n2012-01-02,5\n")
    observed = {"name": "a", "file": "seen.csv", "compare": "q", "metrics": "bias"}
    results = simulate(Study(model=flow, validation=observed))
    assert (results.q.sel(time="2012-01-02").item(), results.a__q__bias.item()) == (4, -1)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("t c\n0 0.25-150\n1 -0.5+101\n", {}, [0.25e-150, -0.5e101]),
        ("t,c\ns,mg/l\n0,1\n1,2\n", {}, [1, 2]),
        ("t,c\n-,-\n0,1\n1,2\n", {}, [1, 2]),
        ("t;c\n0;1.250\n1;2.500\n", {}, [1.25, 2.5]),
        ("Run 7 of the model\n\n0 1\n1 2\n", {"skip": 1, "columns": ["t", "c"]}, [1, 2]),
        ("# fill value: -1\nt,c\n0,1\n1,-1\n", {}, [1, np.nan]),
        ("t,c\n0,1\n1,-9999\n", {"missing": -9999}, [1, np.nan]),
        ('{"t": [0, 1], "c": [1, null], "peak": 3}', {}, [1, np.nan]),
        ('[{"t": 0, "c": 1}, {"t": 1, "c": 2.5}]', {}, [1, 2.5]),
    ],
)
def test_what_programs_write(text, options, expected):
    Path("out").write_text(text)
    found = read_file(Path("out"), ResultFormat(index="t", **options))
    assert (found["t"].value.tolist(), found["c"].variable.dims) == ([0, 1], (("t",),))
    np.testing.assert_array_equal(found["c"].value, expected)


def test_nested_json():
    Path("out").write_text('{"peak": {"flow": 1.5, "ok": true}, "map": [[1, 2]], "by": "x"}')
    found = {
        name: each.value.tolist() for name, each in read_file(Path("out"), ResultFormat()).items()
    }
    assert found == {"peak_flow": 1.5, "peak_ok": True, "map": [[1, 2]], "by": "x"}


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"peak": 1', "it is JSON, but broken"), ("c\n1\n-9999\n", "'c' holds -9999")],
)
def test_results_that_are_refused(text, message):
    Path("out").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_file(Path("out"), ResultFormat())


def test_an_old_result_among_the_files_is_not_taken():
    Path("out.csv").write_text("q\n55\n")
    model = ExternalProgram(
        ["sh", "-c", "[ {{ a }} = 1 ] || printf 'q\\n55\\n' > out.csv"],
        files=["out.csv"],
        results=["out.csv"],
        outputs=["q"],
        folder=Path.cwd(),
    )
    assert simulate(Study(model=model, parameters={"a": 2})).q == 55
    with pytest.raises(EnsembleError, match=r"did not write out\.csv \(only the copy"):
        simulate(Study(model=model, parameters={"a": 1}, retries=0))
