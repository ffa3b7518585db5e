"""Studies to deploy, processes that serve them, and the server's view of their runs."""

import contextlib
import os
import runpy
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
import pandas as pd
import yaml

from tests.conftest import ROOT, wait_until

EXAMPLES = ROOT / "deployments"
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "CRASHED"}
_NO_KEEP_ALIVE = httpx.Limits(max_keepalive_connections=0)


def write_study(folder, model, **keys):
    """Under a name that no other test has used on the server."""
    shutil.copy(Path(__file__).with_name("models.py"), folder)
    file = folder / f"{model.lower()}-{uuid.uuid4().hex[:6]}.yaml"
    usual = {"clock": {"start": 0, "stop": 4, "step": 1}, "store": f"results/{model.lower()}.zarr"}
    file.write_text(yaml.safe_dump({"model": f"models.py:{model}", **usual, **keys}))
    return file


def forecast_example(folder, date="2025-02-02"):
    """A copy of it in this folder, with its generated data."""
    ignore = shutil.ignore_patterns("results")
    shutil.copytree(EXAMPLES / "forecast", folder, dirs_exist_ok=True, ignore=ignore)
    feed = runpy.run_path(str(folder / "feed.py"))
    feed["deliver"](pd.Timestamp(date))
    return folder


class Api:
    def __init__(self, url):
        self.url, self._client = url, httpx.Client(base_url=url, timeout=60, limits=_NO_KEEP_ALIVE)

    def call(self, method, path, **body):
        def answer():
            time.sleep(0.1)  # or polling would take the processor from what it waits for
            response = self._client.request(method, path, json=body or None)
            # The server's way of saying that its SQLite file is busy, and to ask again.
            return response.status_code != httpx.codes.SERVICE_UNAVAILABLE and response

        response = wait_until(answer, what="the server's database")
        assert response.is_success, response.text
        return response.json() if response.content else None

    def deployment(self, name):
        found = self.call("POST", "/deployments/filter", deployments={"name": {"any_": [name]}})
        return found[0] if found else None

    def start(self, name, at=None, **parameters):
        state = {"type": "SCHEDULED", "state_details": {"scheduled_time": at}}
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.call("POST", path, parameters=parameters, state=state)["id"]

    def run(self, run_id):
        return self.call("GET", f"/flow_runs/{run_id}")

    def runs_of(self, name):
        return self.call("POST", "/flow_runs/filter", deployments={"name": {"any_": [name]}})

    def ended(self, run_id):
        wait_until(lambda: self.run(run_id)["state_type"] in ENDED, 240, "the run to end")
        return self.run(run_id)

    def set_state(self, run_id, **state):
        self.call("POST", f"/flow_runs/{run_id}/set_state", state=state)

    def logs(self, run_id, level=0):
        wanted = {"flow_run_id": {"any_": [run_id]}, "level": {"ge_": level}}
        lines = self.call("POST", "/logs/filter", logs=wanted)
        return "\n".join(line["message"] for line in lines)

    def has_last_log_line(self, run_id):
        """Each of the run's tasks ends with the same words."""
        lines = self.call("POST", "/logs/filter", logs={"flow_run_id": {"any_": [run_id]}})
        own = (line["message"] for line in lines if not line["task_run_id"])
        return any(message.startswith("Finished in state") for message in own)

    def artifacts(self, run_id, kind):
        wanted = {"flow_run_id": {"any_": [run_id]}, "type": {"any_": [kind]}}
        return self.call("POST", "/artifacts/filter", artifacts=wanted, sort="CREATED_DESC")

    def artifact(self, run_id, kind):
        return next(iter(self.artifacts(run_id, kind)), None)

    def markdown(self, run_id, ending):
        """The one artifact of a run whose key ends so."""
        (found,) = [a for a in self.artifacts(run_id, "markdown") if a["key"].endswith(ending)]
        return found

    def events(self, study):
        wanted = {"resource": {"id": [f"prefect-ensemble.study.{study}"]}}
        return self.call("POST", "/events/filter", filter=wanted)["events"]

    def remove_schedules(self, name):
        deployment = self.deployment(name)
        for schedule in deployment["schedules"]:
            self.call("DELETE", f"/deployments/{deployment['id']}/schedules/{schedule['id']}")
        for run in self.runs_of(name):
            if run["state_type"] == "SCHEDULED":
                self.call("DELETE", f"/flow_runs/{run['id']}")

    def remove(self, name):
        if deployment := self.deployment(name):
            self.call("DELETE", f"/deployments/{deployment['id']}")


@contextlib.contextmanager
def background(api, folder, *arguments):
    """Python with these arguments, for the length of the block. Its output is shown on failure."""
    log = folder / f"{uuid.uuid4().hex}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {"PREFECT_API_URL": api.url, "PREFECT_WORKER_QUERY_SECONDS": "1"},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    process.output = log.read_text
    try:
        yield process
    finally:
        process.terminate()
        process.wait(90)
        print(process.output())


@contextlib.contextmanager
def serving(api, files, *options):
    try:
        command = ["-m", "prefect_ensemble", "serve", *files, *options]
        with background(api, files[0].parent, *command) as server:
            wait_until(lambda: "Waiting for runs" in server.output() or server.poll() is not None)
            assert server.poll() is None
            yield
    finally:
        for file in files:
            api.remove(file.stem)
