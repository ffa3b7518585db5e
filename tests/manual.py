"""Follows a page of the manual as a reader would. Give it the page, in an empty folder.

- A block after a line that ends in "`name.ext`:" is saved as that file.
- Python blocks run in one namespace, and must print what their unindented comments say.
- In a `console` block each line after `$ ` is a command, and the lines below are its output.

In what is printed, `...` stands for any text.
"""

import contextlib
import doctest
import io
import os
import re
import subprocess
import sys
import types
from pathlib import Path

BLOCK = re.compile(r"(?:`([\w/-]+\.\w+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# In a terminal these are a bar, which leaves nothing behind.
PROGRESS = re.compile(r"^(Setting up\.|[\d,]+ of [\d,]+ members(, about .* left)?)\n", re.MULTILINE)


def compare(expected, printed, example):
    expected, printed = (f"$\n{PROGRESS.sub('', each)}" for each in (expected, printed))
    expected = expected.replace("\n...\n", "...\n")  # which may stand for no line at all
    leeway = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    agrees = doctest.OutputChecker().check_output(expected, printed, leeway)
    assert agrees, f"{example}\nprinted\n{printed}\nand the page says\n{expected}"


def run_python(text, file, session):
    # As a notebook does, with the text at hand for tracebacks and provenance.
    file.write_text(text)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(text, file.absolute(), "exec"), vars(session))
    compare("".join(re.findall(r"^# (.*\n)", text, re.MULTILINE)), printed.getvalue(), text)


def run_commands(text):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command, expected in COMMAND.findall(text):
        ran = subprocess.run(
            command,
            shell=True,
            env=os.environ | {"PATH": path, "COLUMNS": "100"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        compare(expected, ran.stdout, command)
        # A failure is an example only where the page shows its last words.
        shown = expected.strip() and not expected.rstrip().endswith("...")
        assert ran.returncode == 0 or shown, f"{command}\n{ran.stdout}"


def follow(page):
    sys.path.insert(0, str(Path.cwd()))
    session = sys.modules["__main__"] = types.ModuleType("__main__")
    ran = 0
    for name, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")
        elif language == "python":
            run_python(text, Path(f"example_{ran}.py"), session)
        elif language == "console":
            run_commands(text)
        ran += not name and language in ("python", "console")
    assert ran, f"{page} has no example to run"


if __name__ == "__main__":
    follow(Path(sys.argv[1]))
