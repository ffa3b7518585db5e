import numpy as np
import pytest
import xarray as xr
from scipy import stats

from prefect_ensemble import InputError, Process, Study, index, param, state
from prefect_ensemble.analysis.predictions import recorded_error
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.likelihood import log_likelihood, open_terms
from prefect_ensemble.analysis.scoring.residuals import Residuals
from prefect_ensemble.analysis.search.posterior.inference import Inference
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import in_memory, locate
from tests.analysis.support import Plane, gauge, line
from tests.support import run, write

TIMES = np.array([1, 2, 3, 6, 7, 11, 12])
HEIGHTS = np.array([2.5, 4.4, 5.1, 12.9, 13.2, 23.0, 23.5])


class Ramp(Process):
    vectorized = True
    level: float = param(0.0)
    slope: float = param(0.0)
    t: np.ndarray = index()
    y: np.ndarray = state(dims="t")

    def initialize(self, ctx):
        self.t = np.linspace(0, 1, 200)
        self.y = self.level[:, None] + self.slope[:, None] * self.t


def terms_of(study):
    run(study, place := in_memory())
    return open_terms(study, place, read_catalog(place))


def judged(study, **estimated):
    """The first member's log likelihood, which the store and plain arrays must agree on."""
    [term], first = terms_of(study), np.array([0])
    estimated = {name: np.array([value]) for name, value in estimated.items()}
    found = log_likelihood([term], first, estimated, AnalysisRunner())
    assert term.log_likelihoods(term.comparison.at_observations(first), estimated) == pytest.approx(
        found
    )
    return found.item()


def with_gaps(error, **keys):
    observed = gauge(HEIGHTS, TIMES, error=error)
    return line(observed, slopes=[2], clock={"stop": 12, "step": 0.5}, **keys)


def correlations(phi, times):
    return phi ** np.abs(np.subtract.outer(times, times))


@pytest.mark.parametrize("phi", [0.8, -0.5, 0.0])
def test_ar1_counts_the_gaps_in_intervals_of_the_observations(phi):
    deviations = 0.3 + 0.1 * 2 * TIMES
    joint = stats.multivariate_normal(
        2 * TIMES, correlations(phi, TIMES) * np.outer(deviations, deviations)
    )
    found = judged(with_gaps({"normal": 0.3, "relative": "r", "ar1": "phi"}), r=0.1, phi=phi)
    assert found == pytest.approx(joint.logpdf(HEIGHTS))


def test_lognormal_errors_are_correlated_in_their_logarithms():
    joint = stats.multivariate_normal(np.log(2 * TIMES), 0.04 * correlations(0.7, TIMES))
    expected = joint.logpdf(np.log(HEIGHTS)) - np.log(HEIGHTS).sum()
    assert judged(with_gaps({"lognormal": 0.2, "ar1": 0.7})) == pytest.approx(expected)


def test_each_point_of_a_field_is_a_series_of_its_own():
    errors = np.array([[0.3, -1.0], [np.nan, -0.8], [0.9, 0.1], [0.7, 0.2]])
    data = xr.DataArray(
        (errors + np.arange(4)[:, None] + [0, 10])[..., None],
        {"time": range(4), "y": [0, 1], "x": [0]},
    )
    observed = {"name": "g", "data": data, "compare": "depth", "error": {"normal": 1, "ar1": 0.6}}
    expected = sum(
        stats.multivariate_normal(cov=correlations(0.6, times)).logpdf(errors[times, point])
        for point, times in enumerate([[0, 2, 3], [0, 1, 2, 3]])
    )
    study = Study(model=Plane, clock={"stop": 3, "step": 1}, validation=observed)
    assert judged(study) == pytest.approx(expected)


def test_months_are_equal_intervals():
    months = np.array(["2021-01", "2021-02", "2021-03", "2021-04", "2021-07"], "M8[s]")
    errors, days = np.array([0.5, 0.1, -0.2, 0.4, 1.0]), np.array([0, 31, 59, 90, 181])
    observed = gauge(days + errors, months, error={"normal": 1, "ar1": 0.5})
    study = line(
        observed, slopes=[1], clock={"start": "2021-01-01", "stop": "2021-07-01", "step": "1d"}
    )
    joint = stats.multivariate_normal(cov=correlations(0.5, [1, 2, 3, 4, 7]))
    assert judged(study) == pytest.approx(joint.logpdf(errors))


def test_a_likelihood_of_the_user_s_own(tmp_path):
    file = write(
        tmp_path,
        mine_py="def laplace(simulated, observed):\n    return -abs(simulated - observed).sum()\n",
    )
    assert judged(with_gaps(f"{file}:laplace")) == pytest.approx(-np.abs(HEIGHTS - 2 * TIMES).sum())
    assert judged(with_gaps(stats.wasserstein_distance)) == pytest.approx(
        np.abs(HEIGHTS - 2 * TIMES).mean()
    )


def ramp(folder, error, ranges=None, **keys):
    t, rng = np.linspace(0, 1, 200), np.random.default_rng(1)
    y = rng.multivariate_normal(1 + 2 * t, correlations(0.9, range(200)), method="cholesky")
    observed = {"name": "seen", "data": xr.DataArray(y, {"t": t}), "compare": "y", "error": error}
    priors = {"level": {"normal": [0, 10]}, "slope": {"normal": [0, 10]}} | (ranges or {})
    return Study(
        model=Ramp, validation=observed, store=folder / "s", posterior={"ranges": priors} | keys
    )


@pytest.mark.parametrize(
    "method", ["smoother", *(pytest.param(m, marks=pytest.mark.slow) for m in ("emulator", "smc"))]
)
def test_a_line_with_correlated_errors_has_its_closed_form(tmp_path, method):
    study = ramp(tmp_path, {"normal": 1, "ar1": 0.9}, method=method)
    result, design = (
        Inference(study).run(AnalysisRunner()),
        np.c_[np.ones(200), np.linspace(0, 1, 200)],
    )
    precision = design.T @ np.linalg.solve(correlations(0.9, range(200)), design) + np.eye(2) / 100
    deviations = [each.sd for each in result.parameters.values()]
    np.testing.assert_allclose(deviations, np.linalg.inv(precision).diagonal() ** 0.5, rtol=0.1)
    assert not result.warnings
    assert recorded_error(read_catalog(locate(result.store)), "y").ar1 == 0.9


def test_a_posterior_names_the_key_that_its_residuals_ask_for(tmp_path):
    study = ramp(tmp_path, {"normal": 1}, method="smoother", members=8, budget=24)
    assert "Add ar1: phi" in Inference(study).run(AnalysisRunner()).warnings[0]


@pytest.mark.parametrize(
    ("error", "ranges", "method", "message"),
    [
        ({"normal": 1, "relative": 0.1}, {}, "smoother", "cannot take relative errors"),
        ({"normal": "sd"}, {"sd": [0.1, 2]}, "smoother", "whose settings have a range"),
        (stats.wasserstein_distance, {}, "smoother", "a likelihood of your own"),
        ({"normal": 1, "ar1": "phi"}, {}, "smc", "'phi', which has no range"),
        ({"normal": 1, "ar1": "phi"}, {"phi": [0, 2]}, "smc", "'phi' must be less than 1"),
        ({"normal": 1, "ar1": "slope"}, {}, "smc", "'slope' must be more than -1"),
    ],
)
def test_what_a_search_cannot_honour_is_refused(tmp_path, error, ranges, method, message):
    with pytest.raises(InputError, match=message):
        Inference(ramp(tmp_path, error, ranges, method=method))


@pytest.mark.parametrize(
    ("error", "method", "message"),
    [
        ({"normal": 1, "ar1": 0.5}, "particle", "cannot take errors with ar1"),
        ({"normal": 1, "relative": 0.5}, "kalman", "cannot take relative errors"),
        (stats.wasserstein_distance, "particle", "cannot take a likelihood of your own"),
    ],
)
def test_what_a_filter_cannot_honour_is_refused(error, method, message):
    assimilate = {"observations": "gauge", "update": ["height", "slope"], "method": method}
    with pytest.raises(InputError, match=message):
        Setup(line(gauge(error=error), assimilate=assimilate), in_memory())


def findings(error, errors_of):
    times = np.arange(1, 301)
    values = errors_of(times, np.random.default_rng(0))
    [term] = terms_of(
        line(gauge(values, times, error=error), slopes=[1], clock={"stop": 300, "step": 1})
    )
    return list(Residuals.of(term, np.array([0]), {}).warnings())


@pytest.mark.parametrize(
    ("error", "observe", "key"),
    [
        ({"normal": 2}, lambda m, rng: rng.normal(m, 2), None),
        ("poisson", lambda m, rng: rng.poisson(m), None),
        ({"normal": 1, "relative": 0.1}, lambda m, rng: rng.normal(m, 1 + 0.1 * m), None),
        ({"normal": 2}, lambda m, rng: rng.normal(m, 4), "too narrow. Estimate the scale"),
        ({"normal": 2}, lambda m, rng: rng.normal(m, 0.2), "too wide. Estimate the scale"),
        ({"normal": 17}, lambda m, rng: rng.normal(m, 0.1 * m), "Add relative"),
        ({"normal": 1}, lambda m, rng: m + rng.normal(size=100).repeat(3), "Add ar1"),
        ("poisson", lambda m, rng: rng.poisson(rng.gamma(9, m / 9)), "negative_binomial"),
    ],
)
def test_residuals_are_tested_against_their_errors(error, observe, key):
    assert [key in each for each in findings(error, observe)] == ([True] if key else [])
