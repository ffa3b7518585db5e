"""Choosing a covariance of runs by its marginal likelihood (Rasmussen and Williams 2006)."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, optimize

from prefect_ensemble.methods.protocol import Floats

Covariance = Callable[[Floats], tuple[Floats, Callable[[Floats], Floats]]]
"""From settings to a matrix, and the chain rule that turns its gradient into theirs."""

_MOST_STEPS = 30
_JITTER = 1e-12


def inverse_and_log_determinant(matrix: Floats) -> tuple[Floats, float]:
    """Invert a covariance, which may be singular to within rounding."""
    jitter = _JITTER * np.diag(matrix.diagonal())
    factor = linalg.cho_factor(matrix + jitter)
    return linalg.cho_solve(factor, np.eye(len(matrix))), 2 * np.log(factor[0].diagonal()).sum()


def likeliest(
    covariance: Covariance, outputs: Floats, start: Floats, bounds: list[tuple[float, float]]
) -> Floats:
    """Find the settings under which the outputs, which share one covariance, are likeliest."""
    products = outputs @ outputs.T / outputs.shape[1]

    def deviance(settings: Floats) -> tuple[float, Floats]:
        matrix, chain = covariance(settings)
        inverse, log_determinant = inverse_and_log_determinant(matrix)
        explained = inverse @ products
        return np.trace(explained) + log_determinant, chain(inverse - explained @ inverse)

    options = {"maxiter": _MOST_STEPS, "ftol": 1e-4}
    found = optimize.minimize(  # type: ignore[call-overload]
        deviance, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return np.asarray(found.x)


def robust_spread(rows: Floats) -> Floats:
    """Estimate each column's standard deviation so that a few wild rows do not matter."""
    return np.asarray(1.48 * np.median(np.abs(rows - np.median(rows, axis=0)), axis=0))
