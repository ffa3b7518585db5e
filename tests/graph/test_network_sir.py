import os
import shutil
import subprocess
from unittest import mock

import EoN
import networkx as nx
import numpy as np
import pytest
import xarray as xr
from scipy.stats import binom, chisquare, ks_2samp

from prefect_ensemble import Study, open_results, simulate
from prefect_ensemble.graph import load_graph, open_graph
from tests.conftest import ROOT
from tests.flows.support import COMMAND
from tests.graph import servers
from tests.graph.test_versions import in_new_process
from tests.support import contents, write

EXAMPLE = ROOT / "deployments" / "network_sir"
SHORTER = ["clock.stop=8", "replicates=1"]


def run(contacts, steps, replicates, **parameters):
    clock = {"start": 0, "stop": steps, "step": 1}
    parameters["contacts"] = contacts
    return simulate(
        Study(model="network_sir", clock=clock, parameters=parameters, replicates=replicates)
    )


def example(**contacts):
    study = Study.from_file(EXAMPLE / "study.yaml", SHORTER)
    contacts = contacts or study.parameters["contacts"]
    return study.replace(parameters=study.parameters | {"contacts": contacts}, retries=0)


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
    results = run({"graph": nx.cycle_graph(9, nx.DiGraph)}, 9, 1, transmission=1)
    assert results.infected[0].values.tolist() == [1] * 9 + [0]


@pytest.mark.slow
@pytest.mark.xdist_group("redis")
def test_the_example_is_the_same_bit_for_bit_in_redis(redis_cluster, name):
    url = redis_cluster[0].url
    load_graph(EXAMPLE / "contacts.txt", url, name=name, directed=False)
    results = simulate(example())
    assert results.recovered.max() > 10
    np.testing.assert_array_equal((results.health == 2).sum("node"), results.recovered[:, -1])
    xr.testing.assert_equal(simulate(example(graph=url, name=name)), results)


FATEFUL = """
    import os, signal
    from pathlib import Path
    from prefect_ensemble.gallery.network_sir import NetworkSIR

    class Fateful(NetworkSIR):
        def step(self, ctx):
            if ctx.step == 5:  # which the probe does not reach
                for pid in Path(__file__).with_name("victims.txt").read_text().split():
                    os.kill(int(pid), signal.SIGKILL)
            super().step(ctx)
"""


@pytest.mark.slow
def test_an_ensemble_is_unchanged_by_the_death_of_a_master(tmp_path, prefect_api):
    with servers.cluster(tmp_path, password="sesame") as members:
        master = members[0]
        url = master.url.replace("//", "//:sesame@")
        with mock.patch.dict(os.environ):  # the run must get the password from its study
            graph = load_graph(EXAMPLE / "contacts.txt", url, name="g", directed=False)
        replicas = [server for server in members if not server.is_master]
        heir = next(s for s in replicas if s.client.info()["master_port"] == master.port)
        # Replicas alone would hide the loss, so another master loses its replica as well.
        other = next(replica for replica in replicas if replica is not heir)
        victims = " ".join(str(server.client.info()["process_id"]) for server in (master, other))
        shutil.copy(EXAMPLE / "study.yaml", tmp_path)
        write(tmp_path, fateful_py=FATEFUL, victims_txt=victims)
        settings = [*SHORTER, "model=fateful.py:Fateful", "cluster.workers=2", "retries=0"]
        settings.append(f"parameters.contacts={{graph: '{url}', name: g}}")
        command = [*COMMAND, "run", "study.yaml", *(f"--set={each}" for each in settings)]
        finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stderr
        assert "retrying" in finished.stderr
        assert heir.is_master

        # A worker that starts now finds the cluster, though the server in the address is dead.
        os.environ["PREFECT_ENSEMBLE_REDIS_PASSWORD"] = "sesame"
        assert in_new_process(graph, "graph.out_degree().sum()") == str(2 * graph.num_edges)
    written = [finished.stderr.encode(), *contents(tmp_path / "results").values()]
    assert not any(b"sesame" in each for each in written)
    stored = open_results(tmp_path / "results" / "network_sir.zarr")
    xr.testing.assert_equal(stored, simulate(example()))
