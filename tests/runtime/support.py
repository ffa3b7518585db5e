"""A study whose members can be held mid-run, and flows that run it from the command line."""

import contextlib
import json
import signal
import socket
import subprocess
import sys
import threading
import uuid
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
import xarray as xr
import yaml

from prefect_ensemble import Study, open_results, simulate
from tests.conftest import wait_until

MODEL = """
import logging, os, pathlib, time, traceback
from drift import drift
from prefect_ensemble import Process, param, state

class Walk(Process):
    rate: float = param(1.0)
    folder: str = param("")
    position: float = state()

    def initialize(self, ctx):
        self.position = 0.0
        print("printed at rate", self.rate)
        logging.getLogger("walk").info("logged at rate %s", self.rate)

    def step(self, ctx):
        self.position += drift(self.rate) + ctx.rng.normal()
        if any("/audit/" in each.f_code.co_filename for each, _ in traceback.walk_stack(None)):
            return  # the trace is of a run's own steps
        where = os.getenv("NODE") or os.getenv("SLURM_JOB_ID") or os.getenv("JOB_ID")
        if where and self.rate < 0:
            os.abort()
        if os.path.exists(f"{self.folder}/hold"):
            time.sleep(0.05)
            if where:
                with pathlib.Path(self.folder, "trace").open("a") as trace:
                    print(self.rate, ctx.step, where, os.getpid(), file=trace)
"""
COMMAND = [sys.executable, "-m", "prefect_ensemble"]
_SCORING_ON_WORKERS = """
import sys
from prefect_ensemble import cli
from prefect_ensemble.analysis import runner

runner.LITTLE_BYTES = 0
sys.exit(cli.main())
"""


class Step(NamedTuple):
    rate: float
    number: int
    where: str
    pid: int


class Walks:
    """Members crawl, and record each step that a worker takes, until `release`."""

    def __init__(self, folder, cluster, rates=(1, 2), **keys):
        self.folder, self.code, self.results = folder, folder / "code", folder / "results"
        self.code.mkdir()
        self.results.mkdir()
        (self.code / "walk.py").write_text(MODEL)
        (self.code / "drift.py").write_text("def drift(rate):\n    return rate / 7\n")
        (folder / "hold").touch()
        (folder / "trace").touch()
        self.name = f"walks-{uuid.uuid4().hex[:8]}"
        self.file, self.store = folder / f"{self.name}.yaml", self.results / "walk.zarr"
        study = {
            "model": "code/walk.py:Walk",
            "clock": {"start": 0, "stop": 4000, "step": 1},
            "parameters": {"folder": str(folder)},
            "sweep": {"rate": list(rates)},
            "outputs": [{"variables": ["position"], "every": 20}],
            "store": str(self.store),
            "retries": 0,
            "watch": {"ignore": ["hold", "NODE"]},
            "cluster": cluster,
        }
        self.file.write_text(yaml.safe_dump(study | keys))

    def observe_zero(self):
        """Add a validation set, by which a member's bias is its last position."""
        (self.folder / "zero.csv").write_text("time,position\n4000,0\n")
        with self.file.open("a") as study:
            study.write("validation: {name: zero, file: zero.csv, compare: position}\n")

    def assert_scored(self):
        results = open_results(self.store)
        np.testing.assert_array_equal(results.zero__position__bias, results.position[:, -1])

    def release(self):
        (self.folder / "hold").unlink(missing_ok=True)

    def steps(self, where=None):
        rows = [line.split() for line in (self.folder / "trace").read_text().split("\n")[:-1]]
        steps = [Step(float(rate), int(step), at, int(pid)) for rate, step, at, pid in rows]
        return [step for step in steps if where in (None, step.where)]

    def places(self, rate):
        """Where one member has run, in order."""
        return list(dict.fromkeys(step.where for step in self.steps() if step.rate == rate))

    def assert_equal_to_a_local_run(self):
        self.release()
        stored, local = open_results(self.store), simulate(Study.from_file(self.file))
        assert stored.status.values.tolist() == [1] * local.sizes["member"]
        xr.testing.assert_equal(stored.position, local.position)


class Flow:
    """`prefect-ensemble run`, inside a site's namespace."""

    def __init__(self, site, walks, api):
        command = [sys.executable, "-c", _SCORING_ON_WORKERS]
        self._site, self._log = site, walks.folder / "flow.log"
        with self._log.open("w") as log:
            self.process = site.start(
                ["env", f"PREFECT_API_URL={api}", *command, "run", walks.file, "--json"],
                cwd=walks.folder,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._site.stop(self.process, signal.SIGKILL)
        self.process.stdout.close()
        print(self.log)

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, condition, what):
        def check():
            assert self.process.poll() is None, f"the flow ended before {what}"
            return condition()

        return wait_until(check, what=what)

    def summary(self):
        assert self.process.wait(120) == 0
        return json.load(self.process.stdout)


_LISTEN = """
import socket, sys
listener = socket.create_server(("127.0.0.1", 0))
socket.send_fds(socket.socket(fileno=int(sys.argv[1])), [b"."], [listener.fileno()])
"""


@contextlib.contextmanager
def api_inside(site, api):
    """The shared Prefect server, on a namespace's own loopback. Starting another takes 20 s."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        site.run([sys.executable, "-c", _LISTEN, theirs.fileno()], pass_fds=[theirs.fileno()])
        listener = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def relay(inner):
        with inner, socket.create_connection(("127.0.0.1", urlsplit(api).port)) as outer:
            threading.Thread(target=copy, args=(inner, outer), daemon=True).start()
            copy(outer, inner)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=relay, args=listener.accept()[:1], daemon=True).start()

    with listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        listener.shutdown(socket.SHUT_RDWR)


def batch_states(study_name):
    """The states of the batch tasks in the flow run of a study, as Prefect has them."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter

    client = get_client(sync_client=True)
    runs = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run_id(study_name)]}))
    return sorted(run.state_name for run in runs if f"{study_name}: member" in run.name)


def logs_of(study_name):
    from prefect import get_client
    from prefect.client.schemas.filters import LogFilter

    wanted = LogFilter(flow_run_id={"any_": [run_id(study_name)]})
    return [log.message for log in get_client(sync_client=True).read_logs(wanted)]


def run_id(study_name):
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter

    return (
        get_client(sync_client=True)
        .read_flow_runs(flow_run_filter=FlowRunFilter(name={"any_": [study_name]}), limit=1)[0]
        .id
    )
