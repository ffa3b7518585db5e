"""What is public stays supported, so the manual and the `__all__` lists must agree."""

import importlib
import re

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
PARTS = ("", ".blocks", ".cluster.jobs", ".flows", ".graph", ".tasks", ".tasks.jobs")
PUBLIC = [f"prefect_ensemble{part}" for part in PARTS]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_exists_and_is_in_the_manual(name):
    module = importlib.import_module(name)
    assert all(hasattr(module, each) for each in module.__all__)
    assert [each for each in module.__all__ if not re.search(rf"\b{each}\b", MANUAL)] == []


def test_the_manual_imports_public_names_only():
    public = {*PUBLIC}
    for name in PUBLIC:
        public |= {f"{name}.{each}" for each in importlib.import_module(name).__all__}
    imports = re.findall(r"from (prefect_ensemble[\w.]*) import (\([^)]*\)|.*)", MANUAL)
    used = {f"{home}.{name}" for home, names in imports for name in re.findall(r"\w+", names)}
    assert used
    assert used - public == set()
