"""Names that differ only in case, on a real file system that ignores it."""

import shutil

import pytest

from prefect_ensemble import InputError, Process, Study, open_results, simulate, state
from prefect_ensemble.analysis.export.request import export_results
from prefect_ensemble.cli import main
from tests.store.mounts import ignoring_case

CLASH = "'Q' and 'q' overwrite each other"


class River(Process):
    Q: float = state()
    q: float = state()

    def initialize(self, ctx):
        self.Q, self.q = 1.0, 2.0


def study(**keys):
    return Study(model=River, clock={"stop": 1, "step": 1}, **keys)


@pytest.fixture
def laptop(tmp_path):
    with ignoring_case(tmp_path / "laptop") as folder:
        yield folder


@pytest.mark.parametrize("neighbours", [[], ["notes.txt"], ["2026"]])
def test_they_are_refused_where_case_is_ignored(laptop, neighbours):
    for name in neighbours:
        (laptop / name).touch()
    with pytest.raises(InputError, match=CLASH):
        simulate(study(), laptop / "results" / "store.zarr")
    assert not (laptop / "results" / "store.zarr").exists()
    assert not list(laptop.glob(".*"))


def test_one_of_them_alone_is_stored(laptop):
    assert simulate(study(outputs=["Q"]), laptop / "store.zarr").Q.values.tolist() == [[1, 1]]


def test_elsewhere_they_are_stored_with_one_warning(tmp_path, caplog):
    results = simulate(study(), tmp_path / "store.zarr")
    assert (results.Q.values.tolist(), results.q.values.tolist()) == ([[1, 1]], [[2, 2]])
    assert caplog.text.count("'Q' and 'q' differ only in case") == 1


def test_a_copy_or_an_export_that_would_merge_them_is_refused(tmp_path, laptop, capsys):
    simulate(study(), tmp_path / "store.zarr")
    with pytest.raises(InputError, match=CLASH):
        export_results(tmp_path / "store.zarr", laptop / "export.zarr")
    copy = shutil.copytree(tmp_path / "store.zarr", laptop / "copy.zarr", dirs_exist_ok=True)
    with pytest.raises(InputError, match=CLASH):
        open_results(copy)
    assert main(["verify", str(copy)]) == 2
    assert CLASH in capsys.readouterr().err
