from itertools import count
from pathlib import Path

import EoN
import networkx as nx
import numpy as np
import pytest
import xarray as xr
from scipy.stats import binom, chisquare, ks_2samp

from prefect_ensemble import Study, simulate
from prefect_ensemble.graph import load_graph, open_graph
from prefect_ensemble.graph.redis_server import RedisServer
from tests.conftest import wait_until
from tests.graph import servers
from tests.graph.test_versions import in_new_process

EXAMPLE = Path(__file__).parents[2] / "deployments" / "network_sir"
MODEL = "prefect_ensemble.gallery.network_sir:NetworkSIR"


def run(contacts, steps, replicates, **parameters):
    clock = {"start": 0, "stop": steps, "step": 1}
    parameters["contacts"] = contacts
    return simulate(Study(model=MODEL, clock=clock, parameters=parameters, replicates=replicates))


def example(**contacts):
    study = Study.from_file(EXAMPLE / "study.yaml", ["clock.stop=8", "replicates=1"])
    contacts = contacts or study.parameters["contacts"]
    return study.replace(
        model=MODEL, parameters=study.parameters | {"contacts": contacts}, retries=0
    )


def test_agrees_in_distribution_with_eon():
    peer, runs, rng = nx.barabasi_albert_graph(150, 2, seed=0), 400, np.random.default_rng(0)
    ours = run(open_graph(peer), 25, runs, transmission=0.35, initial_infected=3)
    infected = np.zeros((runs, 26))
    for row in infected:
        curve = EoN.basic_discrete_SIR(peer, 0.35, rho=3 / 150, tmax=25, rng=rng)[2]
        row[: len(curve)] = curve

    for statistic in (np.sum, np.max, np.argmax, lambda curves, axis: curves[:, 2]):
        assert ks_2samp(statistic(ours.infected.values, 1), statistic(infected, 1)).pvalue > 0.01
    assert (ours.susceptible + ours.infected + ours.recovered == 150).all()


def test_a_cap_makes_the_first_generation_binomial():
    results = run(open_graph(nx.complete_graph(30)), 1, 600, transmission=0.5, max_contacts=4)
    counts = np.bincount(results.infected.sel(time=1), minlength=5)
    assert chisquare(counts, 600 * binom.pmf(range(5), 4, 0.5)).pvalue > 0.01


def test_recovery_is_geometric():
    results = run(open_graph(nx.empty_graph(25_000)), 5, 1, recovery=0.3, initial_infected=25_000)
    expected = 25_000 * 0.7 ** np.arange(6)
    np.testing.assert_allclose(results.infected[0], expected, atol=4 * np.sqrt(25_000 / 4))


def test_infection_follows_the_direction_of_edges():
    results = run(open_graph(nx.cycle_graph(9, nx.DiGraph)), 9, 1, transmission=1)
    assert results.infected[0].values.tolist() == [1] * 9 + [0]


@pytest.mark.xdist_group("redis")
def test_the_example_is_the_same_bit_for_bit_in_redis(redis_cluster, name):
    url = redis_cluster[0].url
    load_graph(EXAMPLE / "contacts.txt", url, name=name, directed=False)
    results = simulate(example())
    assert results.recovered.max() > 10
    np.testing.assert_array_equal((results.health == 2).sum("node"), results.recovered[:, -1])
    xr.testing.assert_equal(simulate(example(graph=url, name=name)), results)


def test_an_ensemble_is_unchanged_by_the_death_of_a_master(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PREFECT_ENSEMBLE_REDIS_PASSWORD", "open sesame")
    with servers.cluster(tmp_path, password="open sesame") as members:
        master = members[0]
        graph = load_graph(EXAMPLE / "contacts.txt", master.url, name="g", directed=False)
        replicas = [server for server in members if not server.is_master]
        heir = next(s for s in replicas if s.client.info()["master_port"] == master.port)
        reads, read = count(), RedisServer.read

        def read_and_kill(server, commands):
            if next(reads) == 12:
                master.kill()
                # Replicas alone would hide the loss, so another master loses its replica as well.
                next(replica for replica in replicas if replica is not heir).kill()
            return read(server, commands)

        monkeypatch.setattr(RedisServer, "read", read_and_kill)
        results = simulate(example(graph=master.url, name="g"))

        assert "retrying" in caplog.text
        wait_until(lambda: heir.is_master, what="the failover")
        # A worker that starts now finds the cluster, though the server in the address is dead.
        assert in_new_process(graph, "graph.out_degree().sum()") == str(2 * graph.num_edges)
    xr.testing.assert_equal(results, simulate(example()))
