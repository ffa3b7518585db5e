"""Problems with known answers, on arrays. The benchmark of the searches uses them too."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special, stats

from prefect_ensemble.methods.protocol import Answers, Problem, solve
from prefect_ensemble.study.ranges.correlation import Correlation


@dataclass
class Gaussian:
    """A model of points in the unit cube, whose observations have normal errors."""

    model: Callable
    observed: np.ndarray
    deviation: float | np.ndarray

    def residuals(self, points, values):
        return (self.observed - values) / self.deviation

    def log_likelihoods(self, points, values):
        return stats.norm.logpdf(self.observed, values, self.deviation).sum(axis=1)

    def losses(self, points, values):
        return -self.log_likelihoods(points, values)[:, None]


def answers_of(fit, points):
    values = fit.model(points)
    return Answers(
        points, np.nan_to_num(fit.losses(points, values), nan=np.inf, posinf=np.inf), values
    )


def search(method, answer, seed=0, **problem):
    """Run a method, and return all its rounds' answers and its report."""
    rounds = []

    def recorded(points):
        rounds.append(answer(points))
        return rounds[-1]

    return rounds, solve(
        method(Problem(seed=seed, **problem), np.random.default_rng(seed)), recorded
    )


def fitted(method, fit, seed=0, **problem):
    return search(method, lambda points: answers_of(fit, points), seed, fit=fit, **problem)


class Field:
    """A field with a standard normal prior, and observations of a model of it."""

    def __init__(self, shape, length, forward, deviation, truth, rng):
        places = {axis: (np.arange(size) + 0.5) / size / length for axis, size in enumerate(shape)}
        self.prior, self.forward, self.size = Correlation(shape, places), forward, truth.size
        clean = forward(truth[None])[0]
        observed = clean + deviation * rng.standard_normal(clean.size)
        self.fit = Gaussian(lambda points: forward(self.fields(points)), observed, deviation)
        self.problem = {"dimensions": self.size, "fields": [(slice(0, self.size), self.prior)]}

    def fields(self, points):
        return self.prior.colour(special.ndtri(points))

    def laplace(self, steps=8):
        """The peak and a root of the covariance there, in the prior's independent normals."""
        peak, cells = np.zeros(self.size), np.eye(self.size)
        for _ in range(steps):
            misfits = self._misfits(np.r_[peak[None], peak + 1e-5 * cells])
            slopes = (misfits[1:] - misfits[0]).T / 1e-5
            covariance = linalg.inv(cells + slopes.T @ slopes)
            step = -covariance @ (slopes.T @ misfits[0] + peak)
            tries = peak + 0.5 ** np.arange(6)[:, None] * step
            peak = tries[
                (np.square(self._misfits(tries)).sum(1) + np.square(tries).sum(1)).argmin()
            ]
        return peak, linalg.cholesky(covariance)

    def posterior(self, steps=0):
        """Each cell's mean and deviation: exact for a linear model, and else from pCN chains."""
        (peak, root), rng = self.laplace(8 if steps else 1), np.random.default_rng(0)
        if not steps:
            return self.prior.colour(peak[None])[0], np.linalg.norm(self.prior.colour(root), axis=0)

        def log_weights(white):
            normals = peak + white @ root
            squares = np.square(self._misfits(normals)).sum(1) + np.square(normals).sum(1)
            return (np.square(white).sum(1) - squares) / 2

        white, kept = np.zeros((100, self.size)), []
        weights = log_weights(white)
        for step in range(steps):
            moved = np.sqrt(1 - 0.15**2) * white + 0.15 * rng.standard_normal(white.shape)
            new = log_weights(moved)
            taken = np.log(rng.random(len(white))) < new - weights
            white[taken], weights[taken] = moved[taken], new[taken]
            if step > steps / 3 and step % 50 == 0:
                kept.append(self.prior.colour(peak + white @ root))
        return np.mean(kept, axis=(0, 1)), np.std(kept, axis=(0, 1))

    def _misfits(self, normals):
        return self.fit.residuals(None, self.forward(self.prior.colour(normals)))


def error_and_spread(fields, mean, deviation):
    """The RMS error of the mean and the RMS spread, over the posterior's RMS deviation."""
    size = np.linalg.norm(deviation)
    spread = np.linalg.norm(fields.std(axis=0, ddof=1))
    return np.linalg.norm(fields.mean(axis=0) - mean) / size, spread / size


def _heads_along_a_line(logk):
    """Solve -(k h')' = 1 with h = 0 at both ends, at 0.05, 0.10, ... 0.95."""
    x, resistance = (np.arange(200) + 0.5) / 200, np.exp(-logk) / 200
    divide = (resistance * x).sum(1, keepdims=True) / resistance.sum(1, keepdims=True)
    return np.cumsum(resistance * (divide - x), axis=1)[:, 9:-1:10]


def line_problems():
    """200 cells, seen as means of five and through Darcy's law."""
    rng, x = np.random.default_rng(2024), (np.arange(200) + 0.5) / 200
    truth = np.linalg.cholesky(np.exp(-np.abs(x[:, None] - x) / 0.1)) @ rng.standard_normal(200)
    linear = Field((200,), 0.1, lambda m: m.reshape(-1, 40, 5).mean(axis=2), 0.2, truth, rng)
    return linear, Field((200,), 0.1, _heads_along_a_line, 0.005, truth, rng)


def _heads_of_a_square(logk, side):
    """Solve for the heads under even recharge, with h = 0 along two opposite edges."""
    k = np.exp(logk).reshape(side, side)
    across, down = 2 / (1 / k[:, 1:] + 1 / k[:, :-1]), 2 / (1 / k[1:] + 1 / k[:-1])
    bands = np.zeros((side + 1, side, side))
    bands[1, :, :-1], bands[side, :-1] = -across, -down
    bands[0] = (
        -bands[1] - bands[side] + np.pad(across, [(0, 0), (1, 0)]) + np.pad(down, [(1, 0), (0, 0)])
    )
    bands[0][:, [0, -1]] += 2 * k[:, [0, -1]]
    return linalg.solveh_banded(bands.reshape(side + 1, -1), np.full(side**2, side**-2), lower=True)


def square_problems(side=20, seed=1, deviation=0.003):
    """A square, seen at 25 wells directly and through Darcy's law."""
    rng, places = np.random.default_rng(seed), np.arange(side) / side / 0.25
    prior = Correlation((side, side), {0: places, 1: places})
    truth, wells = (
        prior.colour(rng.standard_normal((1, side**2)))[0],
        rng.choice(side**2, 25, False),
    )

    def heads(fields):
        return np.array([_heads_of_a_square(each, side)[wells] for each in fields])

    direct = Field((side, side), 0.25, lambda fields: fields[:, wells], 0.2, truth, rng)
    return direct, Field((side, side), 0.25, heads, deviation, truth, rng)


_DEPTHS = np.array([1.0, 1.2, 3.0, 3.2])
_STEEPNESS = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_WELLS = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann(points):
    """Hartmann's function of six variables. Its least value is -3.322, and a rival's -3.203."""
    return -np.exp(-(_STEEPNESS * (points[:, None] - _WELLS) ** 2).sum(axis=2)) @ _DEPTHS


class BoardingSchool:
    """Influenza in a boarding school (British Medical Journal, 4 March 1978), as an SIR model."""

    observed = np.array([3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4.0])
    means, deviations = np.array([1.735, 0.542, 0.138]), np.array([0.053, 0.045, 0.075])
    """Of beta, gamma and the dispersion, by quadrature."""

    def parameters(self, points):
        beta = 2 + special.ndtri(special.ndtr(-2) + points[:, 0] * special.ndtr(2))
        gamma = 0.4 + 0.5 * special.ndtri(special.ndtr(-0.8) + points[:, 1] * special.ndtr(0.8))
        return np.array([beta, gamma, -0.2 * np.log1p(-points[:, 2])])

    def model(self, points):
        beta, gamma, _ = self.parameters(points)

        def slope(now):
            caught = beta * now[0] * now[1] / 763
            return np.array([-caught, caught - gamma * now[1]])

        now, ill, h = np.outer([762.0, 1.0], np.ones(len(points))), [], 0.125
        for _ in range(14 * 8):
            a = slope(now)
            b = slope(now + h / 2 * a)
            c = slope(now + h / 2 * b)
            now = now + h / 6 * (a + 2 * b + 2 * c + slope(now + h * c))
            ill.append(now[1])
        return np.array(ill[7::8]).T

    def losses(self, points, values):
        size = 1 / self.parameters(points)[2][:, None]
        return -stats.nbinom.logpmf(self.observed, size, size / (size + values)).sum(
            1, keepdims=True
        )
