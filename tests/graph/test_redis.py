"""What is particular to Redis: traffic, faults, passwords and TLS."""

import logging
import os
import pickle
import sys
import traceback

import networkx as nx
import numpy as np
import pytest
import redis
import trustme

from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.graph import (
    GraphUnavailableError,
    drop_graph,
    load_graph,
    open_graph,
)
from prefect_ensemble.graph.redis.address import hide_password
from tests.graph.servers import Server
from tests.graph.test_versions import in_new_process

pytestmark = pytest.mark.xdist_group("redis")

PASSWORD = "s3/cr@t#pw"
RING = nx.cycle_graph(3000, nx.DiGraph)


@pytest.fixture
def retries(caplog):
    caplog.set_level(logging.DEBUG, "prefect_ensemble.graph")
    return lambda: [record for record in caplog.records if "retrying" in record.getMessage()]


def test_a_batch_is_one_request_to_each_replica(redis_cluster, name, monkeypatch):
    graph = load_graph(RING, redis_cluster[0].url, name=name)
    graph.successors(range(3000))
    before = [server.script_calls() for server in redis_cluster]
    ports, send = [], redis.Connection.send_packed_command

    def counting_send(connection, *arguments, **options):
        ports.append(connection.port)
        send(connection, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(redis.Connection, "send_packed_command", counting_send)
        assert graph.successors(range(3000)).nodes.tolist() == [*range(1, 3000), 0]

    replicas = [server.port for server in redis_cluster if not server.is_master]
    assert sorted(ports) == sorted(replicas)
    busy = [
        s.port for s, calls in zip(redis_cluster, before, strict=True) if s.script_calls() > calls
    ]
    assert busy == replicas


def test_a_hubs_list_stays_on_the_server(redis_server, name):
    graph = load_graph(nx.star_graph(20_000), redis_server.url, name=name)

    def bytes_sent(ask):
        redis_server.client.config_resetstat()
        ask()
        return redis_server.client.info("stats")["total_net_output_bytes"]

    assert bytes_sent(lambda: graph.successors([0])) > 80_000
    assert bytes_sent(lambda: graph.sample_successors([0], 5, rng=np.random.default_rng(0))) < 200
    assert bytes_sent(lambda: graph.out_degree([0])) < 200


def test_dropping_from_a_cluster_leaves_no_key_and_spares_other_graphs(redis_cluster, name):
    url = redis_cluster[0].url
    load_graph(RING, url, name=name)
    other = load_graph(RING, url, name=f"{name}2")
    assert drop_graph(url, name=name) == 1
    masters = [server for server in redis_cluster if server.is_master]
    assert not any(server.client.keys(f"*:{name}:*") for server in masters)
    assert other.out_degree().sum() == 3000
    with pytest.raises(InputError, match=f"Did you mean '{name}2'"):
        open_graph(url, name=name)


def test_a_lost_page_is_an_error_and_is_never_published(redis_server, name, retries):
    def evict(*_):
        for key in redis_server.client.keys(f"*:{name}:*:out:0"):
            redis_server.client.delete(key)

    with pytest.raises(GraphUnavailableError, match="lost part"):
        load_graph(RING, redis_server.url, name=name, progress=evict)
    with pytest.raises(InputError, match="has no graph"):
        open_graph(redis_server.url, name=name)
    graph = load_graph(RING, redis_server.url, name=name)
    evict()
    with pytest.raises(GraphUnavailableError, match="lost part"):
        graph.successors([0])
    assert not retries()


def test_a_read_waits_for_a_restart_but_not_beyond_the_deadline(tmp_path, retries):
    with Server(tmp_path) as server:
        patient = load_graph(RING, server.url, name="ring")
        hasty = open_graph(server.url, name="ring", retry_for=0.2)
        server.client.save()
        server.kill()
        with pytest.raises(GraphUnavailableError, match=r"did not answer for 0\.2 s"):
            hasty.successors([0])

        def restart_at_the_warning(record):
            return record.levelno < logging.WARNING or server.start()

        logger = logging.getLogger("prefect_ensemble.graph.redis.server")
        logger.addFilter(restart_at_the_warning)
        try:
            assert patient.successors([0]).nodes.tolist() == [1]
        finally:
            logger.removeFilter(restart_at_the_warning)


def test_a_full_server_is_not_retried(tmp_path, retries):
    full = Server(tmp_path, "--maxmemory", "1")
    with full, pytest.raises(EnsembleError, match=r"refused a command: .*maxmemory") as refusal:
        load_graph(RING, full.url, name="ring")
    assert len(str(refusal.value)) < 300
    assert not retries()


@pytest.mark.slow
def test_passwords_work_and_are_never_shown(tmp_path, retries):
    with Server(tmp_path, "--requirepass", PASSWORD, password=PASSWORD) as server:
        url = server.url.replace("//", f"//:{PASSWORD}@")
        graph = load_graph(RING, url, name="ring")
        assert in_new_process(graph, "graph.successors([4]).nodes") == "[5]"
        shown = [repr(graph), str(pickle.dumps(graph)), hide_password(url)]
        for wrong in (server.url, url.replace("#pw", "#px")):
            with pytest.raises(InputError, match=r"refused access.*REDIS_PASSWORD") as refusal:
                open_graph(wrong, name="ring")
            shown += traceback.format_exception(refusal.value)
        assert not [text for text in shown if "s3/cr" in text or "t#p" in text]
        assert not retries()

        os.environ["PREFECT_ENSEMBLE_REDIS_PASSWORD"] = PASSWORD
        assert open_graph(server.url, name="ring") == graph


def test_a_user_who_may_only_read_can_query(redis_server, name):
    load_graph(RING, redis_server.url, name=name)
    redis_server.client.execute_command(
        "ACL", "SETUSER", "ann", "on", ">pw", "~*", "+@read", "+eval_ro"
    )
    graph = open_graph(redis_server.url.replace("//", "//ann:pw@"), name=name)
    assert graph.successors([4]).nodes.tolist() == [5]


def test_tls_checks_the_certificate(tmp_path, retries):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    settings = ["--tls-cert-file", pem, "--tls-key-file", pem, "--tls-ca-cert-file", ca]
    mutual = {"ssl_ca_certs": str(ca), "ssl_certfile": str(pem)}
    with Server(tmp_path, *settings, ssl=True, **mutual) as server:
        url = f"rediss://127.0.0.1:{server.port}"
        graph = load_graph(RING, f"{url}?ssl_ca_certs={ca}&ssl_certfile={pem}", name="ring")
        assert pickle.loads(pickle.dumps(graph)).successors([4]).nodes.tolist() == [5]
        with pytest.raises(InputError, match=r"TLS .* failed.*certificate verify"):
            open_graph(url, name="ring")
        assert not retries()


@pytest.mark.parametrize(
    ("suffix", "options", "message"),
    [
        ("", {}, "needs a 'name'"),
        ("", {"name": "a*"}, "cannot be called"),
        ("", {"name": "a", "header": True}, "'header' is not an option for a graph in Redis"),
        ("secret", {"name": "a"}, "not of the form"),
        ("?password=secret", {"name": "a"}, "'password' is not an option"),
    ],
)
def test_bad_addresses(redis_server, suffix, options, message):
    with pytest.raises(InputError, match=message) as refusal:
        open_graph(redis_server.url + suffix, **options)
    assert "secret" not in "".join(traceback.format_exception(refusal.value))


def test_the_missing_extra_is_named(redis_server, monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(InputError, match="'redis' extra"):
        open_graph(redis_server.url, name="a")
