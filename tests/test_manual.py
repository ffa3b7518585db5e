"""The examples of the manual run, and print what it says."""

import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# A page whose examples need a server or a data file of their own says which test runs them.
RUN_ELSEWHERE = re.compile(r"<!-- The examples are run by (tests/\S+) -->")
WITH_EXAMPLES = [page for page in PAGES if re.search("```(python|console)", page.read_text())]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name_of)
def test_the_examples_run(page, tmp_path, prefect_api, private_jobs):
    if elsewhere := RUN_ELSEWHERE.search(page.read_text()):
        assert page.name in (ROOT / elsewhere[1]).read_text()
        return
    # With -P, the folder of the tests does not shadow the libraries that it mirrors.
    command = [sys.executable, "-P", ROOT / "tests/manual.py", page]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_the_links_of_the_readme_lead_somewhere():
    """`make docs` checks those of the other pages."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / "README.md").read_text())
    assert links
    for file, anchor in links:
        target = ROOT / (file or "README.md")
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]
