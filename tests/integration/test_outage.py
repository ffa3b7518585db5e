"""The Prefect server goes away in mid-run. A relay on loopback plays its failures."""

import contextlib
import socket
import subprocess
import sys
import threading
import time
from urllib.parse import urlsplit

import pytest
import xarray as xr

from tests.conftest import wait_until
from tests.flows import support
from tests.flows.support import assert_no_orphans, finish, own_limit

pytestmark = pytest.mark.slow

UNAVAILABLE = b"HTTP/1.1 503 Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
IMPATIENT = """
import sys
from prefect_ensemble import cli
from prefect_ensemble.cli import terminal
terminal.show_own_logs_only()
from prefect_ensemble.integration.server import outage
outage.PATIENCE_SECONDS = 2
sys.exit(cli.main())
"""
TAGGED = """
import sys
from prefect import tags
from prefect_ensemble import cli
with tags({!r}):
    sys.exit(cli.main())
"""


class Relay:
    fault = None

    def __init__(self, api):
        self._port, self._listener = urlsplit(api).port, socket.create_server(("127.0.0.1", 0))
        self.api, self._open = f"http://127.0.0.1:{self._listener.getsockname()[1]}/api", []
        threading.Thread(target=self._accept, daemon=True).start()

    def fail(self, fault):
        self.fault = fault
        for each in {"killed": [self._listener, *self._open], "503": self._open}.get(fault, ()):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                inner = self._listener.accept()[0]
                outer = socket.create_connection(("127.0.0.1", self._port))
                self._open += [inner, outer]
                for ends in ((inner, outer), (outer, inner)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with source, contextlib.suppress(OSError):
            while data := source.recv(65536):
                if self.fault == "503":
                    source.sendall(UNAVAILABLE)
                elif self.fault != "frozen":
                    target.sendall(data)
            target.shutdown(socket.SHUT_WR)


@pytest.fixture
def relayed(project, prefect_server, monkeypatch):
    # Two of the batches begin during the outage.
    study = project(batch_size=1, stop=40, sweep={"drift": [0, 1, 2, 3]})
    relay = Relay(prefect_server)
    monkeypatch.setenv("PREFECT_API_URL", relay.api)
    yield study, relay
    relay.fail("killed")


def is_finished(study):
    return xr.open_zarr(study.store).status.values.tolist() == [1] * 4


def test_members_go_on_through_an_outage_and_the_run_is_then_recorded(relayed, monkeypatch):
    study, relay = relayed
    monkeypatch.setattr(support, "COMMAND", [sys.executable, "-c", TAGGED.format("no-limit")])
    process = study.start_slowly(until_step=6)
    relay.fail("503")
    study.hurry()
    wait_until(lambda: is_finished(study), 30, "the members")
    relay.fail(None)
    assert "does not answer" not in finish(process)[1]
    assert study.flow_runs()[-1].state.is_completed()


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_a_run_that_has_lost_its_server_finishes_the_store_and_ends(relayed, monkeypatch, fault):
    study, relay = relayed
    monkeypatch.setattr(support, "COMMAND", [sys.executable, "-c", IMPATIENT])
    process = study.start_slowly(until_step=6)
    relay.fail(fault)
    study.hurry()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(55)
    assert process.returncode is not None
    summary, errors = finish(process)
    assert summary["computed"] == 4
    assert errors.count("does not answer, so it will show this run as unfinished") == 1
    assert "Traceback" not in errors
    assert "Worker' failed" not in errors
    assert not study.store.with_suffix(".zarr.lock").exists()
    assert_no_orphans(process)


def test_under_a_limit_further_batches_wait_for_the_server(relayed):
    study, relay = relayed
    with own_limit(2) as tag:
        program = TAGGED.format(tag)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(support, "COMMAND", [sys.executable, "-c", program])
            process = study.start_slowly(until_step=6)
        relay.fail("503")
        study.hurry()
        wait_until(lambda: xr.open_zarr(study.store).status.values.sum() == 2, 60, "two members")
        time.sleep(2)
        assert {drift for _, drift, _, step in study.steps() if step > 5} == {"0.0", "1.0"}
        relay.fail(None)
        assert finish(process)[0]["computed"] == 4
