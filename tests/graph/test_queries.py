"""Every back end answers as NetworkX does."""

import pickle

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph import open_graph


def listed(neighbours):
    return [nodes.tolist() for nodes in neighbours]


def assert_agrees(graph, peer):
    assert (graph.num_nodes, graph.num_edges) == (len(peer), peer.number_of_edges())
    assert graph.directed == peer.is_directed()
    nodes = np.random.default_rng(0).permutation(np.tile(np.arange(len(peer)), 2))
    both_ways = peer.to_directed(as_view=True)
    sources, targets = graph.edges()
    expected = sorted(edge if graph.directed else tuple(sorted(edge)) for edge in peer.edges())
    assert list(zip(sources.tolist(), targets.tolist(), strict=True)) == expected

    for ask, degree, view, far_end in [
        (graph.successors, graph.out_degree, both_ways.out_edges, 1),
        (graph.predecessors, graph.in_degree, both_ways.in_edges, 0),
    ]:
        by_node = [sorted(edge[far_end] for edge in view(node)) for node in range(len(peer))]
        lists = ask(nodes, edge_ids=True)
        assert listed(lists) == [by_node[node] for node in nodes]
        assert degree().tolist() == [len(neighbours) for neighbours in by_node]
        ends = np.array([np.repeat(nodes, lists.counts), lists.nodes])[:: 1 if far_end else -1]
        ends = ends if graph.directed else np.sort(ends, axis=0)
        np.testing.assert_array_equal([sources[lists.edge_ids], targets[lists.edge_ids]], ends)
        assert len(np.unique(lists.edge_ids)) == graph.num_edges


@pytest.mark.slow
@pytest.mark.xdist_group("redis")
@pytest.mark.parametrize("stored", ["embedded", "redis"], indirect=True)
@settings(max_examples=15)
@given(
    kind=st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph]),
    edges=st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=60),
)
def test_graphs_with_loops_repeats_and_lone_nodes(stored, small_blocks, write, kind, edges):
    peer = nx.empty_graph(12, kind)
    peer.add_edges_from(edges)
    path = write("".join(f"{u} {v}\n" for u, v in edges))
    graph = stored(path, directed=peer.is_directed(), multigraph=peer.is_multigraph(), num_nodes=12)
    assert_agrees(graph, peer)


@pytest.mark.slow
def test_a_graph_with_hubs(stored):
    peer = nx.scale_free_graph(2000, seed=1)
    assert_agrees(stored(peer), peer)


def test_a_graph_with_no_nodes(stored):
    assert_agrees(stored(nx.Graph()), nx.Graph())


@pytest.mark.slow
def test_a_real_network_from_an_edge_list_with_comments(stored, write):
    peer = nx.convert_node_labels_to_integers(nx.les_miserables_graph())
    edges = "\n".join(nx.generate_edgelist(peer, data=False))
    path = write(f"# Characters who appear together\n# Nodes: 77 Edges: 254\n{edges}\n")
    graph = stored(path, directed=False)
    assert (graph.num_nodes, graph.num_edges, graph.out_degree().max()) == (77, 254, 36)
    assert_agrees(graph, nx.read_edgelist(path, nodetype=int))


def test_lists_index_like_a_sequence(stored):
    graph = stored(nx.DiGraph([(0, 1), (0, 2), (2, 1)]))
    lists = graph.successors([1, 0, 2])
    assert (len(lists), lists[0].tolist(), lists[1].tolist(), lists[-1].tolist()) == (
        3,
        [],
        [1, 2],
        [1],
    )
    assert lists.edge_ids is None
    assert listed(graph.successors([])) == []
    assert listed(graph.successors(np.uint8(2))) == [[1]]
    with pytest.raises(IndexError):
        lists[3]


def test_features_keep_their_type_and_shape(stored, small_blocks):
    count, rng = 300, np.random.default_rng(0)
    features = {
        "flag": rng.random(count) < 0.5,
        "tensor": rng.random((count, 2, 3)).astype(np.float32),
        "phase": rng.random(count) * 1j,
        "huge": np.arange(count, dtype=np.uint64) + np.uint64(2**63),
        "day": np.datetime64("2020-01-01") + np.arange(count),
        "../city": np.array(["Zürich", "", "東京"] * 100),
        "record": np.array([(i, (i, -i)) for i in range(count)], [("a", "i2"), ("b", "f8", 2)]),
    }
    graph = stored(
        nx.cycle_graph(count, nx.DiGraph), node_features=features, edge_features=features
    )
    ids = [299, 0, 150, 0]
    for name, values in features.items():
        assert (
            graph.node_schema[name] == graph.edge_schema[name] == (values.dtype, values.shape[1:])
        )
        np.testing.assert_array_equal(graph.node_features(name, ids), values[ids], strict=True)
        np.testing.assert_array_equal(graph.edge_features(name), values, strict=True)
        np.testing.assert_array_equal(graph.node_features(name, []), values[:0], strict=True)


@pytest.mark.parametrize("directed", [False, True])
def test_subgraphs_are_renumbered_with_their_features(stored, directed):
    peer = nx.gnm_random_graph(40, 300, seed=2, directed=directed)
    peer.add_edge(7, 7)
    nx.set_node_attributes(peer, {node: node * 10 for node in peer}, "age")
    nx.set_edge_attributes(peer, {edge: float(i) for i, edge in enumerate(peer.edges)}, "weight")
    kept = [31, 7, 2, 39, 18, 0, 11, 25]
    expected = nx.relabel_nodes(peer.subgraph(kept), {old: new for new, old in enumerate(kept)})

    subgraph = pickle.loads(pickle.dumps(stored(peer).subgraph(kept)))

    assert_agrees(subgraph, expected)
    assert subgraph.node_features("age").tolist() == [node * 10 for node in kept]
    weights = [expected[u][v]["weight"] for u, v in zip(*subgraph.edges(), strict=True)]
    assert subgraph.edge_features("weight").tolist() == weights
    assert subgraph.digest == open_graph(expected).digest
    assert subgraph.subgraph([]).num_nodes == 0


def test_batches_hold_every_node_once():
    graph = open_graph(nx.path_graph(10))
    assert listed(graph.node_batches(4)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    shuffled = list(graph.node_batches(4, rng=np.random.default_rng(5)))
    assert [len(batch) for batch in shuffled] == [4, 4, 2]
    np.testing.assert_array_equal(
        np.concatenate(shuffled), np.random.default_rng(5).permutation(10)
    )


def test_nodes_are_found_by_their_original_ids(stored, write):
    graph = stored(write("500 -3\n12 500\n"), directed=True)
    assert graph.find_nodes([500, -3, 500]).tolist() == [2, 0, 2]
    with pytest.raises(InputError, match="No node has the original id 13"):
        graph.find_nodes([12, 13])
    with pytest.raises(InputError, match="no None"):
        graph.find_nodes([12, None])
    with pytest.raises(InputError, match=r"no node 500.*find_nodes"):
        graph.successors([500])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda g: g.successors([0, 34]), "no node 34: the graph has 34 nodes"),
        (lambda g: g.in_degree([-1]), "no node -1"),
        (lambda g: g.edges([78]), "no edge 78"),
        (lambda g: g.successors([1.5]), "whole numbers"),
        (lambda g: g.successors([[1]]), r"shape \(1, 1\)"),
        (lambda g: g.successors([True, False]), "flatnonzero"),
        (lambda g: g.node_features("clubs"), "no node feature 'clubs'. Did you mean 'club'"),
        (lambda g: g.edge_features("club"), "no edge feature 'club'"),
        (lambda g: g.subgraph([3, 4, 3]), "Node 3 is given twice"),
        (lambda g: g.node_batches(0), "size must be a whole number of at least 1"),
        (lambda g: g.sample_successors([0], -1, rng=np.random.default_rng()), "k must be"),
        (lambda g: g.sample_successors([0], 1, rng=7), "default_rng"),
    ],
)
def test_bad_questions_are_refused(ask, message):
    with pytest.raises(InputError, match=message):
        ask(open_graph(nx.karate_club_graph()))
