"""The evidence, by importance sampling from the proposals of a sampler's last Metropolis steps.

The estimate that tempering gives is too low wherever a stage has not mixed, by far more than its
own error shows. The last stage's proposals have been run anyway, and their density is known: it is
the mixture of all the particles' proposals (Elvira, Martino, Luengo and Bugallo 2017). Weighing
them is unbiased, however the particles got to where they are.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from prefect_ensemble.methods.protocol import Floats

_MOST_PARTICLES = 1000
_FEWEST_EFFECTIVE = 25
_LARGEST_UNSEEN = 0.2
_MISSED_PARTICLES = 5
"""A mixture that is fitted to the particles may leave out as much as so many of them stand for."""


class Evidence(NamedTuple):
    log: float
    error: float


@dataclass(frozen=True)
class Proposals:
    """A draw for each particle, from a Student t distribution of its own."""

    centres: Floats
    squared_widths: Floats
    """Each is the distribution's squared scale times its degrees of freedom."""
    degrees: float
    drawn: Floats
    log_targets: Floats
    """The logarithm of the prior's density times the likelihood, at each draw."""

    def weigh(self) -> tuple[Floats, Floats]:
        """Give the draws' log weights, and the share of each one's density that its parent gave."""
        some = slice(None, None, -(-len(self.drawn) // _MOST_PARTICLES))
        centres, widths, size = self.centres[some], self.squared_widths[some], self.drawn.shape[1]
        power = (self.degrees + size) / 2
        logs = -power * np.log1p(cdist(self.drawn[some], centres, "sqeuclidean") / widths)
        logs += math.lgamma(power) - math.lgamma(self.degrees / 2)
        logs -= size / 2 * np.log(np.pi * widths)
        families = np.unique(np.c_[centres, widths], axis=0, return_inverse=True)[1].ravel()
        own = (softmax(logs, axis=1) * (families[:, None] == families)).sum(axis=1)
        return self.log_targets[some] - logsumexp(logs, axis=1) + math.log(len(centres)), own


def weigh_evidence(rounds: Iterable[Proposals]) -> Evidence | None:
    """Estimate the log evidence and its standard error, unless the proposals cover too little."""
    logs, own = map(np.concatenate, zip(*(each.weigh() for each in rounds), strict=True))
    return _estimate(logs, own)


def from_weights(rounds: Sequence[Floats]) -> Evidence | None:
    """Estimate it from the log weights of draws that no single particle has proposed."""
    if not rounds:
        return None
    logs = np.concatenate(rounds)
    return _estimate(logs, np.full(len(logs), _MISSED_PARTICLES / len(rounds[0])))


def _estimate(logs: Floats, own: Floats) -> Evidence | None:
    if not np.isfinite(logs).any():
        return None
    weights = softmax(logs)
    squares = float(np.square(weights).sum())
    # About as much of the posterior lies near no particle as lies near only one (Good and Turing).
    unseen = float(weights @ own)
    if 1 / squares < _FEWEST_EFFECTIVE or unseen > _LARGEST_UNSEEN:
        return None
    error = math.sqrt(max(squares - 1 / len(logs), 0)) + unseen
    return Evidence(float(logsumexp(logs)) - math.log(len(logs)), error)
