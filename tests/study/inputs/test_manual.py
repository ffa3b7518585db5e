"""The examples of docs/guides/inputs.md, run as they are printed."""

import re

import numpy as np
import pytest

from prefect_ensemble import Study, simulate
from prefect_ensemble.study.inputs.spec import InputSpec
from tests.conftest import ROOT

MANUAL = (ROOT / "docs/guides/inputs.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"```(\w+)\n(.*?)```", MANUAL, re.DOTALL))


def first_discharge(rain, cmax):
    """In l/s, a day after rain on an empty catchment with the default parameters."""
    runoff = rain - cmax / 1.5 * (1 - (1 - rain / cmax) ** 1.5)
    return runoff * (0.5 * 0.05 + 0.5 * 0.5**3) * 1.783e6 / 86400


def test_forcing_from_a_table(table):
    table(EXAMPLES["csv"], "weather.csv")
    results = simulate(Study.from_file(table(EXAMPLES["yaml"], "study.yaml")))
    expected = first_discharge(12.5, results.cmax.values)
    np.testing.assert_allclose(results.discharge.sel(time="2012-03-02"), expected)


def test_a_shift_labels_discharge_with_its_own_day(table):
    table(EXAMPLES["csv"], "weather.csv")
    study = EXAMPLES["yaml"].replace("csv,", "csv, shift: -1d,")
    study = study.replace("2012-03-01", "2012-02-29").replace("2012-03-04", "2012-03-03")
    results = simulate(Study.from_file(table(study, "study.yaml")))
    expected = first_discharge(12.5, results.cmax.values)
    np.testing.assert_allclose(results.discharge.sel(time="2012-03-01"), expected)


def test_rain_for_each_replicate():
    names = {}
    exec(EXAMPLES["python"], names)
    expected = first_discharge(np.array([4, 20]), 250)
    np.testing.assert_allclose(names["results"].discharge.sel(time=2), expected)


@pytest.mark.parametrize("key", InputSpec.model_fields)
def test_every_key_is_described(key):
    assert f"`{key}`" in MANUAL
