"""Running the command as a user does, and watching its processes."""

import contextlib
import json
import os
import subprocess
import sys
import uuid

import psutil
import yaml
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter

from tests.conftest import wait_until
from tests.support import write

COMMAND = [sys.executable, "-m", "prefect_ensemble"]

MODEL = """
    import ctypes, os, time, traceback
    from pathlib import Path
    from prefect_ensemble import Process, param, state

    HERE = Path(__file__).parent

    class Walk(Process):
        drift: float = param(0.0)
        fate: str = param("live")
        position: float = state()

        def initialize(self, ctx):
            self.position = 0.0

        def step(self, ctx):
            self.position += self.drift + ctx.rng.normal()
            if any("/audit/" in each.f_code.co_filename for each, _ in traceback.walk_stack(None)):
                return  # the log is of a run's own steps
            with (HERE / "steps.log").open("a") as log:
                log.write(f"{os.getpid()} {self.drift} {self.fate} {ctx.step}\\n")
            if ctx.step >= 5 and (HERE / "slowly").exists():
                time.sleep(0.2)
            if ctx.step == 5:
                getattr(self, self.fate)()

        def live(self):
            pass

        def complain(self):
            print("chatter from the model")
            raise ValueError("no convergence")

        def crash(self):
            ctypes.string_at(0)

        def leave(self):
            os._exit(3)

        def sleep(self):
            time.sleep(600)

        def hold_the_gil(self):
            ctypes.PyDLL(None).sleep(600)
"""


class Project:
    """A folder with a model that logs every step, and a study with a name of its own."""

    def __init__(self, folder, command="run", stop=400, **keys):
        self.command = command
        self.folder, self.name = folder, f"walk-{uuid.uuid4().hex[:8]}"
        self.file, self.store = folder / f"{self.name}.yaml", folder / "out" / "walk.zarr"
        write(folder, walk_py=MODEL)
        study = {
            "model": "walk.py:Walk",
            "clock": {"start": 0, "stop": stop, "step": 1},
            "sweep": {"drift": [0, 1]},
            "store": "out/walk.zarr",
            "cluster": {"workers": 2},
            "watch": {"ignore": ["slowly"]},
        }
        self.file.write_text(yaml.safe_dump(study | keys))
        self.started = []

    def start(self, *options):
        process = subprocess.Popen(
            [*COMMAND, self.command, self.file, "--json", *options],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def run(self, *options, code=0):
        return finish(self.start(*options), code)

    def start_slowly(self, until_step):
        """Start a run that crawls, and return once both members are past a step."""
        (self.folder / "slowly").touch()
        process = self.start()

        def is_there():
            assert process.poll() is None, process.stderr.read()
            return len({drift for _, drift, _, step in self.steps() if step >= until_step}) == 2

        wait_until(is_there, what="the members")
        return process

    def hurry(self):
        (self.folder / "slowly").unlink()

    def steps(self):
        log = self.folder / "steps.log"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [
            (int(pid), drift, fate, int(step)) for pid, drift, fate, step in map(str.split, lines)
        ]

    def flow_runs(self):
        with get_client(sync_client=True) as client:
            runs = client.read_flow_runs(flow_run_filter=FlowRunFilter(name={"any_": [self.name]}))
        return sorted(runs, key=lambda run: run.created)

    def task_runs(self, last_name="finalize the store"):
        """Those of the latest run, once the server has recorded its last and none is under way."""
        latest = self.flow_runs()[-1]

        def settled():
            runs = tasks_of(latest)
            has_last = any(run.name.endswith(last_name) for run in runs)
            return has_last and all(run.state and run.state.is_final() for run in runs) and runs

        return wait_until(settled, what="every task run to end")

    def end(self):
        for process in self.started:
            if process.poll() is None:
                process.kill()
            process.communicate()


@contextlib.contextmanager
def own_limit(slots):
    """Yield a new tag that has a limit. One on `ensemble-batch` would hold up the other tests."""
    tag = f"licence-{uuid.uuid4().hex}"
    with get_client(sync_client=True) as client:
        client.create_concurrency_limit(tag, slots)
        yield tag
        client.delete_concurrency_limit_by_tag(tag)


def tasks_of(flow_run):
    with get_client(sync_client=True) as client:
        return client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [flow_run.id]}))


def finish(process, code=0):
    """The JSON summary, and standard error."""
    output, errors = process.communicate(timeout=300)
    assert process.returncode == code, errors
    assert "prefect_ensemble/cli" not in errors, errors
    return json.loads(output) if output else None, errors


def session_of(process):
    """The live processes that a run has started, orphans included."""
    found = []
    for other in psutil.process_iter():
        try:
            if os.getsid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                found.append(other)
        except (ProcessLookupError, psutil.NoSuchProcess):
            continue
    return found


def assert_no_orphans(process):
    wait_until(lambda: not session_of(process), 30, "the run's processes to end")
