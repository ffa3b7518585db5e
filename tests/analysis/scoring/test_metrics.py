import numpy as np
import properscoring
import pytest
from hypothesis import given
from hypothesis import strategies as st
from spotpy import objectivefunctions as peer

from prefect_ensemble.analysis.scoring.metrics import Moments, ensemble_sums, goal_of, ranking

PEERS = {
    "rmse": peer.rmse,
    "mae": peer.mae,
    "bias": lambda observed, simulated: -peer.bias(observed, simulated),
    "nse": peer.nashsutcliffe,
    "kge": peer.kge,
    "correlation": peer.correlationcoefficient,
}


def metrics(simulated, observed, cuts=()):
    moments = Moments(len(simulated))
    for part in zip(np.split(simulated, cuts, 1), np.split(observed, cuts), strict=True):
        moments.add(*part)
    return moments.metrics()


@given(st.integers(0, 1000), st.lists(st.integers(0, 50), max_size=5), st.sampled_from([0, 1e6]))
def test_metrics_agree_with_spotpy_however_the_series_is_cut(seed, cuts, offset):
    rng = np.random.default_rng(seed)
    observed = offset + rng.gamma(2, size=50)
    simulated = observed + rng.normal(0.3, 1, (3, 50))
    for name, found in metrics(simulated, observed, sorted(cuts)).items():
        expected = [PEERS[name](observed, each) for each in simulated]
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8, err_msg=name)


def test_what_is_undefined_for_constant_observations_is_nan():
    found = metrics(np.arange(7.0)[None], np.full(7, 0.1), [3])
    assert np.isnan([found["nse"], found["kge"], found["correlation"]]).all()
    assert found["bias"] == pytest.approx(2.9)


@pytest.mark.parametrize("members", [1, 2, 25])
def test_crps_agrees_with_properscoring(members):
    rng = np.random.default_rng(members)
    simulated, observed = rng.normal(size=(members, 40)), rng.normal(size=40)
    expected = properscoring.crps_ensemble(observed, simulated.T).sum()
    assert ensemble_sums(simulated, observed, 0.9)["crps"] == pytest.approx(expected)


def test_coverage_counts_the_observations_within_the_central_interval():
    simulated = np.repeat(np.arange(101.0)[:, None], 5, axis=1)
    assert ensemble_sums(simulated, np.array([24, 25, 50, 75, 76.0]), 0.5)["coverage"] == 3


@pytest.mark.parametrize(
    ("metric", "order"), [("rmse", [0, 3, 2]), ("nse", [2, 3, 0]), ("bias", [3, 0, 2])]
)
def test_each_metric_has_its_own_idea_of_best(metric, order):
    assert ranking(goal_of(metric, {}), np.array([-2, np.nan, 3, 1])).tolist() == order
