"""A script with its own model, no main guard and no Prefect server."""

import contextlib
import os
import sqlite3
import subprocess
import sys

import psutil
import pytest
import xarray as xr

from tests.conftest import wait_until
from tests.stranger import listening_ports, what_admits_a_stranger
from tests.support import write

SCRIPT = """
    import pathlib, time
    from prefect_ensemble import Process, Study, param, state
    from prefect_ensemble.flows import run_ensemble

    class Square(Process):
        x: float = param(0.0)
        y: float = state()

        def initialize(self, ctx):
            if self.x == 9:
                pathlib.Path("waiting").touch()
                time.sleep(600)
            self.y = self.x**2

    run_ensemble(Study(model=Square, sweep={"x": [2, 3]}, store="first.zarr"))
    run_ensemble(Study(model=Square, sweep={"x": [2, 9]}, store="second.zarr"))
"""


def is_server(process):
    return any(word.endswith(("server/process.py", "uvicorn")) for word in process.cmdline())


@pytest.mark.slow
def test_a_plain_script_gets_one_temporary_server_that_is_its_own_and_ends_with_it(tmp_path):
    script = write(tmp_path, script_py=SCRIPT)
    environment = os.environ | {"PREFECT_HOME": str(tmp_path / "home")}
    with subprocess.Popen([sys.executable, script], cwd=tmp_path, env=environment) as process:
        try:
            wait_until(lambda: (tmp_path / "waiting").exists() or process.poll() is not None, 350)
            family = psutil.Process(process.pid).children(recursive=True)
            servers = [each for each in family if is_server(each)]
            admitting = what_admits_a_stranger(listening_ports(process.pid))
        finally:
            process.kill()
    assert xr.open_zarr(tmp_path / "first.zarr").y.values.tolist() == [4, 9]
    assert len(servers) == 1
    assert admitting == []
    database = tmp_path / "home/prefect.db"
    assert database.stat().st_mode & 0o077 == 0
    with contextlib.closing(sqlite3.connect(database)) as records:
        for table in ("task_run", "log"):
            assert records.execute(f"select count(*) from {table}").fetchone()[0]

    def has_ended(member):
        try:
            return member.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_ended, family)), 30, "every process to end")
