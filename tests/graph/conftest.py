import os
import uuid
from unittest import mock

import pytest

from prefect_ensemble.graph import load_graph, open_graph, scratch
from tests.graph import servers


@pytest.fixture(autouse=True)
def graph_cache(tmp_path):
    """An empty cache, and no password left in the environment by another test."""
    with mock.patch.dict(os.environ, PREFECT_ENSEMBLE_GRAPH_CACHE=str(tmp_path / "cache")):
        os.environ.pop("PREFECT_ENSEMBLE_REDIS_PASSWORD", None)
        yield tmp_path / "cache"


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a small graph take the paths of one that is larger than memory."""
    monkeypatch.setattr(scratch, "BLOCK_BYTES", 256)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with servers.Server(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def redis_cluster(tmp_path_factory):
    with servers.cluster(tmp_path_factory.mktemp("cluster")) as members:
        yield members


@pytest.fixture
def name():
    return uuid.uuid4().hex


_shares_redis = pytest.mark.xdist_group("redis")


@pytest.fixture(
    params=[
        "embedded",
        pytest.param("redis", marks=_shares_redis),
        pytest.param("cluster", marks=_shares_redis),
    ]
)
def stored(request, name):
    """`open_graph`, by way of each back end in turn."""
    if request.param == "embedded":
        return open_graph
    if request.param == "redis":
        url = request.getfixturevalue("redis_server").url
    else:
        url = request.getfixturevalue("redis_cluster")[0].url

    def through_redis(source, **options):
        load_graph(source, url, name=name, **options)
        return open_graph(url, name=name)

    return through_redis


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="edges.txt"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file
