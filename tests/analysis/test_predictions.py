import numpy as np
import pytest
import xarray as xr
from scipy import stats

from prefect_ensemble import InputError, export_results, open_results, simulate
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.search.posterior.inference import Inference
from tests.analysis.support import gauge, line

METRICS = ["crps", "coverage"]


def test_scores_and_quantiles_can_include_the_error(tmp_path):
    observed = gauge((0, 2.5, 7.2, 9.4, 8), error={"normal": 2}, metrics=METRICS)
    study = line(observed, slopes=[2], replicates=200, store=tmp_path / "s")
    bare = simulate(study, tmp_path / "s").gauge__height__coverage
    assert (bare.item(), bare.includes_error) == (0.4, "no")
    results = simulate(study.replace(validation=observed | {"include_error": True}), tmp_path / "s")
    coverage, z = results.gauge__height__coverage, np.array([0, 0.5, 3.2, 3.4, 0]) / 2
    assert (coverage.item(), coverage.includes_error) == (0.8, "yes")
    crps = 2 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert results.gauge__height__crps.item() == pytest.approx(crps.mean(), rel=0.002)

    out = export_results(tmp_path / "s", tmp_path / "q.zarr", quantiles=0.9, with_error=True)
    band = xr.open_zarr(out).height_quantile
    np.testing.assert_allclose(band[0], stats.norm(2 * np.arange(5), 2).ppf(0.9), atol=0.03)
    assert band.includes_error == "yes"
    with pytest.raises(InputError, match="knows no error for 'whole'"):
        export_results(
            tmp_path / "s", tmp_path / "w.csv", variables="whole", exceeds=1, with_error=True
        )


def test_a_column_gives_each_observation_its_own_band():
    data = xr.Dataset({"height": ("time", [3.0, 5.0]), "sd": ("time", [0.5, 1])}, {"time": [1, 2]})
    observed = {"name": "g", "data": data, "compare": "height", "metrics": METRICS}
    study = line(
        observed | {"error": {"normal": "sd"}, "include_error": True}, slopes=[2], replicates=50
    )
    assert simulate(study).g__height__coverage.item() == 0.5


@pytest.mark.slow
def test_a_forecast_keeps_its_posterior_s_errors(tmp_path):
    observed = gauge((0.7, 2.1, 4.9, 6.2, 8.8), error={"normal": "sigma"}, metrics=METRICS)
    priors = {"ranges": {"slope": [0, 4], "sigma": [0.1, 3]}, "members": 20}
    study = line(observed, sweep={}, posterior=priors, store=tmp_path / "s")
    fitted = open_results(Inference(study).run(AnalysisRunner()).store)
    assert fitted.gauge__height__coverage.includes_error == "yes"
    later = {
        "clock": {"start": 4, "stop": 6, "step": 1},
        "start_from": tmp_path / "s-posterior.zarr",
    }
    later = study.replace(validation=[], posterior=None, **later)
    forecast = simulate(later, tmp_path / "f")
    np.testing.assert_array_equal(forecast.sigma, fitted.sigma)
    bare, wide = (
        xr.open_zarr(
            export_results(
                tmp_path / "f", tmp_path / f"{each}.zarr", quantiles=[0.1, 0.9], with_error=each
            )
        )
        for each in (False, True)
    )
    assert (wide.height_quantile.diff("quantile") > bare.height_quantile.diff("quantile")).all()
    scored = simulate(later.replace(validation=gauge([11], [5], metrics=METRICS)), tmp_path / "f")
    assert scored.gauge__height__crps.includes_error == "yes"
    again = study.replace(posterior=None, cases={"store": tmp_path / "s-posterior.zarr"})
    again = simulate(again.replace(validation=gauge([9], [4], metrics=METRICS)), tmp_path / "g")
    np.testing.assert_array_equal(again.sigma, fitted.sigma)
    assert again.gauge__height__crps.includes_error == "yes"
