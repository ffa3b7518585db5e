"""Places: the coordinates in which the prior is a standard normal, so that no step leaves it."""

import numpy as np
from scipy.special import ndtri

from prefect_ensemble.methods.protocol import Floats

FARTHEST = 8.0
"""In deviations of the prior. Beyond it a share cannot be told from 1."""


def places_of(points: Floats) -> Floats:
    return np.asarray(ndtri(points).clip(-FARTHEST, FARTHEST))
