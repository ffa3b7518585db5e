import textwrap
from pathlib import Path


def script(name, text):
    """Write a shell script, which stands in for a compiled solver."""
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("#!/bin/sh\n" + textwrap.dedent(text))
    path.chmod(0o755)
    return path


def lines_in(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []
