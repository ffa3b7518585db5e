"""What other programs make of a store: strict JSON parsers, Zarr's types, and terminals."""

import json
import math

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import InputError, Process, Study, param, simulate, state
from prefect_ensemble.analysis.export.request import export_results
from prefect_ensemble.cli import main
from tests.support import write

CLOCK = {"stop": 1, "step": 1}
LIMITS = {"valid_range": [-math.inf, 0.5], "valid_max": math.inf}


class Unbounded(Process):
    rate: float = param(1.0, attrs=LIMITS)
    level: float = state(attrs=LIMITS | {"missing_value": math.nan})

    def initialize(self, ctx):
        self.level = 0.25


class Precise(Process):
    third: np.ndarray = state(dims="x")

    def initialize(self, ctx):
        self.third = np.ones(2, np.longdouble) / 3


def test_infinite_attributes_leave_valid_json_and_come_back_as_numbers(tmp_path):
    store = tmp_path / "store.zarr"
    for _ in range(2):
        results = simulate(Study(model=Unbounded, clock=CLOCK), store)
        assert results.level.attrs == results.rate.attrs == LIMITS
        assert results.level.values.tolist() == [[0.25, 0.25]]
    export_results(store, tmp_path / "export.zarr")
    for file in tmp_path.rglob("zarr.json"):
        json.loads(file.read_text(), parse_constant=pytest.fail)
    assert xr.open_zarr(store).level.attrs["valid_range"] == ["-Infinity", 0.5]
    assert xr.load_dataset(export_results(store, tmp_path / "a.nc")).level.valid_max == math.inf


@pytest.mark.skipif(np.finfo(np.longdouble).bits == 64, reason="a long double is a double here")
def test_a_long_double_is_rounded_only_when_that_is_asked_for(tmp_path):
    study = Study(model=Precise, clock=CLOCK)
    with pytest.raises(InputError, match=r"write encoding: \{third: \{dtype: float64\}\}"):
        simulate(study, tmp_path / "store.zarr")
    rounded = study.replace(encoding={"third": {"dtype": "float64"}})
    assert (simulate(rounded, tmp_path / "store.zarr").third == 1 / 3).all()


def test_escape_codes_in_a_models_error_are_shown_and_not_obeyed(tmp_path, capsys):
    model = r"""
        from prefect_ensemble import Process, param, state

        class Loud(Process):
            fails: bool = param(False)
            level: float = state()

            def initialize(self, ctx):
                self.level = 0.0
                if self.fails:
                    raise ValueError("\x1b[2J\x1b]0;title\x07 at 5 °C\n\x9b1m\rgone")
        """
    text = "{model: loud.py:Loud, sweep: {fails: [false, true]}, retries: 0}"
    study = write(tmp_path, loud_py=model, study_yaml=text)
    with pytest.warns(RuntimeWarning) as caught:
        simulate(Study.from_file(study), tmp_path / "store.zarr")
    assert main(["status", str(tmp_path / "store.zarr")]) == 0
    for shown in (str(caught[0].message), capsys.readouterr().out):
        assert r"ValueError: \x1b[2J\x1b]0;title\x07 at 5 °C" in shown
        assert shown.replace("\n", "").isprintable()
