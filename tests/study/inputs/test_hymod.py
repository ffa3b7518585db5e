import numpy as np
import pytest
import xarray as xr
from scipy import integrate, stats

from prefect_ensemble import Study, simulate
from prefect_ensemble.io.tables.options import TableFormat, TableHints
from prefect_ensemble.io.tables.reader import read_table, whole_source

# One millimetre a day on this many square kilometres is one litre a second.
UNIT_AREA = 0.0864


def discharge(rain, step=1, evaporation=0, **parameters):
    """In mm a day, for each step."""
    forcing = xr.DataArray(rain, {"time": step * np.arange(len(rain))}, ["time"])
    study = Study(
        model="hymod",
        clock={"start": 0, "stop": step * len(rain), "step": step},
        parameters={"rain": forcing, "evaporation": evaporation, "area": UNIT_AREA, **parameters},
    )
    return simulate(study).discharge.values[0, 1:]


def test_the_published_fit_to_a_real_catchment(hymod_file):
    study = Study(
        model="hymod",
        clock={"start": "2012-01-01", "stop": "2017-01-01", "step": "1d"},
        parameters={
            "rain": {"file": str(hymod_file), "variable": "rainfall"},
            "evaporation": {"file": str(hymod_file), "variable": "TURC"},
        },
        cases=[{"cmax": 412.33, "bexp": 0.1725, "alpha": 0.8127, "Ks": 0.0404, "Kq": 0.5592}],
    )
    simulated = simulate(study).discharge.sel(time=slice("2013-01-02", None)).values[0]
    table = read_table(whole_source(hymod_file, TableFormat()), TableHints())
    observed = table.numbers(table.column("discharge"))[366:]
    assert np.sqrt(np.mean((simulated - observed) ** 2)) == pytest.approx(10.596902, abs=1e-6)


def test_a_pulse_leaves_as_geometric_and_negative_binomial_tails():
    # With bexp 0 the soil is one bucket, so 10 of the 30 mm run off.
    flow = discharge([30.0] + [0] * 19, cmax=20, bexp=0, alpha=0.7, Ks=0.1, Kq=0.4)
    day = np.arange(20)
    expected = 3 * stats.nbinom.pmf(day, 1, 0.1) + 7 * stats.nbinom.pmf(day, 3, 0.4)
    np.testing.assert_allclose(flow, expected, rtol=1e-12)


@pytest.mark.parametrize("step", [1, 0.25])
def test_rain_runs_off_the_share_of_the_catchment_that_is_full(step):
    flow = discharge([20.0] * int(3 / step), step, cmax=100, bexp=1.7, Ks=1, Kq=1)
    expected, _ = integrate.quad(lambda level: 1 - (1 - level / 100) ** 1.7, 0, 60)
    assert flow.sum() * step == pytest.approx(expected, rel=1e-9)


def test_a_full_soil_evaporates_at_the_potential_rate():
    flow = discharge([10.0] * 200, evaporation=3, cmax=20, bexp=0, Ks=0.5)
    assert flow[-1] == pytest.approx(7)


def first_discharge(rain, cmax):
    """In l/s, a day after rain on an empty catchment with the default parameters."""
    runoff = rain - cmax / 1.5 * (1 - (1 - rain / cmax) ** 1.5)
    return runoff * (0.5 * 0.05 + 0.5 * 0.5**3) * 1.783e6 / 86400


@pytest.mark.parametrize(
    "shift, start, label", [(None, "2012-03-01", "2012-03-02"), ("-1d", "2012-02-29", "2012-03-01")]
)
def test_a_days_discharge_is_labelled_with_the_next_unless_shifted(table, shift, start, label):
    weather = table("Date;Rainfall [mm]\n01.03.2012;12,5\n02.03.2012;0\n")
    study = Study(
        model="hymod",
        clock={"start": start, "stop": label, "step": "1d"},
        parameters={"rain": {"file": weather, "shift": shift}, "evaporation": 0.4},
        sweep={"cmax": [50, 200]},
    )
    expected = first_discharge(12.5, np.array([50, 200]))
    np.testing.assert_allclose(simulate(study).discharge.sel(time=label), expected)


def test_interpolated_rain_for_each_replicate():
    rain = xr.DataArray([[0, 8], [0, 40]], {"time": [0, 2]}, dims=["replicate", "time"])
    study = Study(
        model="hymod",
        clock={"start": 0, "stop": 3, "step": 1},
        parameters={"rain": {"data": rain, "fill": "interpolate"}, "evaporation": 1},
        replicates=2,
    )
    expected = first_discharge(np.array([4, 20]), 250)
    np.testing.assert_allclose(simulate(study).discharge.sel(time=2), expected)
