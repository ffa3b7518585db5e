"""Whatever code a command leads to counts as the model's."""

import os
import sys
from pathlib import Path

import pytest

from prefect_ensemble import ExternalProgram, InputError, Study, simulate
from prefect_ensemble.format import Kind
from prefect_ensemble.model.adapters.program.helpers import with_what_they_use
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import locate
from tests.model.adapters.program.conftest import script


def study_of(*command, **options):
    options = {"results": ["out.json"], "outputs": ["out"], "folder": Path.cwd()} | options
    # With no replay, so that only the files themselves can tell.
    return Study(model=ExternalProgram(command, **options), watch={"repeat_within": 0})


@pytest.mark.parametrize(
    "command",
    [
        ["env", "{here}/bin/solver"],
        ["env", "./bin/solver"],
        ["env", "solver"],
        ["sh", "-c", "{here}/bin/solver --fast"],
        ["./wrapper"],
    ],
)
def test_a_solver_that_is_rebuilt_behind_a_launcher(command, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path.cwd()}/bin{os.pathsep}{os.environ['PATH']}")
    script("wrapper", '"$(dirname "$0")/bin/solver"')
    script("bin/solver", "echo 1 > out.json")
    study = study_of(*(word.format(here=Path.cwd()) for word in command))
    assert simulate(study, "a.zarr").out.values.item() == 1
    script("bin/solver", "echo 2 > out.json")
    with pytest.raises(InputError, match="- the program or script solver"):
        simulate(study, "a.zarr")


@pytest.mark.parametrize("edited", ["main.py", "physics.py"])
def test_a_python_script_with_its_main_block_and_its_imports(edited):
    Path("physics.py").write_text("RATE = 1")
    Path("main.py").write_text(
        "if __name__ == '__main__':\n import physics\n"
        " open('out.json', 'w').write(f'{physics.RATE + 1}')"
    )
    study = study_of(sys.executable, "-S", "main.py")
    assert simulate(study, "a.zarr").out.values.item() == 2
    Path(edited).write_text(Path(edited).read_text().replace("1", "50"))
    with pytest.raises(InputError, match=f"- the program or script {edited}"):
        simulate(study, "a.zarr")


def test_imports_are_followed_through_packages_and_no_further():
    files = {
        "main.py": "import json\nfrom soil import water",
        "soil/__init__.py": "",
        "soil/water.py": "from . import table\nfrom ..outside import x\nimport constants",
        "soil/table.py": "",
        "soil/unused.py": "",
        "constants.py": "# plot.py draws these",
        "outside.py": "",
        "plot.py": "",
    }
    Path("soil").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    found = with_what_they_use([Path("main.py").absolute()], [])
    expected = files.keys() - {"soil/unused.py", "plot.py"}
    assert {str(path.relative_to(Path.cwd())) for path in found} == expected


def test_a_store_that_recorded_no_helpers_goes_on_and_watches_them_from_then():
    study = study_of("env", script("solver", "echo 1 > out.json"))
    simulate(study, "a.zarr")
    catalog = read_catalog(place := locate("a.zarr"))
    older = {part: each for part, each in catalog.fingerprint.items() if part.kind != Kind.HELPER}
    with Lease(place) as writer:
        catalog.but(fingerprint=older).publish(writer)
    assert simulate(study, "a.zarr").out.values.tolist() == [1]
    script("solver", "echo 2 > out.json")
    with pytest.raises(InputError, match="- the program or script solver"):
        simulate(study, "a.zarr")


def test_a_file_that_an_argument_names_counts_unless_the_program_adds_to_it():
    script("solver", 'echo start >> "$2"; cp "${1#--in=}" out.json')
    for name, text in {"north.txt": "1", "south.txt": "2", "log.txt": "older\n"}.items():
        Path(name).write_text(text)
    study = study_of("./solver", f"--in={Path.cwd()}/{{{{ site }}}}.txt", Path.cwd() / "log.txt")
    study = study.replace(sweep={"site": ["north", "south"]})
    for _ in range(2):
        assert simulate(study, "a.zarr").out.values.tolist() == [1, 2]
    Path("south.txt").write_text("3")
    with pytest.raises(
        InputError, match=r"What changed:\n  - the file \S*south\.txt, [^\n]*\nUndo"
    ):
        simulate(study, "a.zarr")
