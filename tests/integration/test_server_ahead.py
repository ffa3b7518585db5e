"""When a command starts a temporary server before Prefect can say that it needs one."""

import sys
from types import SimpleNamespace

import psutil
import pytest

from prefect_ensemble.integration.server.temporary import server_ahead, take_server_ahead

PROFILES = """
active = "{}"
[profiles.alone]
PREFECT_LOGGING_LEVEL = "INFO"
[profiles.lab]
PREFECT_API_URL = "http://127.0.0.1:4200/api"
"""


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    without_prefect = SimpleNamespace(modules={}, executable=sys.executable)
    monkeypatch.setattr("prefect_ensemble.integration.server.temporary.sys", without_prefect)
    for name in ("PREFECT_API_URL", "PREFECT_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(("profile", "is_started"), [("alone", True), ("lab", False)])
def test_the_active_profile_decides(home, profile, is_started):
    (home / "profiles.toml").write_text(PROFILES.format(profile))
    with server_ahead():
        assert bool(take_server_ahead(is_needed=True)) == is_started


def test_an_address_in_the_environment_starts_none(monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1:4200/api")
    with server_ahead():
        assert take_server_ahead(is_needed=True) is None


def test_one_that_was_started_with_other_settings_is_not_used(home, monkeypatch):
    with server_ahead():
        monkeypatch.setenv("PREFECT_HOME", str(home / "elsewhere"))
        assert take_server_ahead(is_needed=True) is None


def test_it_ends_with_its_block_and_has_made_no_database(home):
    before = set(psutil.Process().children())
    with server_ahead():
        new = set(psutil.Process().children()) - before
        [server] = [each for each in new if "server/process.py" in " ".join(each.cmdline())]
    assert not server.is_running()
    assert not (home / "prefect.db").exists()
