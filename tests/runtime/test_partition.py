"""Workers on machines of their own, played by network namespaces that share a file system."""

import contextlib
import subprocess
import sys

import pytest

from tests.cluster.jobs.sites import Site
from tests.conftest import wait_until
from tests.runtime.support import COMMAND, Flow, Walks, api_inside, batch_states

pytestmark = pytest.mark.xdist_group("clusters")

HUB = "10.77.0.1"
SCHEDULER = f"tcp://{HUB}:8786"
DASK = [sys.executable, "-m", "dask"]


class Machine(Site):
    queue_system, clients, daemons = "local", (), ()

    def _start_scheduler(self):
        self.folder.mkdir()

    def link_to(self, hub, number):
        self.address, self.link = f"10.77.{number}.2", f"to{number}"
        peer = ["peer", "name", "eth0", "netns", str(self._holder.pid)]
        ends = [self.link, "netns", str(hub._holder.pid), "type", "veth", *peer]
        subprocess.run(["ip", "link", "add", *ends], check=True)
        hub.ip(f"address add 10.77.{number}.1/24 dev {self.link}", f"link set {self.link} up")
        self.ip(f"address add {self.address}/24 dev eth0", "link set eth0 up")
        self.ip(f"route add {HUB} via 10.77.{number}.1")

    def ip(self, *commands):
        for command in commands:
            self.run(["ip", *command.split()])

    def hide(self, folder):
        self.run(["mount", "-t", "tmpfs", "none", folder])

    def start_worker(self):
        name = self.folder.name
        options = ["--name", name, "--host", self.address, "--nthreads", 2, "--no-nanny"]
        return self.start(
            ["env", f"NODE={name}", *DASK, "worker", SCHEDULER, *options, "--no-dashboard"]
        )

    def runs(self, pid):
        return self.run(["test", "-d", f"/proc/{pid}"], check=False).returncode == 0


@pytest.fixture
def machines(tmp_path):
    with contextlib.ExitStack() as stack:
        hub, *nodes = (
            stack.enter_context(Machine(tmp_path / name))
            for name in ("hub", "north", "south", "storeless")
        )
        hub.ip(f"address add {HUB}/32 dev lo")
        for number, node in enumerate(nodes, 1):
            node.link_to(hub, number)
        yield hub, *nodes


@pytest.mark.slow
def test_a_worker_is_cut_off_and_comes_back(machines, prefect_api, tmp_path):
    hub, north, south, storeless = machines
    walks = Walks(tmp_path, {"address": SCHEDULER}, checkpoint={"every_wall": 0.5})
    storeless.hide(walks.results)
    for node in (north, south):
        node.hide(walks.code)
    # The least that Dask allows. Only the scheduler gives up: the worker computes and writes on.
    impatient = "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP=11s"
    hub.start(["env", impatient, *DASK, "scheduler", "--host", HUB, "--no-dashboard"])
    in_north = north.start_worker()
    storeless.start_worker()

    with api_inside(hub, prefect_api) as api, contextlib.ExitStack() as stack:
        wait_until(lambda: "10.77.1.2" in hub.run(["ss", "-tn"]).stdout, what="the first worker")
        flow = stack.enter_context(Flow(hub, walks, api))
        flow.wait_for(lambda: len({step.rate for step in walks.steps("north")}) == 2, "the start")
        in_south = south.start_worker()

        hub.ip(f"link set {north.link} down")
        flow.wait_for(lambda: all("south" in walks.places(n) for n in (1, 2)), "the takeover")
        stale = {step.pid for step in walks.steps("north")}
        flow.wait_for(lambda: not any(map(north.runs, stale)), "the stale writers' refusal")
        assert in_north.poll() is None

        hub.ip(f"link set {north.link} up")
        in_north.wait(120)  # Dask ends a worker that its scheduler has given up
        north.start_worker()
        steps_so_far = len(walks.steps("north"))
        south.stop(in_south)
        flow.wait_for(lambda: len(walks.steps("north")) > steps_so_far, "north's return")
        walks.release()
        assert flow.summary()["computed"] == 2

    walks.assert_equal_to_a_local_run()
    subprocess.run([*COMMAND, "verify", walks.store], check=True)
    assert min(step.number for step in walks.steps("south")) > 0
    assert not walks.steps("storeless")
    assert f"gets no work: it cannot see the store at {walks.store}" in flow.log
    assert "Worker storeless (tcp://10.77.3.2" in flow.log
    expected = ["Completed"] * 2 + ["Crashed"] * 4
    wait_until(lambda: batch_states(walks.name) == expected, 30, "the tasks' states")
