"""What is public stays supported, so the manual and the `__all__` lists must agree."""

import argparse
import importlib
import re
import runpy

import pytest

from prefect_ensemble.cli import build_parser
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
PARTS = ("", ".blocks", ".cluster.jobs", ".flows", ".graph", ".tasks", ".tasks.jobs")
PUBLIC = [f"prefect_ensemble{part}" for part in PARTS]


@pytest.mark.parametrize("name", PUBLIC)
def test_the_reference_has_the_public_names_and_no_others(name):
    listed = runpy.run_path(ROOT / "docs/public_names.py")["NAMES"][name].split()
    assert sorted(listed) == sorted(importlib.import_module(name).__all__)


@pytest.mark.parametrize(("script", "page"), [("public_names", "python"), ("commands", "commands")])
def test_the_page_is_current(script, page):
    script, page = f"docs/{script}.py", f"docs/reference/{page}.md"
    made = runpy.run_path(ROOT / script)["page"]()
    assert (ROOT / page).read_text(encoding="utf-8") == made, f"Run: python {script} > {page}"


def test_the_manual_imports_public_names_only():
    public = {*PUBLIC}
    for name in PUBLIC:
        public |= {f"{name}.{each}" for each in importlib.import_module(name).__all__}
    imports = re.findall(r"from (prefect_ensemble[\w.]*) import (\([^)]*\)|.*)", MANUAL)
    used = {f"{home}.{name}" for home, names in imports for name in re.findall(r"\w+", names)}
    assert used
    assert used - public == set()


def without_help(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from without_help(command)
        elif len((action.help or "").split()) < 3:
            yield f"{parser.prog} {action.dest}"


def test_every_argument_of_every_command_is_explained():
    assert list(without_help(build_parser())) == []
