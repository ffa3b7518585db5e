import itertools
import math
from collections import Counter

import networkx as nx
import numpy as np
import pytest
from scipy.stats import chisquare

from prefect_ensemble.graph import open_graph, sampling
from prefect_ensemble.graph.sampling import choose_places


@pytest.mark.parametrize(("length", "k"), [(2, 1), (5, 2), (6, 4), (7, 6), (8, 5)])
@pytest.mark.parametrize("stepwise_up_to", [0, 99])
def test_every_subset_comes_from_equally_many_draws(length, k, stepwise_up_to, monkeypatch):
    """Exact: one draw from the middle of every interval that leads to a different proposal."""
    monkeypatch.setattr(sampling, "STEPWISE_UP_TO", stepwise_up_to)
    choices = [(np.arange(n) + 0.5) / n for n in range(length - k + 1, length + 1)]
    draws = np.array(list(itertools.product(*choices)))
    subsets = Counter(map(tuple, choose_places(np.full(len(draws), length), draws).tolist()))
    assert subsets == dict.fromkeys(itertools.combinations(range(length), k), math.factorial(k))


def test_the_largest_draw_stays_inside_the_list():
    lengths = np.array([3, 1000, 2**31 - 1])
    places = choose_places(lengths, np.full((3, 1), np.nextafter(1, 0)))
    assert places.ravel().tolist() == (lengths - 1).tolist()


def test_each_of_100_neighbours_is_equally_likely(stored):
    graph = stored(nx.star_graph(100))
    sample = graph.sample_successors(np.zeros(5000, int), 10, rng=np.random.default_rng(0))
    counts = np.bincount(sample.nodes, minlength=101)[1:]
    # Without replacement the counts vary less than multinomial ones, by the factor 90/99.
    assert 61 < chisquare(counts).statistic * 99 / 90 < 148  # The central 99.8% for 99 degrees.


@pytest.mark.parametrize("k", [0, 1, 5, 40, 10**12])
def test_samples_are_distinct_neighbours_and_the_same_on_every_back_end(stored, k):
    peer = nx.DiGraph(nx.scale_free_graph(300, seed=3))
    assert max(degree for _, degree in peer.in_degree) > 40
    nodes = np.random.default_rng(1).permutation(600) % 300
    graph, embedded = stored(peer), open_graph(peer)
    for method, adjacency in [("sample_successors", peer.succ), ("sample_predecessors", peer.pred)]:
        rng, twin = np.random.default_rng(7), np.random.default_rng(7)
        sample = getattr(graph, method)(nodes, k, rng=rng, edge_ids=True)
        for node, chosen in zip(nodes, sample, strict=True):
            assert len(chosen) == len(set(chosen) & set(adjacency[node]))
            assert len(chosen) == min(k, len(adjacency[node]))
        far_ends = graph.edges(sample.edge_ids)[method == "sample_successors"]
        np.testing.assert_array_equal(far_ends, sample.nodes)
        np.testing.assert_array_equal(
            sample.nodes, getattr(embedded, method)(nodes, k, rng=twin).nodes
        )
        assert rng.random() == twin.random()
