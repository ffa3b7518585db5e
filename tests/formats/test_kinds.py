"""Each kind of study, as the release that introduced a format wrote it. Never write them anew."""

import importlib.metadata
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import prefect_ensemble
from prefect_ensemble import simulate
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.search.calibration import Calibrator
from prefect_ensemble.cli import main
from prefect_ensemble.cluster import jobs
from prefect_ensemble.format import stored_json
from prefect_ensemble.graph import open_graph
from prefect_ensemble.store.catalog import CATALOG_ATTRIBUTE, read_catalog, root_attributes
from prefect_ensemble.store.place import locate
from prefect_ensemble.study.options import Encoding
from tests.formats.golden import (
    assert_as_the_release_continued,
    numbers_in,
    studies_in,
    study_of,
    unpack,
)
from tests.support import contents, run

HERE = Path(__file__).parent
STUDIES = studies_in(HERE / "projects/kinds").keys() - {"calibration"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    # Another version of a model's library is rightly a change, and no matter of the format.
    version = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: "2.4.6" if name == "numpy" else version(name)
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return unpack(HERE / "v1/kinds.tar.gz", tmp_path / "project")


@pytest.mark.parametrize("name", sorted(STUDIES))
def test_a_store_opens_is_cached_and_continues(folder, name, caplog):
    store = folder / f"{name}.zarr"
    assert main(["verify", str(store)]) == 0
    before, summary = numbers_in(store), run(study_of(folder, name), store)
    assert (summary.cached, summary.computed) == (len(before["member"]), 0)
    assert numbers_in(store) == before
    simulate(study_of(folder, name, "then"), store)
    assert not caplog.text  # which would tell of a member that started again
    assert_as_the_release_continued(folder, name)


def test_scores_are_still_current(folder):
    def scores():
        return {k: v for k, v in contents(folder / "scores.zarr").items() if "site__" in str(k)}

    before = scores()
    simulate(study_of(folder, "scores"), folder / "scores.zarr")
    assert before and scores() == before


def test_a_calibration_goes_on_from_its_last_round(folder):
    result = Calibrator(study_of(folder, "calibration", "then")).run(AnalysisRunner())
    assert (result.members, result.computed) == (16, 8)
    assert_as_the_release_continued(folder, "calibration")


def test_a_graph_opens_and_keeps_its_digest(folder):
    graph = open_graph(folder / "contacts")
    assert graph.successors([0]).nodes.tolist() == [1, 2, 3]
    assert graph.digest == open_graph(folder / "contacts.txt", directed=False).digest


def test_a_job_has_its_result(folder):
    assert jobs.result(jobs.Job("1", "local", folder / "jobs/local/records/product")) == 42


def test_a_catalog_is_written_as_it_was_read(folder):
    for place in map(locate, folder.glob("*.zarr")):
        assert stored_json(read_catalog(place)) == root_attributes(place)[CATALOG_ATTRIBUTE]


def test_a_field_that_the_format_lacks_is_never_dropped_in_silence(monkeypatch):
    monkeypatch.setitem(prefect_ensemble.format._FIELDS, "Encoding", "dtype compressor")
    assert stored_json(Encoding()) == '{"dtype":null,"compressor":null}'
    with pytest.raises(AssertionError, match="fill_value"):
        stored_json(Encoding(fill_value=1))
    monkeypatch.setitem(prefect_ensemble.format._ADDED, "Encoding", "chunks fill_value")
    assert stored_json(Encoding(fill_value=1)) == '{"dtype":null,"compressor":null,"fill_value":1}'


WITH_NEW_FIELDS = """
import importlib.metadata, sys
from pathlib import Path
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.planning.decision import decide
from prefect_ensemble.engine.planning.comparison import check_store, compare
from prefect_ensemble.format import stored_json
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.store.place import locate
from tests.formats.golden import study_of

assert Variable("state").novelty is None
importlib.metadata.version = {"numpy": "2.4.6"}.get
for name in sys.argv[1:]:
    revision = decide(Setup(study_of(Path.cwd(), name), locate(f"{name}.zarr")), here=True)
    assert revision.cached == 2
    print(stored_json(revision.before))
"""


@pytest.mark.slow
def test_a_new_optional_field_changes_nothing_that_is_stored(folder, tmp_path, monkeypatch):
    source = shutil.copytree(prefect_ensemble.__path__[0], tmp_path / "prefect_ensemble")
    for file, field in {
        "study/options.py": "fill_value",
        "study/clock/section.py": "calendar",
        "model/variables.py": "varies",
        "model/adapters/adapter.py": "varying_indexes",
        "store/arrays.py": "separator",
        "store/catalog.py": "was_extended",
    }.items():
        text = (source / file).read_text()
        novel = r"    novelty: int | None = None\n\g<0>"
        text, count = re.subn(f"(?m)^    {field}: .* = .*[^,]$", novel, text, count=1)
        assert count == 1
        (source / file).write_text(text)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{HERE.parents[1]}")
    names = ["composed", "script", "program"]
    command = [sys.executable, "-c", WITH_NEW_FIELDS, *names]
    written = subprocess.check_output(command, cwd=folder, text=True).splitlines()
    assert written == [
        root_attributes(locate(folder / f"{n}.zarr"))[CATALOG_ATTRIBUTE] for n in names
    ]
