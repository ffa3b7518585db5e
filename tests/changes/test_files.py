"""The files that a model opens are its inputs."""

import shutil
import subprocess
import sys

import pytest

from prefect_ensemble import InputError, Study, simulate
from prefect_ensemble.engine.run import Run
from tests.changes.support import Project, late
from tests.conftest import require

READ = "(HERE / 'k.txt').read_text()"
IN_A_THREAD = """
from concurrent.futures import ThreadPoolExecutor
def read():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(np.loadtxt, 'k.txt').result()
"""


@pytest.mark.parametrize(
    "model",
    [
        {"top": "K = np.loadtxt('k.txt')", "rate": late("K")},
        {"start": f"self.k = {READ}", "rate": late("self.k")},
        {"rate": late(READ)},
        {"rate": late(f"{READ} if self.r == 2 else 1")},
        {"top": IN_A_THREAD, "rate": late("read()")},
        {"rate": late("open('k.txt', 'r+').read()")},
    ],
)
def test_a_file_counts_whenever_and_however_it_is_read(project, model):
    project.write(**model, k_txt=1)
    assert project.run() == project.run() == [2, 4]
    assert list(project.catalog.watched.files) == ["k.txt"]
    project.edit(k_txt=3)
    assert "the file k.txt, which the model reads" in project.refusal()
    assert project.run(options={"overwrite": True})[1] == 12


def test_a_file_that_one_member_opens_late_on_a_worker(project):
    project.write(late(f"{READ} if self.r == 2 else 1"), k_txt=1)
    project.run(options={"workers": 2})
    project.edit(k_txt=3)
    assert "k.txt" in project.refusal()


def test_a_file_is_known_though_the_run_that_met_it_never_ended(project, monkeypatch):
    project.write(late(READ), k_txt=1)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Run, "archive", lambda run: sys.exit())
        project.run()
    project.edit(k_txt=3)
    assert "k.txt" in project.refusal()


def test_a_file_that_appears_is_a_change_unless_its_lack_was_a_failure(project):
    optional = f"def k():\n    try: return {READ}\n    except OSError: return 1"
    project.write(late("k() if self.r == 1 else open('needed.txt').read()"), top=optional)
    with pytest.warns(RuntimeWarning, match="needed.txt"):
        project.run()
    project.edit(needed_txt=5)
    assert project.run() == [2, 20]
    project.edit(k_txt=3)
    assert "k.txt, which was not there" in project.refusal()


def test_a_module_that_a_step_imports_by_name_counts_by_its_code(project):
    project.write(late("importlib.import_module('scheme').K"), scheme_py="K = 1")
    project.run()
    project.edit(scheme_py="K = 1  # as before")
    assert project.run() == [2, 4]
    project.edit(scheme_py="K = 3")
    assert "scheme.py" in project.refusal()
    assert project.run(options={"overwrite": True}) == [6, 12]


def test_a_module_is_local_by_where_it_lies(project, monkeypatch):
    monkeypatch.delitem(sys.modules, "wave", raising=False)
    project.write(late("wave.K"), top="import wave", wave_py="K = 1")
    project.run()
    project.edit(wave_py="K = 3")
    assert "the code in wave.py" in project.refusal()


def test_a_compiled_library_counts(project):
    require(shutil.which("cc"), "a C compiler")

    def build(value):
        project.edit(k_c=f"int k(void) {{ return {value}; }}")
        subprocess.run(["cc", "-shared", "-o", "new.so", "k.c"], check=True)
        (project.folder / "new.so").replace("k.so")

    build(1)
    project.write(late("LIB.k()"), top="import ctypes\nLIB = ctypes.CDLL(HERE / 'k.so')")
    assert project.run() == [2, 4]
    build(3)
    assert "the file k.so" in project.refusal()


OWN_FILES = """
def work(member):
    with open('log.txt', 'a') as log:
        print(member, file=log)
    if not os.path.exists('cache.npy'):
        np.save('cache.npy', 1.0)
    os.system(f'echo {member} > scratch.txt')
    return np.load('cache.npy') + 0 * len(open('scratch.txt').read() + open('log.txt').read())
"""


def test_what_the_model_writes_is_no_input(project, caplog):
    project.write("work(self.r)", top=OWN_FILES)
    assert project.run() == project.run() == [6, 12]
    for name in ("cache.npy", "log.txt", "scratch.txt"):
        (project.folder / name).unlink()
    assert project.run(r=[1, 2, 3]) == [6, 12, 18]
    assert not project.catalog.watched.files and not caplog.text


def test_the_studys_own_inputs_and_a_programs_folder_are_not_the_models_files(project):
    project.edit(
        rates_csv="time,r\n0,1\n1,1\n",
        start_in="{{ a }}",
        p_py="from prefect_ensemble import ExternalProgram\n"
        "copy = ExternalProgram(['sh', '-c', '(echo y; cat start.in) > y.csv'], outputs=['y'],"
        " templates=['start.in'], results=['y.csv'], keep_in='kept')",
    )
    project.write()
    inputs = {"r": {"file": "rates.csv"}}
    for study in (
        Study(model="m.py:M", clock={"stop": 2, "step": 1}, parameters=inputs),
        Study(model="p.py:copy", sweep={"a": [1, 2]}),
    ):
        simulate(study, project.store, overwrite=True)
        assert not project.catalog.watched.files


def test_a_project_may_move_with_the_data_beside_it(project, tmp_path, monkeypatch):
    (tmp_path / "k.txt").write_text("1")
    project.write(late(f"float({READ}) * np.loadtxt(HERE / '../k.txt')"), k_txt=1)
    project.run()
    (tmp_path / "new").mkdir()
    (tmp_path / "k.txt").rename(tmp_path / "new/k.txt")
    moved = Project(project.folder.rename(tmp_path / "new/project"))
    assert moved.run() == [2, 4]
    (tmp_path / "new/k.txt").write_text("3")
    assert "new/k.txt" in moved.refusal()


@pytest.mark.parametrize("pattern", ["k.txt", "*.txt", "../project"])
def test_a_study_may_exempt_a_file(project, pattern):
    project.write(late(READ), k_txt=1)
    project.run()
    project.edit(k_txt=3)
    assert project.run(watch={"ignore": pattern, "repeat_within": 0}) == [2, 4]


@pytest.mark.parametrize("entry", ["tables", "tables/*.nc", "**/a.nc"])
def test_a_study_may_add_files(project, entry):
    project.write()
    project.run()
    with pytest.raises(InputError, match=r"watch\.files: nothing matches"):
        project.run(watch={"files": entry})
    (project.folder / "tables").mkdir()
    project.edit(**{"tables/a_nc": 1})
    project.run(watch={"files": entry})
    project.edit(**{"tables/a_nc": 2})
    assert f"{entry}, which watch.files lists" in project.refusal(watch={"files": entry})


def test_an_accepted_change_is_watched_in_its_new_form(project):
    project.write(READ, k_txt=1)
    project.run()
    project.edit(k_txt=3)
    assert project.run(r=[1, 2, 3], options={"accept_change": True}) == [6, 12, 54]
    assert project.run() == [6, 12, 54]
    project.edit(k_txt=1)
    assert "k.txt" in project.refusal()
