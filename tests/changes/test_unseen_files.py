"""Files that a model lists, looks for or merely names, and files that change while it runs."""

import os
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from prefect_ensemble import Study, simulate
from prefect_ensemble.changes import comparison
from tests.changes.support import COUNTED, late

# Reads and writes as a C library does, with no audit event.
UNSEEN = """
import ctypes
LIBC = ctypes.CDLL(None)
def peek(path):
    handle, text = LIBC.open(os.fsencode(path), os.O_RDONLY), ctypes.create_string_buffer(16)
    LIBC.read(handle, text, 15), LIBC.close(handle)
    return float(text.value)
def poke(path, value):
    handle = LIBC.creat(os.fsencode(path), 0o600)
    LIBC.write(handle, b'%d' % value, len(b'%d' % value)), LIBC.close(handle)
    return 1
"""


@pytest.fixture
def data(project):
    (folder := project.folder / "data").mkdir()
    project.edit(**{"data/k_4_bin": 1, "data/k_5_bin": 1})
    return folder


@pytest.fixture
def user(monkeypatch):
    """Lets a step wait while somebody else saves a file, with `user.edit(name, text)`."""
    module = types.ModuleType("user")
    module.__file__ = os.__file__
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # so that its thread is older than the run

        def edit(name, text):
            pool.submit(lambda: os.system(f"echo {text} > {name}")).result()

        module.edit = edit
        monkeypatch.setitem(sys.modules, "user", module)
        yield


@pytest.mark.parametrize(
    "count",
    [
        "len(__import__('glob').glob('data/*.txt'))",
        "len(list((HERE / 'data').glob('*.txt')))",
        "len(list(HERE.rglob('new.*')))",
        "len(os.listdir('data')) - 2",
        "sum(len(names) for _, _, names in os.walk('data')) - 2",
        "Path('data', 'ne' + 'w.txt').is_file()",
        "os.path.exists('data/new.txt')",
    ],
)
def test_a_file_that_appears_where_the_model_looked_is_a_change(project, data, count):
    project.write(late(f"1 + {count}"), start=COUNTED)
    assert project.run() == [2, 4]
    project.edit(notes_md="unrelated")
    assert project.run() == [2, 4]
    (data / "new.txt").touch()
    calls = project.calls
    assert "data/new.txt" in project.refusal()
    assert project.calls == calls


def test_a_listing_takes_in_neither_the_store_nor_the_models_own_files(project):
    project.write("bool(os.listdir())", start=f"Path(f'{{self.r}}.out').touch(); {COUNTED}")
    assert project.run() == [6, 12]
    assert project.run(r=[1, 2, 3]) == project.run(r=[1, 2, 3]) == [6, 12, 18]


@pytest.mark.parametrize(
    "model",
    [
        {"rate": late("peek('data/k_5.bin')")},
        {"rate": late("peek(HERE / 'data' / 'k_5.bin')")},
        {"rate": late("peek(f'data/k_{ctx.step}.bin')")},
        {"rate": late("peek(os.path.join(D, 'k_%d.bin' % ctx.step))"), "top": "D = 'data'"},
        {"rate": late("peek(D + '/k_' + str(ctx.step) + '.bin')"), "top": "D = 'data'"},
        {"rate": late("K"), "top": "K = peek('data/k_5.bin')"},
        {"rate": late("os.popen('cat ' + '/'.join(['data', 'k_5' + chr(46) + 'bin'])).read()")},
    ],
)
def test_a_file_that_is_read_unseen_counts_by_its_name(project, data, model):
    project.write(model["rate"], top=UNSEEN + model.get("top", ""))
    assert project.run() == [2, 4]
    project.edit(**{"data/k_5_bin": 3})
    assert "the file data/k_5.bin, which the model names" in project.refusal()


@pytest.mark.parametrize(
    "path",
    [
        "(HERE / 'data' / 'k').with_suffix('.nc')",
        "max((HERE / 'data').iterdir(), key=lambda path: path.suffix)",
        "open('files.cfg').read().split()[-1]",
        "os.environ['RAIN']",
    ],
)
def test_a_netcdf_file_counts_wherever_its_name_comes_from(project, data, monkeypatch, path):
    monkeypatch.setenv("RAIN", "data/k.nc")
    project.write(late(f"peek({path})"), top=UNSEEN, files_cfg="rain = data/k.nc")
    (data / "k.nc").write_text("1")
    assert project.run() == [2, 4]
    (data / "k.nc").write_text("3")
    assert "the file data/k.nc" in project.refusal()


def test_a_parameter_may_name_the_file(project, data):
    project.write(late("peek(self.file)"), top=UNSEEN, body="    file: str = param()")
    study = project.study().replace(sweep={"file": ["data/k_4.bin", "data/k_5.bin"]})
    simulate(study, project.store)
    project.edit(**{"data/k_5_bin": 3})
    with pytest.raises(ValueError, match=r"data/k_5\.bin"):
        simulate(study, project.store)


def test_a_pattern_whose_use_is_seen_counts_only_by_what_is_opened(project, data):
    project.edit(**{"data/k_9_bin": 1})
    project.write(late("open(f'data/k_{ctx.step}.bin').read()"))
    project.run()
    project.edit(**{"data/k_9_bin": 3})
    assert project.run() == [2, 4]


@pytest.mark.parametrize(
    "rate",
    [
        "poke('last.bin', self.r)",
        "poke(f'out_{self.r}.bin', ctx.rng.integers(999))",
        "poke('reply.bin', self.r) * peek('reply.bin') / float(open('reply.bin').read())",
        late("bool(sqlite3.connect('log.db').execute(f'create table t{time.time_ns()} (a)'))"),
    ],
)
def test_what_compiled_code_writes_is_no_input(project, rate):
    project.write(rate, top=UNSEEN + "import sqlite3, time")
    first = project.run()
    assert project.run(options={"overwrite": True}, seed=1) == first
    assert project.run(r=[1, 2, 3], seed=1)[:2] == first


def test_a_log_that_was_opened_before_the_run_is_no_input(project):
    top = "NAME = 'diary.txt'\nDIARY = open(NAME, 'a')"
    project.write("print(NAME, file=DIARY, flush=True) or 1", top=top)
    with (module := project.as_module()).DIARY:
        assert project.run(module.M) == [6, 12]
        assert project.run(module.M, r=[1, 2, 3]) == [6, 12, 18]


def test_a_file_that_compiled_code_makes_late_is_no_input(project):
    project.write(late("poke('last.bin', self.r)"), top=UNSEEN)
    assert project.run() == project.run() == [2, 4]
    assert project.run(r=[1, 2, 3]) == [2, 4, 6]


@pytest.mark.parametrize("read", ["open(path).read()", "np.loadtxt(path)"])
def test_a_file_counts_in_a_hidden_folder_of_the_home(project, tmp_path, monkeypatch, read):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".cache").mkdir()
    (file := tmp_path / ".cache/k").write_text("1")
    project.write(
        late("f()"), top=f"def f():\n path = Path.home() / '.cachek'[:6] / 'k'\n return {read}"
    )
    project.run()
    file.write_text("3")
    assert ".cache/k, which the model reads" in project.refusal()


def test_a_librarys_own_settings_do_not_count(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".pdbrc").write_text("")
    project.write(late("bool(pdb.Pdb())"), top="import pdb")
    project.run()
    assert set(project.catalog.watched.files) <= {".pdbrc"}  # which it also seeks here


def test_a_file_that_is_saved_before_its_first_use_is_still_an_input(project, user):
    save = "(self.r, ctx.step) == (1, 3) and user.edit('k.txt', 2)"
    project.write(
        f"({save}) or ({late('np.loadtxt(NAME)')})", top="import user\nNAME = 'k.txt'", k_txt=1
    )
    assert project.run() == [4, 8]
    project.edit(k_txt=3)
    assert "the file k.txt, which the model reads" in project.refusal()


@pytest.mark.parametrize("read", ["open('k.txt').read()", "peek('k.txt')"])
def test_an_edit_during_the_run_ends_it_and_nothing_mixed_is_kept(project, user, read):
    save = "(self.r, ctx.step) == (1, 5) and os.getenv('JOB_ID') and user.edit('k.txt', 3)"
    project.write(f"({save}) or {read}", top=UNSEEN + "import user", k_txt=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JOB_ID", "1")
        assert "k.txt changed during the run" in project.refusal()
    project.edit(k_txt=1)
    assert project.run() == [6, 12]


def test_a_file_that_appears_during_the_run_spoils_the_store(project, user):
    save = "(self.r, ctx.step) == (1, 5) and user.edit('k.txt', 3)"
    project.write(f"({save}) or Path('k.txt').exists()", top="import user")
    assert "k.txt changed during the run" in project.refusal()
    assert "k.txt, which changed while members were reading it" in project.refusal()


def test_a_model_may_wait_for_a_file(project, user):
    wait = "def wait():\n while not Path('go').exists():\n  user.edit('go', 1)\n return 1"
    project.write(late("wait()"), top=f"import user\n{wait}")
    assert project.run() == project.run() == [2, 4]


def test_too_many_files_are_refused_until_their_folder_is_listed(project, data, monkeypatch):
    monkeypatch.setattr(comparison, "MOST_FILES", 1)
    project.write(late("open(HERE / 'data' / sorted(os.listdir('data'))[ctx.step - 4]).read()"))
    assert "as in watch: {files: [data]}" in project.refusal()
    assert project.run(watch={"files": "data"}) == [2, 4]
    project.edit(**{"data/k_5_bin": 3})
    assert "data, which watch.files lists" in project.refusal()


def test_overwriting_forgets_the_outputs_that_were_found(project, monkeypatch):
    project.edit(f_py="import os\ndef f(a=1.0): return {os.environ['JOB_ID']: a}")
    for name in ("flow", "level"):
        monkeypatch.setenv("JOB_ID", name)
        assert name in simulate(Study(model="f.py:f"), project.store, overwrite=True)


def test_a_changed_function_is_refused_before_it_runs_to_show_its_outputs(project):
    function = "def f(a=1.0):\n print(file=open('calls.log', 'a'), flush=True)\n return a * K"
    project.edit(f_py=f"K = float(open('k.txt').read())\n{function}", k_txt=1)
    simulate(study := Study(model="f.py:f"), project.store)
    project.edit(k_txt=3)
    calls = project.calls
    with pytest.raises(ValueError, match=r"the file k\.txt"):
        simulate(study, project.store)
    assert project.calls == calls
