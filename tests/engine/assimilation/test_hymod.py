import pytest

from prefect_ensemble import Study, simulate

RANGES = {"cmax": [1, 500], "bexp": [0.1, 2], "alpha": [0.1, 0.99], "Ks": [0.001, 0.1]}
RANGES["Kq"] = [0.1, 0.99]


@pytest.mark.slow
def test_the_default_filter_forecasts_a_real_gauge_with_and_without_noise(hymod_file):
    gauge = {"name": "gauge", "file": hymod_file, "compare": "discharge", "shift": "1d"}
    free = Study(
        model="hymod",
        clock={"start": "2012-01-01", "stop": "2014-07-01", "step": "1d"},
        parameters={
            "rain": {"file": hymod_file, "variable": "rainfall"},
            "evaporation": {"file": hymod_file, "variable": "TURC"},
        },
        sample={"n": 64, "ranges": RANGES},
        validation=gauge | {"error": {"normal": 2.0}, "metrics": "crps"},
    )
    filtered = free.replace(
        assimilate={"observations": "gauge", "update": ["soil", "slow", *RANGES]}
    )
    noisy = filtered.replace(perturb={"rain": {"lognormal": 0.5}})
    scores = [simulate(each).gauge__discharge__crps.item() for each in (free, filtered, noisy)]
    assert scores[1] <= 1.6 * scores[0]
    assert scores[2] <= 0.75 * scores[0]
