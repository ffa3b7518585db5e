"""Dask clusters that the flow did not start from its study: shared ones, and any class."""

import contextlib
import os
import re
import signal
import subprocess
import sys

import cloudpickle
import distributed
import pytest
import trustme

from prefect_ensemble import Study, open_results, simulate
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.flows import MembersFailedError, run_ensemble
from prefect_ensemble.runtime.dask.inspection import examine, question_for
from prefect_ensemble.runtime.dask.worker_pool import WorkerPool
from prefect_ensemble.store.place import locate
from prefect_ensemble.study.cluster import Cluster
from prefect_ensemble.tasks import EnsembleTaskRunner
from tests.conftest import free_port, wait_until
from tests.runtime.support import Walks, batch_states, logs_of
from tests.support import contents

pytestmark = pytest.mark.xdist_group("clusters")

QUIET = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
WARNED_AT_ONCE = """
    checkpointable = False

    def after_step(self, ctx):
        if os.getenv("NODE"):
            os.kill(os.getpid(), 15)
"""


class SharedCluster:
    """A scheduler that demands TLS, and workers as its administrator would start them."""

    def __init__(self, folder, stack):
        authority = trustme.CA()
        self.ca, self.pem = str(folder / "ca.pem"), str(folder / "me.pem")
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.pem)
        roles = {f"tls_{role}_cert": self.pem for role in ("client", "scheduler")}
        security = distributed.Security(tls_ca_file=self.ca, require_encryption=True, **roles)
        self.cluster = stack.enter_context(
            distributed.LocalCluster(n_workers=0, host="127.0.0.1", security=security, **QUIET)
        )
        self.client = stack.enter_context(distributed.Client(self.cluster, set_as_default=False))
        self.address = self.cluster.scheduler_address
        self.section = {"address": self.address, "tls": {"ca_file": self.ca, "cert": self.pem}}
        self._folder, self._stack = folder, stack

    def add_worker(self, name, *options, **variables):
        tls = ["--tls-ca-file", self.ca, "--tls-cert", self.pem]
        words = ["worker", self.address, "--name", name, "--host", "127.0.0.1", "--nthreads", "1"]
        worker = subprocess.Popen(
            [sys.executable, "-m", "dask", *words, *tls, "--no-nanny", "--no-dashboard", *options],
            env=os.environ | {"NODE": name} | variables,
            cwd=self._folder,
        )
        self._stack.callback(worker.wait)
        self._stack.callback(worker.kill)


@pytest.fixture
def shared(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield SharedCluster(tmp_path_factory.mktemp("dask"), stack)


def traces_of_us(dask_worker):
    modules = [name for name in sys.modules if "drift" in name or "_ensemble_model" in name]
    return os.getpid(), signal.getsignal(signal.SIGUSR1), sorted(dask_worker.plugins), modules


@pytest.mark.filterwarnings("ignore:Mismatched versions")
@pytest.mark.slow
def test_a_shared_cluster_with_unfit_workers(shared, prefect_api, tmp_path, monkeypatch):
    metadata = tmp_path / "old" / "numpy-1.0.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Name: numpy\nVersion: 1.0\n")
    path = os.pathsep.join([str(tmp_path / "old"), *sys.path])
    shared.add_worker("dated", PYTHONPATH=path)
    shared.add_worker("bare", "--preload", "import sys; sys.modules['prefect_ensemble'] = None")
    shared.client.wait_for_workers(2, 120)
    walks = Walks(tmp_path, shared.section, rates=(-1, 1, 2))
    walks.release()

    with pytest.raises(EnsembleError, match="No worker can run this study") as refusal:
        run_ensemble(str(walks.file))
    assert re.search(r"dated \(tls.*the version of numpy is 1.0 there", str(refusal.value))
    assert re.search(r"bare \(tls.*prefect-ensemble does not work there", str(refusal.value))

    shared.add_worker("fit")
    shared.client.wait_for_workers(3, 120)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    before = shared.client.run(traces_of_us)
    their_data = shared.client.scatter("another user's", broadcast=True)
    walks.file = walks.file.rename(walks.file.with_stem(f"{walks.name}-again"))
    walks.observe_zero()
    monkeypatch.setattr("prefect_ensemble.analysis.runner.LITTLE_BYTES", 0)

    with pytest.raises(MembersFailedError, match="WorkerDied"):
        run_ensemble(str(walks.file))

    results = open_results(walks.store)
    local = simulate(Study.from_file(walks.file))
    assert results.status.values.tolist() == [2, 1, 1]
    assert (results.position[1:] == local.position[1:]).all()
    walks.assert_scored()
    assert shared.client.run(traces_of_us) == before
    assert their_data.result() == "another user's"
    assert shared.cluster.scheduler.allowed_failures == 3
    wait_until(lambda: set(batch_states(walks.file.stem)) == {"Completed", "Crashed"}, 30)
    assert_lines_arrive(walks, rate=-1.0)  # the one that crashed


def assert_lines_arrive(walks, rate):
    lines = {f"printed at rate {rate}", f"logged at rate {rate}"}
    wait_until(lambda: lines <= set(logs_of(walks.file.stem)), 30, "the model's lines")


def test_a_worker_that_lacks_the_store_or_has_an_old_copy_is_not_asked_to_score(tmp_path):
    store, study = tmp_path / "s.zarr", Study(model="sir", clock={"stop": 2, "step": 1})
    simulate(study, store)
    question = question_for(locate(store))
    assert examine(question) == []
    store.rename(tmp_path / "elsewhere")
    assert examine(question) == [f"it cannot see the store at {store}"]
    simulate(study, store)
    assert examine(question) == [f"it cannot see the store at {store}"]


@pytest.mark.slow
def test_unfit_workers_that_follow_a_fit_one_are_replaced_but_not_for_ever(shared, tmp_path):
    class Jobs:
        """As a queue's pool does, keep one worker that is of use."""

        def __init__(self):
            self.started = []

        def tend(self, demand, is_busy):
            if not self.started or self.started[-1].name in self.seen - is_busy.keys():
                self.started.append(shared.cluster.sync(self.start))
            self.seen = set(is_busy)

        async def start(self):
            security = distributed.Security(tls_ca_file=shared.ca, tls_worker_cert=shared.pem)
            name, where = str(len(self.started)), {"dashboard_address": "127.0.0.1:0"}
            return await distributed.Worker(
                shared.address, name=name, host="127.0.0.1", security=security, **where
            )

    store, pool = tmp_path / "s.zarr", Jobs()
    simulate(Study(model="sir", clock={"stop": 2, "step": 1}), store)
    workers = WorkerPool(shared.client, pool, question_for(locate(store)))
    try:
        wait_until(lambda: workers.refresh(1) or workers.free_worker())
        store.rename(tmp_path / "elsewhere")
        shared.cluster.sync(pool.started[0].close)
        with pytest.raises(EnsembleError, match=r"(?s)No worker can run.*cannot see the store"):
            wait_until(lambda: workers.refresh(1), 60)
        assert len(pool.started) == 4
    finally:
        workers.close()
        for worker in pool.started:
            shared.cluster.sync(worker.close)


@pytest.mark.slow
def test_a_cluster_class_that_adapts(prefect_api, tmp_path):
    walks = Walks(tmp_path, {})
    walks.release()
    empty = {"n_workers": 0, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    runner = EnsembleTaskRunner(
        cluster_class="distributed.LocalCluster", cluster_kwargs=empty, adapt_kwargs={"maximum": 2}
    )
    assert run_ensemble.with_options(task_runner=runner)(str(walks.file)).computed == 2
    walks.assert_equal_to_a_local_run()
    assert_lines_arrive(walks, rate=2.0)


def test_a_running_cluster_is_reached_with_its_own_security_and_left_running(shared):
    with EnsembleTaskRunner(cluster=shared.cluster).duplicate() as runner:
        runner.connect()
        assert runner.client.scheduler_info()["id"] == shared.cluster.scheduler.id
    assert shared.client.nthreads() == {}


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"address": "tcp://127.0.0.1:{port}"}, "no Dask scheduler answers"),
        ({"address": "tls://127.0.0.1:{port}"}, "files under cluster.tls"),
        ({"address": "tls://127.0.0.1:{port}", "tls": {"ca_file": "a", "cert": "b"}}, "no file a"),
    ],
)
def test_a_scheduler_out_of_reach(section, message):
    spec = Cluster(**section | {"address": section["address"].format(port=free_port())})
    runner = EnsembleTaskRunner(client_kwargs={"timeout": 0.2})
    with runner, pytest.raises(InputError, match=message):
        runner.connect(spec)


@pytest.mark.slow
def test_a_wrong_address_costs_no_results_and_a_finished_study_needs_none(prefect_api, tmp_path):
    store, cluster = tmp_path / "s.zarr", {"address": f"tcp://127.0.0.1:{free_port()}"}
    study = Study(model="sir", clock={"stop": 2, "step": 1}, store=store, cluster=cluster)
    simulate(study, store)
    before = contents(store)
    run = run_ensemble.with_options(task_runner=EnsembleTaskRunner(client_kwargs={"timeout": 0.2}))
    with pytest.raises(InputError, match="no Dask scheduler answers"):
        run(study, overwrite=True)
    assert contents(store) == before
    assert run(study).cached == 1


@pytest.mark.slow
def test_a_member_that_never_saves_progress_is_not_handed_round_for_ever(
    shared, prefect_api, tmp_path
):
    """The model stands in for a queue that ends every job before the member can finish."""
    shared.add_worker("short")
    walks = Walks(tmp_path, shared.section, rates=(1,))
    with (walks.code / "walk.py").open("a") as model:
        model.write(WARNED_AT_ONCE)
    with pytest.raises(EnsembleError, match="4 workers in a row had to leave"):
        run_ensemble(str(walks.file))
    assert len({step.pid for step in walks.steps()}) == 4
