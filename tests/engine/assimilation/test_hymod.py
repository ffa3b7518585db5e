import numpy as np
import pandas as pd
import xarray as xr

from prefect_ensemble import Study, simulate


def test_a_real_gauge_improves_the_forecasts_of_the_next_day(shared_data):
    """The parameters are the published fit, and each member has its own errors of the rain."""
    file = shared_data / "hymod_input.csv"
    table = pd.read_csv(file, sep=";")
    errors = np.random.default_rng(0).lognormal(-(0.5**2) / 2, 0.5, (40, len(table)))
    labels = {"replicate": range(40), "time": pd.to_datetime(table.Date, dayfirst=True).to_numpy()}
    rain = xr.DataArray(errors * table["rainfall[mm]"].to_numpy(), labels, list(labels))
    fit = {"cmax": 412.33, "bexp": 0.1725, "alpha": 0.8127, "Ks": 0.0404, "Kq": 0.5592}
    gauge = {"name": "gauge", "file": file, "compare": "discharge", "shift": "1d"}
    free = Study(
        model="hymod",
        clock={"start": "2012-01-01", "stop": "2017-01-01", "step": "1d"},
        parameters=fit | {"rain": rain, "evaporation": {"file": file, "variable": "TURC"}},
        replicates=40,
        validation=gauge | {"error": {"normal": 2.0}, "metrics": ["rmse", "crps"]},
    )
    filtered = free.replace(assimilate={"observations": "gauge", "update": ["soil", "slow"]})
    assert simulate(filtered).gauge__discharge__crps < simulate(free).gauge__discharge__crps
