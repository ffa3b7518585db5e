"""Uniform samples without replacement, as a pure function of uniform draws.

This is Floyd's algorithm. To choose k of d places, step j takes a place up to d - k + j at random,
or place d - k + j itself if that one is taken. It needs k draws whatever d is, so a client can send
them before it knows the degree. adjacency.lua does the same arithmetic in the same doubles, which
is why both back ends choose alike: change neither without the other.
"""

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.graph.arrays import Ids

Draws = NDArray[np.float64]


def choose_places(lengths: Ids, draws: Draws) -> Ids:
    """For each list, k distinct places in rising order, from its row of k draws in [0, 1)."""
    k = draws.shape[1]
    steps = np.arange(k)
    lowest_spare = lengths[:, None] - k
    spare = lowest_spare + steps
    proposed = (draws * (spare + 1)).astype(np.int64)
    chosen = np.sort(proposed, axis=1)
    # Where no place is proposed twice, every proposal stands.
    clash = np.unique(np.nonzero(chosen[:, 1:] == chosen[:, :-1])[0])
    refused = _refused(proposed[clash], lowest_spare[clash])
    chosen[clash] = np.sort(np.where(refused, spare[clash], proposed[clash]), axis=1)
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
