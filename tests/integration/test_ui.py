"""`make ui`."""

import os
import shutil
import signal
import subprocess
import sys

import httpx
import pytest

from tests.conftest import ROOT, free_port
from tests.stranger import listening_ports, what_admits_a_stranger


@pytest.mark.slow
def test_the_server_admits_only_whoever_has_the_printed_password(tmp_path):
    folder, port = tmp_path / "deployments", free_port()
    shutil.copytree(ROOT / "deployments", folder, ignore=shutil.ignore_patterns("results"))
    command = [sys.executable, folder / "ui.py", "--port", str(port)]
    variables = os.environ | {"PREFECT_SERVER_UI_ENABLED": "false"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as ui:
        try:
            next(line for line in ui.stdout if line.startswith("Open"))
            assert what_admits_a_stranger(listening_ports(ui.pid)) == []
            password = tuple(next(ui.stdout).split()[-1].split(":"))
            address = f"http://127.0.0.1:{port}/api/admin/version"
            assert httpx.get(address, auth=password, trust_env=False, timeout=60).is_success
        finally:
            ui.send_signal(signal.SIGINT)
            ui.communicate()
    assert (folder / "results/prefect").stat().st_mode & 0o077 == 0
