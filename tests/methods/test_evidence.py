import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import ndtri

from prefect_ensemble.methods.smc import smc
from tests.methods.problems import Gaussian, fitted


def evidence(fit, seed=0, **problem):
    report = fitted(smc, fit, seed, **problem)[1]
    return report.log_evidence, report.log_evidence_error


def bent(points):
    x, y = ndtri(points).T
    return (y - x**2)[:, None]


def test_the_stated_error_is_the_true_one():
    fit = Gaussian(ndtri, np.array([2.0, -1.0, 0.5]), 0.1)
    exact = stats.norm(0, 1.01**0.5).logpdf(fit.observed).sum()
    found, errors = np.transpose(
        [evidence(fit, seed, dimensions=3, size=100) for seed in range(20)]
    )
    assert 0.3 < np.sqrt(np.mean(((found - exact) / errors) ** 2)) < 1.3
    assert errors.max() < 0.15


def test_a_thin_bent_ridge():
    def density(x):
        return stats.norm.pdf(x) * stats.norm.pdf(x**2, 0, (1 + 0.05**2) ** 0.5)

    found, error = evidence(Gaussian(bent, np.zeros(1), 0.05), dimensions=2, size=300)
    assert abs(found - np.log(integrate.quad(density, -5, 5)[0])) < 3 * error < 0.5


def test_a_mixture_follows_a_bent_ridge_in_few_rounds():
    fit, x = Gaussian(bent, np.zeros(1), 0.02), np.linspace(-5, 5, 1001)
    density = stats.norm.pdf(x) * stats.norm.pdf(x**2)
    (rounds, report), (plain, _) = (
        fitted(smc, fit, 0, dimensions=2, size=600, tries_mixture=each) for each in (True, False)
    )
    assert len(rounds) < len(plain) / 2
    assert not report.warnings
    deviation = np.sqrt(np.average(x**2, weights=density))
    assert ndtri(rounds[-1].points[:, 0]).std() == pytest.approx(deviation, rel=0.08)
    assert report.log_evidence == pytest.approx(np.log(np.trapezoid(density, x)), abs=0.1)


def test_a_constraint_makes_the_rest_of_the_prior_likelier():
    fit, keys = Gaussian(ndtri, np.array([2.0]), 0.1), {"dimensions": 1, "size": 300}
    found, _ = evidence(fit, allows=lambda p: p[:, 0] > 0.75, is_constrained=True, **keys)
    assert found == pytest.approx(stats.norm(0, 1.01**0.5).logpdf(2) + np.log(4), abs=0.1)


def test_there_is_none_where_the_members_cover_too_little():
    def ridges(points):
        return np.hstack([bent(points[:, at : at + 2]) for at in range(0, 8, 2)])

    assert evidence(Gaussian(ridges, np.zeros(4), 0.02), dimensions=8, size=100) == (None, None)
