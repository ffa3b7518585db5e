import re
import subprocess

import pytest

from tests.conftest import ROOT, require


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def run_in_peer(environment, *arguments):
    """Run a module in one of the environments that .ci/install-peers builds."""
    python = ROOT / "build" / "peers" / environment / "bin" / "python"
    require(python.exists(), f"the {environment} environment (.ci/install-peers)")
    command = [python, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def examples(page):
    """A page's code blocks, by the file name in the line before each."""
    text = (ROOT / "docs/guides" / page).read_text(encoding="utf-8")
    return dict(re.findall(r"`([\w.]+)`:\n\n```\w*\n(.*?)```", text, re.DOTALL))
