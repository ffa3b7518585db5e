"""A handle keeps its version, and a reader sees a whole graph or none."""

import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import networkx as nx
import psutil
import pytest

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph import (
    GraphUnavailableError,
    drop_graph,
    folder,
    load_graph,
    open_graph,
)


@pytest.fixture(params=["folder", pytest.param("redis", marks=pytest.mark.xdist_group("redis"))])
def place(request, tmp_path, name):
    """A destination, and the options that go with it."""
    if request.param == "folder":
        return tmp_path / "graph", {}
    return request.getfixturevalue("redis_server").url, {"name": name}


def in_new_process(graph, expression):
    code = f"import pickle, sys; graph = pickle.load(sys.stdin.buffer); print({expression})"
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(graph), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


@pytest.mark.slow
def test_a_small_handle_reopens_its_own_version_in_another_process(place):
    where, named = place
    first = load_graph(nx.path_graph(5000), where, **named)
    load_graph(nx.star_graph(3), where, **named)
    assert len(pickle.dumps(first)) < 1000
    assert in_new_process(first, "graph.successors([9]).nodes, 'prefect' in sys.modules") == (
        "[ 8 10] False"
    )
    assert open_graph(where, **named).num_nodes == 4


def test_dropping(place):
    where, named = place
    first = pickle.dumps(load_graph(nx.path_graph(5), where, **named))
    second = load_graph(nx.star_graph(3), where, **named)
    assert drop_graph(where, keep_current=True, **named) == 1
    assert open_graph(where, **named).out_degree().tolist() == second.out_degree().tolist()
    with pytest.raises(GraphUnavailableError, match="was dropped"):
        pickle.loads(first).successors([0])
    assert [drop_graph(where, **named), drop_graph(where, **named)] == [1, 0]
    with pytest.raises(InputError, match="no graph"):
        open_graph(where, **named)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_load_killed_at_any_stage_leaves_the_old_version(place, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    where, named = place
    old, new = nx.path_graph(9), nx.cycle_graph(150, nx.DiGraph)
    load_graph(old, where, **named)

    def load_until(fatal_report):
        reports = count()

        def progress(stage, share):
            if next(reports) == fatal_report:
                os.kill(os.getpid(), signal.SIGKILL)

        load_graph(new, where, progress=progress, **named)

    for fatal_report in count():
        loader = multiprocessing.get_context("fork").Process(target=load_until, args=[fatal_report])
        loader.start()
        loader.join()
        if loader.exitcode != -signal.SIGKILL:
            break
        assert open_graph(where, **named).out_degree().tolist() == [1, *[2] * 7, 1]
    assert (loader.exitcode, fatal_report > 4) == (0, True)
    assert open_graph(where, **named).predecessors(range(150)).nodes.tolist() == [149, *range(149)]


def test_the_digest_follows_the_content_alone(stored, write):
    base = stored(write("0 1 5\n1 2 5\n"), directed=True)
    assert (
        base.digest == open_graph(write("u,v,weight\n1,2,5\n0,1,5", "b.csv"), directed=True).digest
    )
    others = [
        open_graph(write("0 1 5\n1 2 5\n"), directed=False),
        open_graph(write("0 1 5\n1 2 5\n"), directed=True, num_nodes=4),
        open_graph(write("0 1 5\n2 1 5\n"), directed=True),
        open_graph(write("0 1 5\n1 2 6\n"), directed=True),
        open_graph(write("0 1 5\n1 3 5\n"), directed=True),
        open_graph(write("u v cost\n0 1 5\n1 2 5\n"), directed=True),
    ]
    assert len({graph.digest for graph in [base, *others]}) == 7


def test_racing_readers_build_a_file_once(write, monkeypatch):
    builds, build_from = [], folder.build_from
    monkeypatch.setattr(folder, "build_from", lambda *a: builds.append(a) or build_from(*a))
    path = write("0 1\n")
    with ThreadPoolExecutor(4) as pool:
        graphs = set(pool.map(lambda _: open_graph(path, directed=True), range(8)))
    assert (len(graphs), len(builds)) == (1, 1)


def test_an_edited_feature_table_is_a_new_graph(write):
    for age in (1, 2):
        table = write(f"id,age\n0,{age}\n", "nodes.csv")
        graph = open_graph(write("0 0\n"), directed=True, node_features=table)
        assert graph.node_features("age").tolist() == [age]


def test_a_lost_cache_is_built_again_but_never_from_other_content(write, graph_cache):
    handle = pickle.dumps(open_graph(write("0 1\n"), directed=True))
    shutil.rmtree(graph_cache)
    assert pickle.loads(handle).num_edges == 1
    assert drop_graph(write("1 0\n")) == 1
    with pytest.raises(GraphUnavailableError):
        pickle.loads(handle).successors([0])


def test_workers_map_the_files_and_do_not_copy_them(tmp_path):
    graph = load_graph(nx.path_graph(9), tmp_path / "graph")
    mapped = {region.path for region in psutil.Process().memory_maps()}
    assert str(tmp_path / "graph" / graph.digest / "out.neighbours") in mapped


def test_damaged_and_future_folders_are_refused(tmp_path):
    digest = load_graph(nx.path_graph(9), tmp_path / "graph").digest
    cut, future = (shutil.copytree(tmp_path / "graph", tmp_path / name) for name in "ab")
    os.truncate(cut / digest / "out.neighbours", 8)
    (future / digest / "manifest.json").write_text('{"format_version": 2}')
    with pytest.raises(GraphUnavailableError, match="cut short"):
        open_graph(cut)
    with pytest.raises(InputError, match="has format 2"):
        open_graph(future)


def test_other_peoples_folders_are_left_alone(write, tmp_path):
    precious = write("0 1\n")
    with pytest.raises(InputError, match="holds other files"):
        load_graph(precious, tmp_path, directed=True)
    assert (drop_graph(tmp_path), list(tmp_path.iterdir())) == (0, [precious])


def test_a_declared_direction_is_checked(place):
    where, named = place
    load_graph(nx.path_graph(3), where, **named)
    with pytest.raises(InputError, match="was loaded as undirected"):
        open_graph(where, directed=True, **named)
