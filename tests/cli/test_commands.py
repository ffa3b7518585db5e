"""The commands that need no server."""

import json
import subprocess
import sys
from importlib.metadata import version

import pytest

from prefect_ensemble import simulate
from prefect_ensemble.cli import main
from prefect_ensemble.errors import InputError, import_extra
from tests.conftest import free_port
from tests.flows.support import COMMAND
from tests.support import contents, write


@pytest.fixture
def starter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["init"]) == 0
    return tmp_path


def test_init_writes_a_study_that_runs_and_never_overwrites(starter, capfd):
    assert simulate("study.yaml").status.values.tolist() == [1] * 40
    assert main(["init"]) == 2
    assert "model.py exists" in capfd.readouterr().err


def test_describe(starter, capfd):
    assert main(["describe", "model.py:Growth"]) == 0
    assert "rate float 0.5 1/year >= 0 growth while" in " ".join(capfd.readouterr().out.split())


def test_plan_counts_and_writes_nothing(starter, capfd):
    simulate("study.yaml", "results/growth.zarr")
    before = contents(starter / "results")
    capfd.readouterr()
    assert main(["plan", "study.yaml", "--set", "replicates=5", "--json"]) == 0
    plan = json.loads(capfd.readouterr().out)
    assert (plan["members"], plan["cached"], plan["bytes"]) == (50, 40, 50 * 31 * 8)
    assert plan["seconds"] > 0
    later = ["--set", "replicates=5", "--set", "clock.stop=40"]
    assert main(["plan", "study.yaml", *later]) == 0
    assert "50: 50 to run (40 from an earlier stop), 0 cached" in capfd.readouterr().out
    assert main(["plan", "study.yaml", "--store", "new/other.zarr"]) == 0
    assert contents(starter / "results") == before
    assert not (starter / "new").exists()


def test_status_as_json_and_of_something_else(starter, capfd):
    simulate("study.yaml", "s.zarr")
    capfd.readouterr()
    assert main(["status", "s.zarr", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["done"] == 40
    assert main(["status", "model.py"]) == 2


def test_a_study_stands_for_its_store_and_its_model(starter, capfd, monkeypatch):
    assert main(["status", "study.yaml"]) == 2
    assert f"no ensemble store at {starter}/results/growth.zarr" in capfd.readouterr().err
    simulate("study.yaml", "results/growth.zarr")
    monkeypatch.chdir("results")
    for command in ("status", "verify", "checkpoints", "describe"):
        assert main([command, "../study.yaml"]) == 0
    assert main(["export", "../study.yaml", "all.csv"]) == 0
    assert len((starter / "results/all.csv").read_text().splitlines()) == 1 + 40 * 31


def test_no_command_shows_the_help_and_version_the_version(capfd):
    assert main([]) == 2
    assert "To begin: prefect-ensemble init" in capfd.readouterr().err
    assert main(["--version"]) == 0
    assert capfd.readouterr().out.split() == ["prefect-ensemble", version("prefect-ensemble")]


def test_a_missing_extra_names_its_packages():
    with pytest.raises(InputError, match=r"extra: pip install '?pyarrow\S*$"):
        import_extra("not_installed", "parquet", "Writing Parquet")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            ["--set", "capacity=-1"],
            "study.yaml: parameters.capacity: 'capacity' must be more than 0",
        ),
        (["--store", "model.py/s.zarr"], "cannot be written"),
        ([], "No Prefect server answers"),
    ],
)
def test_refused_input_exits_2_without_a_traceback(starter, monkeypatch, options, message):
    monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{free_port()}/api")
    ran = subprocess.run(
        [*COMMAND, "run", "study.yaml", "--json", *options], capture_output=True, text=True
    )
    assert (ran.returncode, ran.stdout) == (2, "")
    assert message in ran.stderr
    assert "Traceback" not in ran.stderr
    assert not (starter / "results").exists()


CHECKED = """
    import numpy as np
    from prefect_ensemble import Process, param, state

    class Sound(Process):
        k: float = param(1.0)
        steady: float = state()
        x: float = state()

        def initialize(self, ctx):
            self.steady = self.x = 0 * self.k
            self.layers = Layers()

        def step(self, ctx):
            self.x = self.x + self.k + ctx.rng.random()

    class Layers(list):
        def __reduce__(self):
            return Layers, ()

    class Forgetful(Sound):
        def after_step(self, ctx):
            self.layers.append(1)
            self.x += len(self.layers)

    class Unseeded(Sound):
        def after_step(self, ctx):
            self.x += np.random.default_rng().random()

    class Apart(Sound):
        vectorized = True

    class Mixed(Apart):
        def after_step(self, ctx):
            self.x = self.x - self.x.mean()

    class Shared(Apart):
        def finalize(self, ctx):
            self.x = self.x / self.x.max()

    class Impatient(Apart):
        def after_step(self, ctx):
            ctx.stop(self.k.max() > 2)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "code", "message"),
    [
        ("Sound", 0, "the same, bit for bit"),
        ("Forgetful", 1, "Restored at step 5, the run differs in 'x' at step 6"),
        ("Unseeded", 1, "Two runs from the start differ in 'x'"),
        ("Apart", 0, "3 members give the same together as alone"),
        ("Mixed", 1, "has other values of 'x' at 1"),
        ("Shared", 1, "has other values of 'x' at 10"),
        ("Impatient", 1, "stops at another time"),
    ],
)
def test_check_names_the_first_variable_that_differs(tmp_path, capfd, model, code, message):
    study = f"model: m.py:{model}\nclock: {{stop: 10, step: 1}}\nsweep: {{k: [1, 2, 3]}}"
    study += "\noutputs: {variables: [x], at: end}"
    assert main(["check", str(write(tmp_path, m_py=CHECKED, s_yaml=study))]) == code
    assert message in capfd.readouterr().out


def test_the_engine_loads_neither_prefect_nor_dask_nor_plotting():
    script = (
        "import sys; from prefect_ensemble import Process, Study, open_results, simulate;"
        "print(*{'prefect', 'dask', 'matplotlib', 'xarray', 'pandas'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_a_reader_that_leaves_early_causes_no_traceback():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "describe", "sir"], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
