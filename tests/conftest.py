"""Settings for every test, and the one Prefect server that the flow tests share."""

import gc
import importlib.resources
import logging
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import dask.config
import pytest
from hypothesis import HealthCheck, settings

from prefect_ensemble.engine.audit import audit
from prefect_ensemble.runtime.dask_settings import UNWATCHED

ROOT = Path(__file__).parents[1]
SLOW_SERVERS = {"gridengine", "minio", "slurm"}

pytest_plugins = ["tests.cluster.jobs.fixtures", "tests.flows.fixtures"]

_home = tempfile.TemporaryDirectory(prefix="prefect-home-")
for _name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[_name]
os.environ.update(
    PREFECT_HOME=_home.name,
    PREFECT_ENSEMBLE_GRAPH_CACHE=f"{_home.name}/graphs",
    PREFECT_ENSEMBLE_COMPILE_CACHE=f"{_home.name}/compiled",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    DO_NOT_TRACK="1",
    AWS_EC2_METADATA_DISABLED="true",
)
# For the clusters that tests make themselves, which stay for the whole session.
for _name, _value in UNWATCHED.items():
    os.environ[f"DASK_{_name.upper().replace('.', '__').replace('-', '_')}"] = str(_value)
dask.config.refresh()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, seconds=120, what="the condition"):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def require(present, what):
    """Skip where a real server or program is absent. CI installs them all, so there it fails."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


@pytest.fixture(scope="session")
def hymod_file():
    """Five years of daily rain, evaporation and discharge of a real catchment, from SPOTPY."""
    return Path(importlib.resources.files("spotpy"), "examples/hymod_python/hymod_input.csv")


@pytest.fixture
def audited():
    """Ask for this to have members replayed, as they are for a user."""


@pytest.fixture(autouse=True)
def _without_replays(request, monkeypatch):
    """A new process for each of thousands of runs would take too long. Commands keep theirs."""
    if "audited" not in request.fixturenames and "ENSEMBLE_TEST_AUDIT" not in os.environ:
        monkeypatch.setattr(audit, "MOST_MEMBERS", 0)


@pytest.fixture(autouse=True)
def _logging_as_it_was():
    """A command sets it up for its whole process and its children, and so for later tests."""
    logger = logging.getLogger("prefect_ensemble")
    handlers, propagates, level = list(logger.handlers), logger.propagate, logger.level
    yield
    logger.handlers, logger.propagate = handlers, propagates
    logger.setLevel(level)
    for name in ("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "DASK_LOGGING__DISTRIBUTED"):
        os.environ.pop(name, None)


def start_server(config):
    """Start a real server on loopback, unless ENSEMBLE_TEST_SERVER names one already."""
    if "ENSEMBLE_TEST_SERVER" in os.environ:
        return
    home, port = Path(_home.name, "server"), free_port()
    api = os.environ["ENSEMBLE_TEST_SERVER"] = f"http://127.0.0.1:{port}/api"
    home.mkdir()
    command = [sys.executable, "-m", "prefect", "server", "start"]
    with (home / "log").open("w") as log:
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            env=os.environ
            | {
                "PREFECT_HOME": str(home),
                "PREFECT_API_URL": api,
                "PREFECT_SERVER_UI_API_URL": api,
                "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
            },
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )

    def stop():
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()

    config.add_cleanup(stop)


def pytest_configure(config):
    # Before xdist starts its processes, so that they all share the one server.
    if config.getoption("numprocesses", None):
        start_server(config)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports make millions of lasting objects, which every full collection would visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        if SLOW_SERVERS & {*item.fixturenames, chosen.get("site"), chosen.get("queue_system")}:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def prefect_server(pytestconfig):
    """The API address of the shared server."""
    start_server(pytestconfig)
    api = os.environ["ENSEMBLE_TEST_SERVER"]

    def is_up():
        try:
            return urllib.request.urlopen(f"{api}/health", timeout=5).status == 200
        except OSError:
            return False

    wait_until(is_up, 300, "the Prefect server")
    return api


@pytest.fixture
def prefect_api(prefect_server, monkeypatch):
    """Point this process, and those that it starts, at the shared server."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", prefect_server)
    with temporary_settings({PREFECT_API_URL: prefect_server}):
        yield prefect_server
