"""The sensitivity of the residuals to the parameters, estimated from fewer runs than parameters.

This is a Bayesian linear regression. It expects the sensitivity to a field to be about as smooth as
the field itself, which does the work of localization. How much each kind of parameter matters, and
how far each round's runs stray from a linear model, is learnt from the runs.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.methods.protocol import Fields, Floats
from prefect_ensemble.methods.regression.kernels import (
    inverse_and_log_determinant,
    likeliest,
    robust_spread,
)

_LOG_WEIGHTS = (-14.0, 8.0)


def estimate_slopes(
    places: Floats, residuals: Floats, ages: NDArray[np.intp], fields: Fields
) -> tuple[Floats, Floats, Floats]:
    """Return the singular value decomposition of the residuals' slopes by the places.

    `ages` count the rounds since each run. The slopes are those around the runs of age 0.
    """
    is_latest = ages == 0
    scales = np.hypot(robust_spread(residuals[is_latest]), 0.1)
    outputs = (residuals - np.median(residuals[is_latest], axis=0)) / scales
    offsets = places - places[is_latest].mean(axis=0)
    # A run that lies far from the latest says less about the slopes there.
    remoteness = np.sqrt(1 + np.square(outputs).mean(axis=1, keepdims=True))
    outputs, offsets = outputs / remoteness, offsets / remoteness

    patterns = list(_patterns(offsets, fields))
    sources = np.array(
        [offsets[:, axes] @ each.T for axes, each in patterns]
        + [1 / remoteness / remoteness.T]
        + [np.diag((ages == age).astype(float)) for age in np.unique(ages)]
    )
    sizes = np.maximum(np.einsum("kii->k", sources) / len(places), 1e-100)
    sources /= sizes[:, None, None]

    def covariance(logs: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        weights = np.exp(logs)
        return np.tensordot(weights, sources, 1), lambda by: weights * np.tensordot(sources, by, 2)

    start = np.where(np.arange(len(sources)) <= len(patterns), -1.0, -4.0)
    logs = likeliest(covariance, outputs, start, [_LOG_WEIGHTS] * len(sources))
    coefficients = inverse_and_log_determinant(covariance(logs)[0])[0] @ outputs * scales
    directions = np.zeros_like(places)
    for (axes, pattern), weight in zip(patterns, np.exp(logs) / sizes, strict=False):
        directions[:, axes] += weight * pattern
    # The slopes are coefficients.T @ directions, which is too large to form for a long record.
    basis, triangle = np.linalg.qr(coefficients.T)
    left, singular, right = np.linalg.svd(triangle @ directions, full_matrices=False)
    return basis @ left, singular, right


def _patterns(offsets: Floats, fields: Fields) -> Iterator[tuple[NDArray[np.intp], Floats]]:
    """Yield some axes, and the offsets along them times one prior covariance of the slopes."""
    axes = np.arange(offsets.shape[1])
    is_single = np.ones(len(axes), bool)
    for cells, factor in fields:
        is_single[cells] = False
        rough = factor.transposed(factor.colour(offsets[:, cells]))
        yield axes[cells], rough
        yield axes[cells], factor.transposed(factor.colour(rough))
    if is_single.any():
        yield axes[is_single], offsets[:, is_single]
