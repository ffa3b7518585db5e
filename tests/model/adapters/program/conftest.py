import os
import textwrap
from pathlib import Path

import pytest

from tests.conftest import ROOT, require


def script(name, text):
    """Write a shell script, which stands in for a compiled solver."""
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("#!/bin/sh\n" + textwrap.dedent(text))
    path.chmod(0o755)
    return path


def lines_in(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


@pytest.fixture
def modflow(monkeypatch):
    """Put MODFLOW 6 and MPICH on the PATH, and give the folder that they are installed in."""
    prefix = ROOT / "build" / "modflow"
    require((prefix / "bin/mf6").exists(), "MODFLOW 6 and MPICH (.ci/install-modflow)")
    monkeypatch.setenv("PATH", f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return prefix
