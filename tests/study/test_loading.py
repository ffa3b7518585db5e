"""Where models come from, and what counts as their code."""

import subprocess
import sys
import textwrap

import pytest

from prefect_ensemble import InputError, Study, simulate
from prefect_ensemble.format import Kind, Part
from prefect_ensemble.study.loading import load_model
from tests.support import write

MODEL = """
    from prefect_ensemble import Process, state
    {}

    class Answer(Process):
        value: float = state()

        def initialize(self, ctx):
            self.value = VALUE
"""


def answer(reference, folder):
    return simulate(Study.from_file(write(folder, study_yaml=f"model: {reference}"))).value.item()


def test_from_a_file_whose_name_is_also_a_librarys(tmp_path):
    write(tmp_path, random_py=MODEL.format("import random; VALUE = len(random.__all__) > 5"))
    assert answer("random.py:Answer", tmp_path) == answer("random.py", tmp_path) == 1


def test_from_a_package_with_relative_imports(tmp_path):
    package = tmp_path / "lakes"
    package.mkdir()
    write(package, __init___py="", main_py=MODEL.format("from .sizes import VALUE"))
    for value in (1, 2):
        write(package, sizes_py=f"VALUE = {value}")
        assert answer("lakes.main:Answer", tmp_path) == value
    assert (
        Part(Kind.MODULE, "lakes/sizes.py") in load_model("lakes.main:Answer", tmp_path).fingerprint
    )


def test_from_an_entry_point(tmp_path, monkeypatch):
    library = tmp_path / "site-packages"
    (library / "oracle-1.dist-info").mkdir(parents=True)
    (library / "oracle-1.dist-info/METADATA").write_text("Name: oracle\nVersion: 4.2\n")
    write(
        library / "oracle-1.dist-info",
        entry_points_txt="[prefect_ensemble.models]\nq = oracle:Answer",
    )
    write(library, oracle_py=MODEL.format("VALUE = 42"))
    monkeypatch.syspath_prepend(library)
    assert answer("q", tmp_path) == 42
    assert load_model("q", tmp_path).fingerprint[Part(Kind.VERSION, "oracle")] == "4.2"


def test_two_projects_with_helpers_of_one_name_stay_apart(tmp_path):
    for value in (1, 2):
        folder = tmp_path / str(value)
        folder.mkdir()
        write(folder, m_py=MODEL.format("from helper import VALUE"), helper_py=f"VALUE = {value}")
        assert answer("m.py", folder) == value


def test_a_helper_found_through_sys_path_is_part_of_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "lib").mkdir()
    write(tmp_path / "lib", faraway_py="VALUE = 3")
    line = f"import sys; sys.path.append({str(tmp_path / 'lib')!r}); from faraway import VALUE"
    write(tmp_path, m_py=MODEL.format(line))
    assert Part(Kind.MODULE, "faraway.py") in load_model("m.py", tmp_path).fingerprint


@pytest.mark.parametrize(
    ("reference", "line", "message"),
    [
        ("n.py:Answer", "", "There is no file .*Did you mean 'm.py'"),
        ("m.py:Anwser", "", "Did you mean 'Answer'"),
        (
            "m.py:Answer",
            "import nowhere",
            r"(?s)failed to import.*No module named 'nowhere'.*line 3",
        ),
        ("m.py:Answer", "def (", r"(?s)failed to import.*SyntaxError.*line 3"),
        ("m.py:Answer", "raise SystemExit(3)", "failed to import"),
        ("sri", "", "Did you mean 'sir'"),
        ("m.py:number", "number = 3", "not a model"),
    ],
)
def test_a_model_that_cannot_be_loaded_is_explained(tmp_path, reference, line, message):
    write(tmp_path, m_py=MODEL.format(line))
    with pytest.raises(InputError, match=message):
        load_model(reference, tmp_path)


SCRIPT = """
    import sys
    from prefect_ensemble import InputError, Process, Study, param, state
    from prefect_ensemble.engine.planning.setup import Setup
    from prefect_ensemble.runtime.stages import Stages
    from prefect_ensemble.runtime.executors.inline import InlineExecutor

    GRAVITY = 9.81
    RATES = [1, 2]

    def fall(t):
        return GRAVITY * t  # speed

    class Stone(Process):
        rate: float = param(1.0)
        speed: float = state()

        def initialize(self, ctx):
            self.speed = fall(self.rate)

    try:
        setup = Setup(Study(model=Stone, sweep={"rate": RATES}, store="s.zarr"))
        print(Stages(InlineExecutor()).run(setup))
    except InputError as error:
        print(error)
"""


@pytest.mark.slow
def test_in_a_script_only_what_the_model_uses_counts(tmp_path):
    def run_script(*edit):
        write(tmp_path, script_py=textwrap.dedent(SCRIPT).replace(*edit))
        command = [sys.executable, "script.py"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    assert "2 computed" in run_script("# speed", "")
    assert "1 computed, 2 cached" in run_script("[1, 2]", "[1, 2, 3]\n\n")
    assert "the value of GRAVITY" in run_script("9.81", "1.62")
    assert "the code of fall" in run_script("GRAVITY * t", "GRAVITY * t * t")
