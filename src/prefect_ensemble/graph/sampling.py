"""Uniform samples without replacement, as a pure function of uniform draws.

This is Floyd's algorithm. To choose k of d places, step j takes a place up to d - k + j at random,
or place d - k + j itself if that one is taken. It needs k draws whatever d is, so a client can send
them before it knows the degree. adjacency.lua does the same arithmetic in the same doubles, which
is why both back ends choose alike: change neither without the other.
"""

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.graph.arrays import Ids

Uniforms = NDArray[np.float64]

# Up to here, a pass over the batch for each step is faster than sorting every list's proposals.
STEPWISE_UP_TO = 32


def choose_places(lengths: Ids, draws: Uniforms) -> Ids:
    """For each list, k distinct places in rising order, from its row of k draws in [0, 1)."""
    k = draws.shape[1]
    spare = np.arange(k)[:, None] + (lengths - k)
    places = (np.ascontiguousarray(draws.T) * (spare + 1)).astype(np.int64)
    if k <= STEPWISE_UP_TO:
        for step in range(1, k):
            taken = (places[:step] == places[step]).any(axis=0)
            places[step] = np.where(taken, spare[step], places[step])
    else:
        places = np.where(_refused(places.T, spare[0, :, None]).T, spare, places)
    chosen: Ids = places.T.copy()
    chosen.sort()
    return chosen


def _refused(proposed: Ids, lowest_spare: Ids) -> NDArray[np.bool_]:
    """Which steps find their place taken, worked out for all steps at once."""
    lists, k = proposed.shape
    row_starts = np.arange(lists)[:, None] * k
    order = (np.argsort(proposed, axis=1, kind="stable") + row_starts).reshape(lists, k)
    in_order = proposed.ravel()[order]
    refused = np.zeros(lists * k, bool)
    refused[order[:, 1:]] = in_order[:, 1:] == in_order[:, :-1]

    # A place is also taken if it is the spare of a refused step. Such chains are about log k long.
    spare_of_step = proposed - lowest_spare
    dependants = np.flatnonzero(spare_of_step >= 0)
    causes = (spare_of_step + row_starts).ravel()[dependants]
    while len(newly_refused := dependants[refused[causes] & ~refused[dependants]]):
        refused[newly_refused] = True
    return refused.reshape(lists, k)
