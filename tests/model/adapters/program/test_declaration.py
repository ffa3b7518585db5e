import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr

from prefect_ensemble import ExternalProgram, InputError, Study, index, simulate
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.adapters.program.result_files import ResultFormat, read_file
from tests.conftest import require, wait_until
from tests.model.adapters.conftest import examples


def compile_c(source, target):
    require(shutil.which("cc"), "a C compiler")
    subprocess.run(["cc", "-o", target, source], check=True)
    return target


@pytest.fixture(scope="module")
def reactor(tmp_path_factory):
    source = Path(__file__).with_name("reactor.c")
    executable = compile_c(source, tmp_path_factory.mktemp("program") / "reactor")

    def declare(*arguments, **options):
        options = {"results": ["result.csv"], "outputs": ["arguments", "length"]} | options
        return ExternalProgram([executable, "{{ mode }}", *arguments], folder=Path.cwd(), **options)

    return declare


@pytest.fixture
def project(tmp_path):
    """The manual's example, in a folder that is not the working one."""
    folder = tmp_path / "my project"
    folder.mkdir()
    for name, text in examples("other-models.md").items():
        (folder / name).write_text(text)
    compile_c(folder / "tank.c", folder / "tank")
    return folder


def copier(**options):
    """A program whose result is its filled template."""
    options = {"templates": ["in.csv"], "outputs": ["value"], "folder": Path.cwd()} | options
    return ExternalProgram(["cp", "in.csv", "out.csv"], results=["out.csv"], **options)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_manual_and_what_counts_as_a_change(project):
    results = simulate(project / "tank.yaml", "a.zarr")
    np.testing.assert_allclose(results.level.sel(time=3), 10 * np.array([0.9, 0.5]) ** 3)
    moved = project.rename(project.with_name("moved"))
    xr.testing.assert_equal(simulate(moved / "tank.yaml", "a.zarr"), results)
    (moved / "tank.in").write_text("{{ start }} {{ leak / 2 }}\n")
    (moved / "tank.c").write_text((moved / "tank.c").read_text().replace("-=", "+="))
    compile_c(moved / "tank.c", moved / "tank")
    with pytest.raises(InputError, match=r"the program tank\s+- the template tank\.in"):
        simulate(moved / "tank.yaml", "a.zarr")


def test_each_failure_is_told_and_costs_one_member(reactor):
    modes = ["fine", "fail", "crash", "idle"]
    with pytest.warns(RuntimeWarning):
        results = simulate(Study(model=reactor(), sweep={"mode": modes}, retries=0))
    assert results.status.values.tolist() == [1, 2, 2, 2]
    _, failed, crashed, idle = results.error.values.tolist()
    assert "reactor ended with exit code 3" in failed
    assert "line 5000" in failed and "line 4900" not in failed
    assert "ended by signal 9" in crashed
    assert "did not write result.csv" in idle


def test_the_time_limit_ends_what_the_program_started_too(reactor, tmp_path):
    model = reactor(tmp_path / "pid", time_limit=1)
    with pytest.raises(EnsembleError, match="time limit of 1 s"):
        simulate(Study(model=model, parameters={"mode": "hang"}, retries=0))
    wait_until(lambda: has_ended(int(Path("pid").read_text())))


@pytest.mark.slow
def test_neither_a_program_nor_its_folder_outlives_a_killed_worker(reactor, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    command = [str(reactor().command[0]), "hang", str(tmp_path / "pid")]
    script = (
        "import prefect_ensemble as pe; "
        f"pe.simulate(pe.Study(model=pe.ExternalProgram({command!r}, results='r', outputs='x')))"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as worker:
        pid = wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        assert list(scratch.glob("*/member-*/program.log"))
        worker.kill()
    wait_until(lambda: has_ended(int(pid)) and not list(scratch.iterdir()))


def test_text_stays_one_argument(reactor):
    texts = ["two words", "a; b $HOME *", "{{ 1 + 1 }}"]
    results = simulate(Study(model=reactor(), sweep={"mode": texts}))
    assert results.arguments.values.tolist() == [1, 1, 1]
    assert results.length.values.tolist() == list(map(len, texts))


def test_numbers_and_long_arrays_reach_the_template_whole():
    Path("in.csv").write_text("value\n{% for each in values %}{{ each }}\n{% endfor %}")
    values = np.random.default_rng(0).random(2000)
    results = simulate(Study(model=copier(), parameters={"values": values}))
    np.testing.assert_array_equal(results.value[0], values)


def test_replicates_get_their_own_seeds_and_kept_folders():
    Path("in.csv").write_bytes(b"# \xb0C\r\nvalue\r\n{{ member_seed }}\r\n")
    Path("data").mkdir()
    Path("data/table.bin").write_bytes(b"{{")
    study = Study(model=copier(files=["data"], keep_in="runs"), replicates=3)
    seeds = simulate(study).value.values.astype(int).tolist()
    assert simulate(study).value.values.tolist() == seeds
    folders = list(Path("runs").glob("*-member-*"))
    assert len(folders) == 6
    written = {(folder / "in.csv").read_bytes() for folder in folders}
    assert written == {b"# \xb0C\r\nvalue\r\n%d\r\n" % seed for seed in seeds}
    assert (folders[0] / "data" / "table.bin").read_bytes() == b"{{"


def test_a_later_stop_runs_a_program_again():
    Path("in.csv").write_text("value\n{{ clock_start + 10 * clock_step + 100 * clock_stop }}\n")
    for stop in (3, 5):
        study = Study(model=copier(), clock={"start": 1, "stop": stop, "step": 2})
        assert simulate(study, "a.zarr").value.values.tolist() == [21 + 100 * stop]


def test_folders_are_temporary_by_default(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    Path("in.csv").write_text("value\n1\n")
    assert simulate(Study(model=copier())).value == 1
    assert not list(Path("scratch").glob("*/*"))


def test_standard_input_environment_and_netcdf():
    xr.Dataset({"depth": ("x", [1.5, 2.5])}, {"x": [10, 20]}).to_netcdf("given.nc")
    script = "import os, sys; open(os.environ['TARGET'], 'wb').write(sys.stdin.buffer.read())"
    model = ExternalProgram(
        [sys.executable, "-c", script],
        files=["given.nc"],
        stdin="given.nc",
        environment={"TARGET": "out.nc"},
        results=["out.nc"],
        outputs={"x": index(), "depth": "x"},
        folder=Path.cwd(),
    )
    assert simulate(Study(model=model)).depth.sel(x=20) == 2.5


@pytest.mark.parametrize(
    "text",
    [
        "t,level\n0,1\n1,0.25\n",
        "# a comment\n t ; level ;\n0 ; 1 ;\n1 ; 0.25 ;\n",
        "t;level\n0;1\n;\n1;0,25\n",
        "   t     level\n 0.0  1.000D+00\n 1.0  2.500D-01\n",
        "# run 7\n# t, level\n0,1\n1,0.25\n",
    ],
)
def test_tables_as_programs_print_them(text):
    Path("out.txt").write_text(text)
    found = read_file(Path("out.txt"), ResultFormat(index="t"))
    assert [(name, v.kind, v.dims, values.tolist()) for name, (values, v) in found.items()] == [
        ("t", "index", (("t",),), [0, 1]),
        ("level", "state", (("t",),), [1, 0.25]),
    ]


def test_a_programs_units_gaps_and_text():
    Path("out.txt").write_text('t (d)\tQ [m3/s]\tx[1]\tsite\n0\t1\tNA\t"a#1"\n1\t2\t3\t\n')
    found = read_file(Path("out.txt"), ResultFormat(index="t"))
    assert [found[name].variable.attrs["units"] for name in ("t", "Q")] == ["d", "m3/s"]
    assert found["Q"].value.tolist() == [1, 2]
    np.testing.assert_array_equal(found["x[1]"].value, [np.nan, 3])
    assert found["site"].value.tolist() == ["a#1", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('"t" "level"\n"1" 0 8\n"2" 1 4\n', "line 2 has 3 cells, but the table has 2"),
        ("0 8\n1 4\n", "starts with numbers"),
        ("t,a,b\n0,1,2\n1,3", "line 3 has 2 cells for 3 columns"),
        ("t  water level  flow\n0 1 2\n", "line 2 has 3 cells for 4 columns"),
        ("t a\n0 ****\n", r"line 2, column 'a': '\*+' is not a number"),
        ("a\n1\nerror\n3\n", "line 3, column 'a': 'error' is not a number"),
        ("a,a\n1,2\n", "two columns called 'a'"),
        ("# nothing\n", "is empty"),
    ],
)
def test_values_never_go_under_the_wrong_names(text, message):
    Path("out.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_file(Path("out.txt"), ResultFormat())


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("cp a b", {}, "is a list"),
        (["./absent"], {}, "no program"),
        (["./in.csv"], {}, "not executable"),
        (["cp", "{{ a"], {}, "The argument"),
        (["cp", "{{ rate }}"], {"parameters": {"rat": 1}}, "no effect.*'rate'"),
        (["cp"], {"templates": ["absent.in"]}, "Cannot read"),
        (["cp"], {"templates": {"../in.csv": "in.csv"}}, "outside the member's folder"),
        (["cp"], {"time_limit": "soon"}, "number of seconds"),
    ],
)
def test_refusals(command, options, message):
    Path("in.csv").touch()
    model = ExternalProgram(command, results=["out.csv"], folder=Path.cwd(), **options)
    with pytest.raises(InputError, match=message):
        simulate(Study(model=model))
