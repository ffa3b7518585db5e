"""The command line, the flow, and the examples in the docs."""

import json
import re
import shlex
import shutil

import pytest

from prefect_ensemble.cli import main
from prefect_ensemble.errors import InputError
from prefect_ensemble.graph import open_graph
from tests.conftest import ROOT

MANUAL = ROOT / "docs/reference/graphs.md"


def test_load_info_and_drop(write, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("9 a b\n9 b a\n"), write("id,age\na,1.5\nb,2\n", "nodes.csv")
    reading = ["--undirected", "--columns", "time,source,target", "--node-features", "nodes.csv"]
    assert main(["graph", "load", "edges.txt", "g", "--json", *reading]) == 0
    loaded = capsys.readouterr()
    assert re.search(r"reading edges.txt.*100%", loaded.err)
    assert json.loads(loaded.out) == {
        "nodes": 2,
        "edges": 1,
        "directed": False,
        "node_features": {"age": "float64", "original_id": "text"},
        "edge_features": {"time": "int64"},
        "digest": open_graph("g").digest,
    }
    assert main(["graph", "info", "edges.txt", "--json", *reading]) == 0
    assert capsys.readouterr().out == loaded.out
    assert [main(["graph", action, "g"]) for action in ("drop", "drop", "info")] == [0, 2, 2]
    assert main(["graph", "load", "edges.txt", "g"]) == 2
    assert "--directed or --undirected" in capsys.readouterr().err


def test_the_flow_loads_and_shows_progress(prefect_api, write, tmp_path):
    from prefect import get_client
    from prefect.client.schemas.filters import ArtifactFilter

    from prefect_ensemble.flows.graph import load_graph

    state = load_graph(
        str(write("0 1\n1 2\n")), str(tmp_path / "g"), directed=False, return_state=True
    )
    assert state.result() == open_graph(tmp_path / "g").summary()
    of_run = ArtifactFilter(flow_run_id={"any_": [state.state_details.flow_run_id]})
    with get_client(sync_client=True) as client:
        bars = {bar.description: bar.data for bar in client.read_artifacts(artifact_filter=of_run)}
    assert bars == {"reading edges.txt": 100, "sorting": 100, "listing successors": 100}
    with pytest.raises(InputError, match="must hold no password"):
        load_graph("absent.txt", "redis://:secret@127.0.0.1", name="g")


@pytest.mark.xdist_group("redis")
def test_the_manuals_commands(redis_server, tmp_path, monkeypatch, capsys):
    shutil.copy(ROOT / "deployments" / "network_sir" / "contacts.txt", tmp_path)
    monkeypatch.chdir(tmp_path)
    [session] = re.findall(r"```console\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    for step in session.split("$ prefect-ensemble ")[1:]:
        command, _, output = step.partition("\n")
        assert main(shlex.split(command.replace("redis://localhost:6379", redis_server.url))) == 0
        assert capsys.readouterr().out == output
