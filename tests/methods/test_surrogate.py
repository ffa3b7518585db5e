import numpy as np
import pytest

from prefect_ensemble.methods.pareto import front
from prefect_ensemble.methods.protocol import Answers
from prefect_ensemble.methods.regression.predictor import joined
from prefect_ensemble.methods.surrogate import surrogate
from tests.methods.problems import Gaussian, fitted, hartmann, search

TIMES = np.linspace(0, 3, 30)


def minimized(function, seed=0, **problem):
    def answer(points):
        return Answers(points, function(points).reshape(len(points), -1))

    rounds, report = search(surrogate, answer, seed, **problem)
    return joined(rounds), report


def bowl(points):
    return np.square(points - 0.3).sum(axis=1)


def in_fifths(points):
    return (np.floor(5 * points) + 0.5) / 5


@pytest.mark.slow
def test_the_residuals_lead_to_the_least_squares():
    def decay(points):
        return 5 * points[:, [0]] * np.exp(-3 * points[:, [1]] * TIMES) + points[:, [2]]

    truth = np.array([[0.7, 0.2, 0.4]])
    rounds, _ = fitted(surrogate, Gaussian(decay, decay(truth)[0], 1.0), dimensions=3, budget=43)
    runs = joined(rounds)
    assert len(runs.points) == 43
    assert np.square(runs.values - decay(truth)).sum(axis=1).min() < 1e-3


@pytest.mark.slow
def test_the_deepest_of_hartmann_s_basins_is_found():
    best = [minimized(hartmann, s, dimensions=6, budget=200)[0].losses.min() for s in range(3)]
    assert np.median(best) < -3.30


def test_it_keeps_to_constraints_and_away_from_failures():
    runs, _ = minimized(
        lambda points: np.where(points[:, 1] > 0.5, np.inf, bowl(points)),
        dimensions=2,
        budget=60,
        allows=lambda points: points[:, 0] > 0.4,
    )
    assert (runs.points[:, 0] > 0.4).all()
    assert runs.ok[20:].mean() > 2 / 3  # half of all points fail
    assert runs.losses.min() == pytest.approx(0.1**2, abs=0.001)


def test_whole_numbers_and_choices():
    def cost(points):
        return bowl(points[:, 1:]) + np.array([3, 1, 2, 0, 4])[(5 * points[:, 0]).astype(int)]

    runs, _ = minimized(
        cost,
        dimensions=3,
        budget=60,
        choices={0: 5},
        snap=lambda points: np.c_[in_fifths(points[:, :2]), points[:, 2]],
    )
    np.testing.assert_allclose(runs.points[runs.losses.argmin()], [0.7, 0.3, 0.3], atol=0.02)


def test_it_ends_once_every_member_has_been_tried():
    runs, report = minimized(bowl, dimensions=2, budget=100, snap=in_fifths)
    assert len(runs.points) == len(np.unique(runs.points, axis=0)) == 25
    assert report.converged


def test_known_members_take_the_place_of_a_survey():
    points = np.random.default_rng(1).random((40, 3))
    runs, _ = minimized(bowl, dimensions=3, budget=4, known=Answers(points, bowl(points)[:, None]))
    assert runs.losses.min() < 0.001 < bowl(points).min()


@pytest.mark.parametrize("loss", [0.0, np.inf])
def test_losses_that_say_nothing_still_spend_the_budget(loss):
    runs, _ = minimized(lambda points: np.full(len(points), loss), dimensions=2, budget=24)
    assert len(np.unique(runs.points, axis=0)) == 24


def test_two_objectives_give_the_front():
    def distances(points):
        return np.c_[bowl(points), bowl(points - 0.5)] / 0.75

    runs, _ = minimized(distances, dimensions=3, budget=60, objectives=2)
    first, second = np.array(sorted(runs.losses[front(runs.losses)].clip(max=1).tolist())).T
    # The front is sqrt(first) + sqrt(second) = 1, which leaves 5/6 of the unit square above it.
    assert np.diff(first, append=1) @ (1 - second) > 0.98 * 5 / 6
