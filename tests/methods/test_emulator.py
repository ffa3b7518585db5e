import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtri

from prefect_ensemble import EnsembleError
from prefect_ensemble.methods.emulator import emulator
from tests.methods.problems import BoardingSchool, Gaussian, fitted


@pytest.mark.slow
def test_a_posterior_with_a_closed_form():
    fit = Gaussian(ndtri, np.array([1.0, -0.5]), 0.1)
    rounds, report = fitted(emulator, fit, dimensions=2, size=100, budget=1000)
    found = ndtri(rounds[-1].points)
    np.testing.assert_allclose(found.mean(axis=0), fit.observed / 1.01, atol=0.01)
    np.testing.assert_allclose(found.std(axis=0), 0.1 / 1.01**0.5, rtol=0.1)
    assert sum(len(each.points) for each in rounds) < 250
    assert report.log_evidence is None


def test_a_constraint_cuts_the_posterior():
    fit = Gaussian(ndtri, np.zeros(1), 1.0)
    rounds, _ = fitted(emulator, fit, dimensions=1, budget=300, allows=lambda p: p[:, 0] > 0.5)
    assert stats.kstest(ndtri(rounds[-1].points[:, 0]), "halfnorm", (0, 0.5**0.5)).pvalue > 0.05


def test_a_model_that_it_cannot_learn_is_refused():
    fit = Gaussian(lambda points: points + 0.3 * np.sin(1e5 * points), np.array([0.5]), 0.1)
    with pytest.raises(EnsembleError, match=r"did not learn the model.*use method: smc"):
        fitted(emulator, fit, dimensions=1, size=40, budget=100)


@pytest.mark.slow
def test_the_boarding_school_in_300_runs():
    school = BoardingSchool()
    rounds, _ = fitted(emulator, school, dimensions=3, size=200, budget=300)
    found = school.parameters(rounds[-1].points)
    assert sum(len(each.points) for each in rounds) <= 300
    assert (np.abs(found.mean(axis=1) - school.means) < 0.2 * school.deviations).all()
    np.testing.assert_allclose(found.std(axis=1), school.deviations, rtol=0.15)
