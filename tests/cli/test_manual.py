"""The examples of the core pages run, and print what their comments say."""

import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT

BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


def run_page(page, folder):
    scripts = []
    for name, language, text in BLOCK.findall((ROOT / page).read_text()):
        if name:
            (folder / name).write_text(text)
        elif language == "python":
            scripts.append(text)
    assert scripts
    (folder / "page.py").write_text("\n".join(scripts))
    ran = subprocess.run([sys.executable, "page.py"], cwd=folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.splitlines() == re.findall(r"^# (.*)", "".join(scripts), re.MULTILINE)


@pytest.mark.parametrize(
    "page", ["assimilation", "compiled", "models", "studies", "results", "promises"]
)
@pytest.mark.slow
def test_pages_without_prefect(page, tmp_path):
    run_page(f"docs/{page}.md", tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/running.md"])
@pytest.mark.slow
def test_pages_with_flows(page, tmp_path, prefect_api):
    run_page(page, tmp_path)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]
