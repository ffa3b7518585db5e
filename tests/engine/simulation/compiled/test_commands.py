"""Compiled models through the command line, with real worker processes."""

import json

import pytest

from prefect_ensemble import cli, open_results
from prefect_ensemble.engine.simulation.compiled.kernel import CACHE_VARIABLE
from tests.support import contents, write

MODEL = """
from prefect_ensemble import Process, param, state
from constants import FACTOR

class Count(Process):
    compiled = {compiled}
    start: int = param(1)
    x: int = state()

    def initialize(self, ctx):
        self.x = self.start

    def step(self, ctx):
        self.x = self.x * FACTOR
"""


def project(folder, factor=2, compiled=True, stop=5):
    study = f"model: count.py:Count\nclock: {{stop: {stop}, step: 1}}\nstore: out.zarr\n"
    study += "sweep: {start: [1, 3]}\noutputs: {variables: x, at: end}\n"
    files = {"constants_py": f"FACTOR = {factor}", "count_py": MODEL.format(compiled=compiled)}
    return str(write(folder, **files, study_yaml=study))


@pytest.mark.slow
def test_code_is_compiled_once_and_again_only_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(cache := tmp_path / "cache"))
    monkeypatch.setenv("PREFECT_ENSEMBLE_START_METHOD", "spawn")

    def simulate(factor, stop, *options):
        assert cli.main(["simulate", project(tmp_path, factor, stop=stop), *options]) == 0
        assert open_results(tmp_path / "out.zarr").x.values.tolist() == [
            factor**stop,
            3 * factor**stop,
        ]
        return {path: path.stat().st_mtime_ns for path in contents(cache) if path.suffix == ".nbc"}

    first = simulate(2, 5)
    assert len(first) == 5  # one for each entry of the loop
    assert simulate(2, 6) == first
    assert len(simulate(10, 6, "--overwrite")) == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "code", "text"),
    [(5, 0, "the same as the interpreted one, within 1e-09"), (70, 1, "integer beyond 64 bits")],
)
def test_check_compares_with_the_interpreter(tmp_path, capfd, stop, code, text):
    assert cli.main(["check", project(tmp_path, stop=stop)]) == code
    assert text in "".join(capfd.readouterr())


@pytest.mark.parametrize(("stop", "is_suggested"), [(5, False), (500_000_000, True)])
def test_plan_suggests_compiling_for_many_cheap_steps(tmp_path, capfd, stop, is_suggested):
    assert cli.main(["plan", project(tmp_path, 1, False, stop), "--json"]) == 0
    assert ("compiled = True" in json.loads(capfd.readouterr().out).get("hint", "")) == is_suggested
