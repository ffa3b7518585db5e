"""A Gaussian process with a Matérn 5/2 kernel, for many outputs that share its settings."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from prefect_ensemble.methods.protocol import Floats
from prefect_ensemble.methods.regression.kernels import inverse_and_log_determinant, likeliest

# The logarithms of the amplitude, the noise, and the noise that grows with remoteness.
_START, _BOUNDS = (0.0, -6.0, -6.0), [(-4.0, 9.0), (-20.0, 1.0), (-20.0, 0.0)]
_LOG_LENGTH, _LOG_LENGTHS = 1.0, (-2.5, 6.0)
_LEVEL = 10.0
"""The prior variance of the outputs' mean."""


class GaussianProcess:
    """Learns a length for each input, and so which inputs matter.

    It must be right near the first run, which is the best. It learns how much to discount runs
    whose outputs lie far from that one's, as those of a model that has blown up do.
    """

    def __init__(self, inputs: Floats, outputs: Floats) -> None:
        self._widths = np.maximum(inputs.std(axis=0), 1e-12) * np.sqrt(inputs.shape[1])
        self._inputs = inputs / self._widths
        better = outputs[: max(len(outputs) // 2, 2)]
        scales = better.std(axis=0)
        self._centre = better.mean(axis=0)
        self._scales = np.maximum(scales, 0.01 * scales.mean() or 1)
        scaled = ((outputs - self._centre) / self._scales).clip(-1e6, 1e6)
        self._remoteness = np.square(scaled - scaled[0]).mean(axis=1) ** 2

        count = inputs.shape[1]
        start = np.array([*_START, *[_LOG_LENGTH] * count])
        logs = likeliest(self._covariance, scaled, start, _BOUNDS + [_LOG_LENGTHS] * count)
        self._amplitude, self._lengths = np.exp(logs[0]), np.exp(logs[3:])
        inverse = inverse_and_log_determinant(self._covariance(logs)[0])[0]
        self._weights = inverse @ scaled * self._scales
        self.left_out: Floats = outputs - self._weights / inverse.diagonal()[:, None]
        """What each run's outputs would be predicted to be from the other runs alone."""

    def __call__(self, inputs: Floats) -> Floats:
        distances = cdist(inputs / self._widths / self._lengths, self._inputs / self._lengths)
        kernel = self._amplitude * _matern(distances)[0] + _LEVEL
        return np.asarray(self._centre + kernel @ self._weights)

    def _covariance(self, logs: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        amplitude, noise, growth = np.exp(logs[:3])
        inputs = (self._inputs - self._inputs[0]) / np.exp(logs[3:])
        shape, slope = _matern(cdist(inputs, inputs))
        matrix = amplitude * shape + _LEVEL + np.diag(noise + growth * self._remoteness)

        def chain(by_entry: Floats) -> Floats:
            pull, own = amplitude * slope * by_entry, by_entry.diagonal()
            lengths = 2 * (pull.sum(axis=1) @ inputs**2 - (inputs * (pull @ inputs)).sum(axis=0))
            of_noise = noise * own.sum(), growth * own @ self._remoteness
            return np.array([amplitude * (shape * by_entry).sum(), *of_noise, *lengths])

        return matrix, chain


def _matern(distances: Floats) -> tuple[Floats, Floats]:
    """Return the kernel, and minus its derivative by the distance over the distance."""
    reach = np.sqrt(5) * distances
    decay = np.exp(-reach)
    return (1 + reach + reach**2 / 3) * decay, 5 / 3 * (1 + reach) * decay
