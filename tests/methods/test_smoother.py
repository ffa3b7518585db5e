import numpy as np
import pytest
from scipy.special import ndtri

from prefect_ensemble import EnsembleError, InputError
from prefect_ensemble.methods.smoother import smoother
from tests.methods.problems import (
    Gaussian,
    error_and_spread,
    fitted,
    line_problems,
    square_problems,
)

TIMES = np.linspace(0, 1, 20)
DESIGN = np.c_[np.ones(20), TIMES]


def line(points):
    return ndtri(points) @ DESIGN.T


def quality(field, known, seed):
    rounds, report = fitted(smoother, field.fit, seed, size=50, budget=250, **field.problem)
    assert sum(len(each.points) for each in rounds) <= 250
    assert not report.warnings
    return error_and_spread(field.fields(rounds[-1].points), *known)


@pytest.mark.slow
@pytest.mark.parametrize("problems", [line_problems, square_problems])
def test_a_field_that_is_seen_directly_has_the_closed_form(problems):
    field = problems()[0]
    error, spread = quality(field, field.posterior(), 0)
    assert error < 0.35
    assert 0.9 < spread < 1.1


@pytest.mark.slow
def test_darcy_s_law_gives_what_long_chains_do():
    field = line_problems()[1]
    known = field.posterior(steps=1500)
    error, spread = np.median([quality(field, known, seed) for seed in range(5)], axis=0)
    assert error < 0.55
    assert 0.9 < spread < 1.1


def test_single_parameters_have_the_closed_form():
    observed = 1 - TIMES
    rounds, _ = fitted(smoother, Gaussian(line, observed, 0.5), dimensions=2, budget=1000)
    covariance = np.linalg.inv(np.eye(2) + DESIGN.T @ DESIGN / 0.25)
    found = ndtri(rounds[-1].points)
    np.testing.assert_allclose(found.mean(0), covariance @ DESIGN.T @ observed / 0.25, atol=0.01)
    np.testing.assert_allclose(np.cov(found.T), covariance, rtol=0.02)
    assert len(rounds) < 10


@pytest.mark.slow
def test_a_single_parameter_is_found_beside_a_field():
    field = line_problems()[0]

    def model(points):
        return np.c_[field.fit.model(points[:, :200]), ndtri(points[:, 200])]

    fit = Gaussian(model, np.r_[field.fit.observed, 1.5], 0.2)
    rounds, _ = fitted(smoother, fit, budget=250, **field.problem | {"dimensions": 201})
    found = ndtri(rounds[-1].points[:, 200])
    assert found.mean() == pytest.approx(1.5 / 1.04, abs=0.1)
    assert found.std() == pytest.approx(0.2 / 1.04**0.5, rel=0.3)


@pytest.mark.slow
def test_a_steep_model_is_fitted_though_members_fail_and_blow_up():
    def growth(points):
        size, rate = ndtri(points).T[..., None]
        values = np.exp(size + rate * TIMES)
        return np.where(size < -1, np.nan, np.where(rate < -1.5, 1e19, values))

    fit = Gaussian(growth, np.exp(0.5 + TIMES), 0.05)
    rounds, report = fitted(smoother, fit, dimensions=2, budget=400)
    assert report.stages[0].members < 45
    assert not report.warnings
    np.testing.assert_allclose(np.median(ndtri(rounds[-1].points), axis=0), [0.5, 1], atol=0.02)


def test_no_member_breaks_a_constraint():
    fit = Gaussian(line, 1 + TIMES, 1.0)
    rounds, _ = fitted(smoother, fit, dimensions=2, budget=250, allows=lambda p: p[:, 0] < p[:, 1])
    assert all((each.points[:, 0] < each.points[:, 1]).all() for each in rounds)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observed", "warning"),
    [(np.sin(9 * TIMES), "The fit is poor"), (np.full(20, 7.0), "collapsed against the very edge")],
)
def test_it_says_what_is_wrong(observed, warning):
    _, report = fitted(smoother, Gaussian(line, observed, 0.05), dimensions=2, budget=250)
    assert any(warning in each for each in report.warnings)


def test_refusals():
    failing = Gaussian(lambda points: np.nan * line(points), TIMES, 1.0)
    with pytest.raises(EnsembleError, match="Only 0 of a round's 50 members"):
        fitted(smoother, failing, dimensions=2, budget=250)
    with pytest.raises(InputError, match="have no order"):
        fitted(smoother, failing, dimensions=2, budget=250, choices={0: 3})
