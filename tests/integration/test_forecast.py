"""The forecast example through its flows: a filter, its report, and the outlook that follows."""

import datetime

import numpy as np
import pytest

from prefect_ensemble import Study, cli, open_results, simulate
from prefect_ensemble.analysis.overview import Overview
from prefect_ensemble.flows import advance_ensemble, run_ensemble
from prefect_ensemble.integration.reports.thresholds import thresholds_report
from prefect_ensemble.store.place import locate
from tests.engine.assimilation.models import FLOWS, tank
from tests.integration.harness import forecast_example
from tests.integration.test_run_button import Pressed

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("deploy")]


def test_a_run_and_an_advance_give_the_numbers_of_simulate(api, tmp_path):
    keys = {"observed": FLOWS[1:], "parameters": {"breaks_at": 0}, "cluster": {"workers": 1}}
    study = tank(3, store=tmp_path / "tank.zarr", **keys)
    assert run_ensemble(study).replaced == 1
    report = Pressed(api, advance_ensemble, study=study, to=9).report
    found, expected = open_results(study.store), simulate(tank(9, **keys))
    for name in ("storage", "gauge__flow__forecast", "leak_estimate"):
        np.testing.assert_array_equal(found[name], expected[name])
    assert "a member that failed has been replaced once" in report
    assert "![Forecasts, analyses and their reliability](data:image/png" in report
    assert "Best of" not in report


def test_a_late_reading_is_taken_in_and_the_outlook_goes_on_from_there(tmp_path):
    folder = forecast_example(tmp_path)
    gauge, study = folder / "results/generated/gauge.csv", Study.from_file(folder / "nightly.yaml")
    whole = gauge.read_text()
    gauge.write_text("".join(x for x in whole.splitlines(True) if not x.startswith("2025-01-29")))
    assert cli.main(["simulate", str(study.file), "--workers", "1"]) == 0
    assert (folder / "results/nightly-scores.png").read_bytes().startswith(b"\x89PNG")
    before = open_results(store := folder / "results/nightly.zarr").flow.load()

    gauge.write_text(whole)
    study = study.replace(clock={"start": "2025-01-01", "stop": "2025-02-02", "step": "1d"})
    nightly = simulate(study, store)
    assert (nightly.flow != before).any("member").idxmax() == np.datetime64("2025-01-29")
    np.testing.assert_array_equal(nightly.flow, simulate(study).flow)

    outlook = Study.from_file(folder / "outlook.yaml").replace(
        run_date=datetime.datetime(2025, 2, 2)
    )
    outlook = simulate(outlook, store := folder / "outlook.zarr")
    assert outlook.time[-1] == np.datetime64("2025-02-12")
    first = outlook.flow.isel(
        time=0, member=((outlook.demand == 1) & (outlook.replicate == 0)).values
    )
    np.testing.assert_array_equal(first, nightly.flow[:, -1])

    place = locate(store)
    report = thresholds_report(Overview(place, outlook.member.values, ["demand"])).replace("\\", "")
    peaks = outlook.flow.max("time").values[outlook.demand.values == 1.4]
    full, flooded = (peaks > 20).sum(), (peaks > 40).sum()
    assert flooded < full
    assert f"| demand = 1.4 | {full / 256:.1%} ({full} of 256) | {flooded / 256:.1%} (" in report
