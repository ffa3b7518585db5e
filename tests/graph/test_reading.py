"""Files as people publish them give the same graph, or a message that names the doubt."""

import bz2
import gzip
import lzma
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph import load_graph, open_graph

PLAIN = "0 1\n1 2\n2 0\n2 3\n"
WEIGHTED = [(0, 1, 0.5), (1, 2, 2.0), (2, 0, -1.25)]


def edges_of(graph):
    """Edges by their original ids, each with its features in order of name."""
    ids = np.arange(graph.num_nodes)
    if "original_id" in graph.node_schema:
        ids = graph.node_features("original_id")
    columns = [ids[ends] for ends in graph.edges()]
    columns += [graph.edge_features(name) for name in graph.edge_schema]
    return list(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "# Nodes: 4\n% more\n\n0\t1\n1\t2\n# midway\n2\t0\n2\t3",
        "source,target\r\n0,1\r\n1,2\r\n2,0\r\n2,3\r\n,\r\n",
        "Target;Source\n1;0\n2;1\n0;2\n3;2\n",
        'Contacts in May,\n\n"who","whom"\n"0", "1"\n1,2\n2,0\n2,3\n',
        ",source,target\n0,0,1\n1,1,2\n2,2,0\n3,2,3\n",
        "from to\n0 1\n1 2\nfrom to\n2 0\n2 3\n",
        "0,1,\n1,2,\n2,0,\n2,3,\n",
        "  0   1\n1\t2  # close\n2 0\r2 3 \n",
        "2 3\n2 0\n0 1\n1 2\n0 1\n",
        "0 1 {}\n1 2 {}\n2 0 {}\n2 3 {}\n",
        "0.0 1.0\n1.0 2.0\n2.000000000000000000e+00 0.000000000000000000e+00\n2 3\n",
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        b"# caf\xe9\n" + PLAIN.encode(),
        gzip.compress(PLAIN.encode(), mtime=0),
        bz2.compress(PLAIN.encode()),
        lzma.compress(PLAIN.encode()),
    ],
)
def test_spellings_of_one_graph(write, content):
    graph = open_graph(write(content), directed=True)
    assert edges_of(graph) == [(0, 1), (1, 2), (2, 0), (2, 3)]
    assert graph == open_graph(nx.DiGraph([(0, 1), (1, 2), (2, 0), (2, 3)]))


@pytest.mark.parametrize(
    "content",
    [
        "0 1 0.5\n1 2 2\n2 0 -1.25\n",
        "0 1\t.5\n1 2\t2e0\n2 0\t-1.25\n",
        "0;1;0,5\n1;2;2\n2;0;-1,25\n",
        "0 1 0,5\n1 2 2,0\n2 0 -1,25\n",
        "weight,src,dst\n0.5,0,1\n2,1,2\n-1.25,2,0\n",
        "# weight from to\n0.5 0 1\n2 1 2\n-1.25 2 0\n",
        "0 1 {'weight': 0.5}\n1 2 {'weight': 2}\n2 0 {'weight': -1.25}\n",
    ],
)
def test_spellings_of_weights(write, content):
    graph = open_graph(write(content), directed=True)
    assert (list(graph.edge_schema), edges_of(graph)) == (["weight"], WEIGHTED)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1 2\n2 3\n", {}, [(1, 2), (2, 3)]),
        (f"{2**62 + 1} 7\n", {}, [(2**62 + 1, 7)]),
        (f"{10**20 + 1} {10**20}\n", {}, [(str(10**20 + 1), str(10**20))]),
        ("007 7\n", {}, [("007", "7")]),
        ("0704.10 0704.1\n", {}, [("0704.10", "0704.1")]),
        ("ann bob\nbob C#\n", {}, [("ann", "bob"), ("bob", "C#")]),
        (
            'New York,"Paris, TX"\nNA,New York\n',
            {},
            [("NA", "New York"), ("New York", "Paris, TX")],
        ),
        ('"#a" b\nb "#a"\n', {}, [("#a", "b"), ("b", "#a")]),
        ("a Zoe\u0308\nZo\xeb a\n", {}, [("Zo\xeb", "a"), ("a", "Zo\xeb")]),
        ("a b\nc d\n", {"header": False}, [("a", "b"), ("c", "d")]),
        ("0,1\n5,6\n", {"header": True}, [(5, 6)]),
        ("1 2\n3 x\n", {"as_text": ["ids"]}, [("1", "2"), ("3", "x")]),
        ("src,dst,start,end\n1,2,10,20\n", {}, [(1, 2, 20, 10)]),
        ("start,end,u,v\n10,20,1,2\n", {}, [(1, 2, 20, 10)]),
        ("time,start,end\n10,1,2\n", {}, [(1, 2, 10)]),
        ("from,to,source\nA,B,survey\n", {}, [("A", "B", "survey")]),
        ("i,j,target,source\n7,8,2,1\n", {}, [(1, 2, 7, 8)]),
        ("20 0 1\n", {"columns": ["time", "source", "target"]}, [(0, 1, 20)]),
        ("0 1 7\n0 1 5\n", {"multigraph": True}, [(0, 1, 7), (0, 1, 5)]),
    ],
)
def test_ids_and_options(write, content, options, expected):
    assert edges_of(open_graph(write(content), directed=True, **options)) == expected


def test_types_are_decided_by_the_whole_file(write, small_blocks):
    rows = [(str(i), str(i + 1), i) for i in range(100)] + [("0", "007", 0.5)]
    graph = open_graph(write("".join(f"{u} {v} {w}\n" for u, v, w in rows)), directed=True)
    assert edges_of(graph) == sorted(rows)


def test_an_undirected_edge_listed_both_ways_is_one_edge(write):
    assert edges_of(open_graph(write("1 0 3\n0 1 3\n"), directed=False)) == [(0, 1, 3)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (PLAIN, {"directed": None}, "'directed: true' or 'directed: false'"),
        (PLAIN, {"direction": True}, "Did you mean 'directed'"),
        (PLAIN, {"directed": "sideways"}, "'directed' cannot be 'sideways'"),
        (PLAIN, {"num_nodes": 3}, "node 3, which is not among the graph's 3 nodes"),
        (PLAIN, {"num_nodes": 2**31}, "the limit is 2,147,483,647"),
        (PLAIN, {"columns": ["source"]}, "each of the 2 columns"),
        (PLAIN, {"as_text": ["id"]}, "Did you mean 'ids'"),
        (PLAIN, {"node_features": {"x": [1, 2]}}, "2 rows for 4 nodes"),
        (PLAIN, {"edge_features": {"x": [1, 2]}}, "2 rows for 4 listed edges"),
        (PLAIN, {"node_features": {"x": [[1], [], [], []]}}, "rows of one shape"),
        (PLAIN, {"node_features": "absent.csv"}, "Cannot read .*absent.csv"),
        (PLAIN * 30 + "4\n", {}, "line 121 has 1 cells for 2"),
        (PLAIN + "4 5 6\n", {}, "line 5 has 3 cells, but the table has 2"),
        ("4\n" + PLAIN, {}, "line 1 has one field"),
        (PLAIN + "Total 4\n", {}, "mostly numbers, but one is 'Total'"),
        ("#a b\nb #a\n", {}, "id '#a'.*double quotes"),
        (PLAIN, {"node_features": [1, 2, 3, 4]}, "mapping from names to arrays"),
        ("0,1\n2,\n", {}, "lacks a node id"),
        ("a b\nc d\n", {}, "could be a header or an edge"),
        ("who,whom,start,end\n1,2,3,4\n", {}, "'who' and 'whom', or 'start' and 'end'"),
        ("u,v,from,to\n1,2,3,4\n", {}, "could be 'from' and 'to', or 'u' and 'v'"),
        ("%%MatrixMarket matrix coordinate real general\n4 4 1\n1 2 5\n", {}, "ending .mtx"),
        (PLAIN, {"node_features": {"x": np.ma.masked_less([1, -9, 3, 4], 0)}}, "masked values"),
        (PLAIN, {"node_features": {"x": pd.Series({3: 3, 0: 0, 1: 1, 2: 2})}}, "sort_index"),
        ("# nothing\n", {}, "lists no edges"),
        ("0:1\n", {}, "has one field"),
        ("u,v,w,w\n0,1,2,3\n", {}, "2 columns called 'w'"),
        ("5 9 1\n5 9 2\n", {}, r"\(5, 9\) is listed twice, with 'weight' 1 and 2"),
        ("0;1;1,500\n", {}, "decimals or thousands"),
        ("0;1;1.500\n1;2;7\n", {}, "decimals or thousands"),
        ("u;v;n\n0;1;1.5\n1;2;2,5\n", {}, "'2,5' is not a number with a decimal point"),
        ("0 1 2\n1 2 -9999\n", {}, "'weight' holds -9999"),
        ("0 1 2\n1 2 3kg\n", {}, "weight '3kg'"),
        ("u v n\n0 1 2\n1 2 3\n2 3 l\n", {}, r"one is 'l'.*as_text: \[n\]"),
        ("Анна Борис\n".encode("cp1251"), {}, "give its encoding"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-9], {}, "file is whole"),
    ],
)
def test_refusals(write, small_blocks, content, options, message):
    with pytest.raises(InputError, match=message):
        open_graph(write(content), **{"directed": True, **options})


def test_feature_tables_are_matched_by_id(write, small_blocks):
    write(
        "age,id,zip,ill\n30,cy,01234,TRUE\n,ann,99999,FALSE\n7,di,00001,false\n5,bo,1,true\n",
        "n.csv",
    )
    write("source,target,place\nbo,cy,work\nbo,ann,home\n", "e.csv")
    path = write("ann bo 2\ncy bo 3\nann bo 2\n")
    graph = open_graph(path, directed=False, node_features="n.csv", edge_features="e.csv")
    assert edges_of(graph) == [("ann", "bo", "home", 2), ("bo", "cy", "work", 3)]
    assert graph.out_degree(graph.find_nodes(["di", "bo"])).tolist() == [0, 2]
    np.testing.assert_array_equal(graph.node_features("age"), [np.nan, 5, 30, 7])
    assert graph.node_features("zip").tolist() == ["99999", "1", "01234", "00001"]
    assert graph.node_features("ill").tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    ("option", "table", "message"),
    [
        ("node_features", "id,x\n0,1\n1,1\n", "0 rows for the node 2"),
        ("node_features", "id,x\n0,1\n1,1\n1,2\n2,1\n", "2 rows for the node 1"),
        ("node_features", "0,1\n1,1\n2,1\n", "needs a header"),
        ("edge_features", "u,v,x\n0,1,1\n", r"table of edge features lacks the edge \(1, 2\)"),
        ("edge_features", "u,v,x\n0,1,1\n1,2,1\n2,0,1\n", r"graph lacks the edge \(2, 0\)"),
        ("edge_features", "u,v,weight\n0,1,1\n1,2,1\n", "already has a feature 'weight'"),
    ],
)
def test_tables_that_do_not_fit(write, option, table, message):
    with pytest.raises(InputError, match=message):
        open_graph(write("0 1 5\n1 2 5\n"), directed=True, **{option: write(table, "t.csv")})


def test_arrays_in_files_follow_the_listed_edges(write, tmp_path):
    np.save(tmp_path / "x.npy", np.array([[1, 2], [3, 4]], ">i2"))
    graph = open_graph(write("1 0\n0 1\n"), directed=True, edge_features={"x": "x.npy"})
    assert edges_of(graph) == [(0, 1, [3, 4]), (1, 0, [1, 2])]


def test_sparse_matrices(tmp_path):
    rows, columns, weights = zip(*WEIGHTED, (3, 3, 0.0), strict=True)
    matrix = scipy.sparse.coo_array((weights, (rows, columns)), shape=(5, 5))
    scipy.sparse.save_npz(tmp_path / "m.npz", matrix)
    scipy.io.mmwrite(tmp_path / "m.mtx", matrix)
    shouted = (tmp_path / "m.mtx").rename(tmp_path / "M.MTX")
    for source in (matrix, matrix.tolil(), tmp_path / "m.npz", shouted):
        graph = open_graph(source)
        assert (graph.num_nodes, graph.directed, edges_of(graph)) == (5, True, WEIGHTED)
    assert edges_of(open_graph(matrix + matrix.T)) == [(0, 1, 0.5), (0, 2, -1.25), (1, 2, 2.0)]
    assert open_graph(matrix + matrix.T, multigraph=True).num_edges == 3
    with pytest.raises(InputError, match="must be square"):
        open_graph(scipy.sparse.eye_array(2, 3))


def test_networkx_graphs():
    peer = nx.les_miserables_graph()
    expected = sorted((*sorted([u, v]), w) for u, v, w in peer.edges(data="weight"))
    assert edges_of(open_graph(peer)) == expected
    assert open_graph(peer, directed=True).num_edges == 2 * len(expected)
    peer.add_edge("Valjean", "Hugo")
    with pytest.raises(InputError, match="1 of the 255 edges lack the attribute 'weight'"):
        open_graph(peer)
    with pytest.raises(InputError, match="look the same as text"):
        open_graph(nx.Graph([(1, "1")]))


def test_node_features_never_land_on_other_nodes(write):
    ages = pd.Series({9: 90, 5: 50})
    graph = open_graph(write("9 5\n"), directed=True, node_features={"age": ages.sort_index()})
    assert graph.node_features("age", graph.find_nodes([9, 5])).tolist() == [90, 50]
    with pytest.raises(InputError, match="set_node_attributes"):
        open_graph(nx.Graph([(9, 5)]), node_features={"age": [90, 50]})


@pytest.mark.parametrize("typed", ["redis:/localhost:6379", "redis//localhost", "127.0.0.1:6379"])
def test_a_mistyped_address_makes_no_folder(write, tmp_path, monkeypatch, typed):
    source = write(PLAIN)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="looks like a server"):
        load_graph(source, typed, directed=True)
    assert list(tmp_path.iterdir()) == [source]


PEAKS = """
import sys, tracemalloc
from prefect_ensemble.graph import scratch
from prefect_ensemble.graph import load_graph

scratch.BLOCK_BYTES = 1 << 16
for path in sys.argv[1:]:
    tracemalloc.start()
    load_graph(path, "graph", directed=False, multigraph=True)
    print(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_the_edges(tmp_path):
    counts = [1_000, 20_000, 140_000]  # the first pays for the imports
    for count in counts:
        edges = np.random.default_rng(0).integers(1000, size=(count, 3))
        np.savetxt(tmp_path / f"{count}.txt", edges, "%d")
    # In a process of its own: tracemalloc would count what other tests' threads allocate.
    command = [sys.executable, "-c", PEAKS, *(f"{count}.txt" for count in counts)]
    _, few, many = map(int, subprocess.check_output(command, cwd=tmp_path).split())
    # One more array of 32-bit ids in memory would add 4 bytes an edge.
    assert many - few < 4 * 120_000
