import numpy as np
import pytest
from scipy import stats

from prefect_ensemble import InputError
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.store.place import in_memory
from prefect_ensemble.study.clock import Clock, ClockSpec
from prefect_ensemble.study.observations.errors import ErrorModel
from prefect_ensemble.study.observations.matching import Axes
from prefect_ensemble.study.observations.opening import open_observations
from prefect_ensemble.study.observations.sections import ValidationSet
from tests.analysis.support import gauge, line
from tests.support import write

PEERS = [
    ({"normal": 2}, lambda m: stats.norm(m, 2)),
    ({"lognormal": "2e-1"}, lambda m: stats.lognorm(0.2, scale=m)),
    ({"normal": 0.5, "relative": 0.2}, lambda m: stats.norm(m, 0.5 + 0.2 * m)),
    ({"normal": 0, "relative": 0.2}, lambda m: stats.norm(m, 0.2 * m)),
    ("poisson", stats.poisson),
    ({"negative_binomial": 0.25}, lambda m: stats.nbinom(4, 4 / (4 + m))),
]


@pytest.mark.parametrize(("written", "peer"), PEERS)
def test_likelihoods_and_draws_are_those_of_scipy(written, peer):
    error, observed = ErrorModel.model_validate(written), np.array([1.0, 7.0, 300.0])
    simulated = np.array([[0.5, 9.0, 280.0], [3.0, 7.0, 1.0]])
    frozen = peer(simulated)
    expected = frozen.logpdf(observed) if hasattr(frozen.dist, "pdf") else frozen.logpmf(observed)
    np.testing.assert_allclose(error.log_likelihood(observed, simulated), expected, rtol=1e-10)
    draws = error.draw(np.full(40_000, 9.0), np.random.default_rng(0))
    np.testing.assert_allclose([draws.mean(), draws.var()], peer(9.0).stats(), rtol=0.03)


def test_missing_observations_count_for_nothing_and_impossible_ones_for_everything():
    error = ErrorModel.model_validate({"negative_binomial": "d"})
    observed, simulated = np.array([np.nan, 0, 1, 0, 1]), np.array([1, 0, 0, -1e-3, np.nan])
    assert error.log_likelihood(observed, simulated, 0.1).tolist() == [0, 0, *[-np.inf] * 3]
    tiny = error.log_likelihood(np.ones(1), np.array([1e-30]), 1e-12)
    assert tiny == pytest.approx(stats.poisson.logpmf(1, 1e-30))


def test_a_column_of_scales_is_matched_as_the_observations_are(tmp_path):
    write(tmp_path, gauge_csv="time,q,sd\n3,30,0.3\n1,10,0.1\n2,,\n9,90,0.9\n0,5,0.5\n")
    spec = ValidationSet(name="g", file="gauge.csv", compare={"h": "q"}, error={"normal": "sd"})
    axes = Axes(Clock(ClockSpec(stop=4, step=1)), range(5), {}, {})
    found = open_observations(spec, "h", tmp_path, axes, spec.error.column())
    assert found.source.read(slice(None)).ravel().tolist() == [5, 10, 30]
    assert found.scales.read(slice(None)).ravel().tolist() == [0.5, 0.1, 0.3]


@pytest.mark.parametrize(
    ("error", "values", "message"),
    [
        ("poisson", (1, 2.5), "need counts.*2.5"),
        ({"negative_binomial": 0.1}, (1, -2), "need counts.*-2"),
        ({"lognormal": 0.1}, (1, 0), "above 0, and one is 0"),
        ({"normal": 0}, (1, 2), "more than 0"),
        ({"normal": [0, 1]}, (1, 2), "one number or a name"),
        ("normal", (1, 2), "needs a scale"),
        ({"poisson": 1}, (1, 2), "has no scale"),
        ({"norml": 1}, (1, 2), "Did you mean 'normal'"),
        ({"relative": 0.1}, (1, 2), "give one kind"),
        ({"normal": 1, "relativ": 0.1}, (1, 2), "Did you mean 'relative'"),
        ({"normal": 1, "relative": -0.1}, (1, 2), "0 or more"),
        ({"lognormal": 1, "relative": 0.1}, (1, 2), "goes with normal alone"),
        ({"normal": 1, "ar1": 1}, (1, 2), "above -1 and below 1"),
        ({"normal": 1, "ar1": True}, (1, 2), "ar1 is one number or a name"),
        ({"negative_binomial": 1, "ar1": 0.5}, (1, 2), "goes with normal or lognormal"),
        ("absent.py:mine", (1, 2), "error: .*absent.py"),
        ({"normal": "sd"}, (1, 2), "error: .*sd"),
    ],
)
def test_errors_that_cannot_be_are_refused(error, values, message):
    with pytest.raises(InputError, match=message):
        Setup(line(gauge(values, error=error)), in_memory())


def test_an_observation_without_its_scale_is_refused(tmp_path):
    file = write(tmp_path, gauge_csv="time,height,sd\n1,10,0.1\n2,20,\n")
    spec = {"name": "g", "file": file, "compare": "height", "error": {"normal": "sd"}}
    with pytest.raises(InputError, match="needs a 'sd' above 0, and one is missing"):
        Setup(line(spec), in_memory())
