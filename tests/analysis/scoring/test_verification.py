"""A filter that is exact has flat ranks and the error that it expects; one too sure has not."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from prefect_ensemble import Study
from prefect_ensemble.analysis.plots.assimilation import draw_assimilation
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring import verification
from prefect_ensemble.analysis.scoring.comparison import compare
from prefect_ensemble.store.catalog import read_catalog
from tests.engine.assimilation.models import FLOWS, Levels, Lorenz96, series, tank
from tests.support import in_memory, results, run


def verified(study):
    run(study, place := in_memory())
    catalog, (spec,) = read_catalog(place), study.validation
    (comparison,) = compare(place, catalog, spec, study.folder)
    members = np.arange(catalog.members)
    return verification.verify(comparison, spec.error, members, AnalysisRunner()), place


def random_walk(noise):
    """The truth has steps of deviation 1, and is observed with an error of 2."""
    rng = np.random.default_rng(0)
    seen = series(rng.normal(size=500).cumsum() + rng.normal(0, 2, 500))
    study = Study(
        model=Levels,
        clock={"stop": 499, "step": 1},
        parameters={"noise": noise},
        replicates=37,
        validation={"name": "g", "data": seen, "compare": "level", "error": {"normal": 2}},
        assimilate={"observations": "g", "update": "level"},
    )
    return verified(study)[0]


def test_an_exact_filter_is_reliable():
    found = random_walk(1)
    # The steady forecast variance solves p = 1 + 4 p / (p + 4).
    steady = (1 + 17**0.5) / 2
    means = [each.mean() for each in found.variances()]
    assert means == pytest.approx([steady + 4, steady + 4, steady], rel=0.15)
    assert stats.kstest(found.ranks(), "uniform").pvalue > 0.01


def test_a_filter_that_is_too_sure_shows_it():
    found = random_walk(0.1)
    error, expected, _ = (each.mean() for each in found.variances())
    assert error > 2 * expected
    assert (np.abs(found.ranks() - 0.5) > 0.4).mean() > 0.35


def test_a_field_is_sampled_with_each_value_at_its_own_place(monkeypatch):
    monkeypatch.setattr(verification, "MOST_VALUES", 50)
    monkeypatch.setattr(verification, "MOST_MEMBERS", 5)
    labels = {"time": [0.05, 0.1, 0.15, 0.2], "x": np.arange(0, 40, 2)}
    seen = xr.DataArray(np.arange(80).reshape(4, 20) / 80, labels, ["time", "x"])
    study = Study(
        model=Lorenz96,
        clock={"stop": 0.2, "step": 0.05},
        replicates=8,
        validation={"name": "g", "data": seen, "compare": "u", "error": {"normal": 1}},
        assimilate={"observations": "g", "update": "u"},
    )
    found, place = verified(study)
    assert found.forecast.shape == found.analysis.shape == (5, 50)
    stored, which = results(place), np.round(found.observed * 80).astype(int)
    for values, array in ((found.forecast, stored.g__u__forecast), (found.analysis, stored.u)):
        expected = array.values[:, 1:, ::2].reshape(8, 80)[:, which]
        assert all((row == expected).all(axis=1).any() for row in values)


@pytest.mark.parametrize("observed", [FLOWS[1:], FLOWS[1:2]])
def test_the_picture_has_every_part_though_a_member_failed(observed):
    study = tank(observed=observed, parameters={"breaks_at": 0})
    well = {"name": "well", "data": series([3, 4]), "compare": "storage"}
    study = study.replace(validation=[well, *study.validation])
    run(study, place := in_memory())
    panels = draw_assimilation(place, study, AnalysisRunner()).axes
    count = int(observed.count())
    assert [each.get_title("left") for each in panels] == [
        f"gauge: flow, 6 members, {count} observations",
        "Error against spread",
        "Rank histogram",
        "well: storage, 6 members, 2 observations, not taken in",
        "Estimate of leak",
    ]
    stored = results(place).sel(time=observed.dropna("time").time)
    forecast, analysis, seen = (line.get_ydata() for line in panels[0].lines)
    np.testing.assert_allclose(forecast, stored.gauge__flow__forecast.median("member"))
    np.testing.assert_allclose(analysis, stored.flow.median("member"))
    np.testing.assert_array_equal(seen, observed.dropna("time"))
    assert sum(bar.get_height() for bar in panels[2].patches) == count
