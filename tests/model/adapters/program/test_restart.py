"""Programs that run in one go, and what one try leaves for the next."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from prefect_ensemble import ExternalProgram, Study, open_results, simulate
from prefect_ensemble.cli import main
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.adapters.program import restart
from prefect_ensemble.model.site import ScratchShelf, Site
from tests.conftest import wait_until
from tests.model.adapters.program.conftest import lines_in, script

pytestmark = pytest.mark.filterwarnings("ignore:1 of 3 members failed:RuntimeWarning")

# Member 2 counts to 3, and logs where it began. $STOP runs after each count.
COUNTER = """
    n=$(cat state.rst 2>/dev/null || echo 0)
    [ $1 = 2 ] && echo $n >> $HERE/began
    while [ $1 = 2 -a $n -lt 3 ]; do n=$((n + 1)); echo $n > state.rst; eval "$STOP"; done
    echo $n > out.json
"""
DECLARATION = """
from prefect_ensemble import ExternalProgram
model = ExternalProgram(
    ["./solver", "{{ a }}"], results=["out.json"], outputs=["out"], restart=["*.rst"]
)
"""


@pytest.fixture
def counter(monkeypatch):
    monkeypatch.setenv("HERE", str(Path.cwd()))
    script("solver", COUNTER)

    def study(stop="", retries=0, **options):
        monkeypatch.setenv("STOP", stop)
        options = {"restart": ["*.rst"], "outputs": ["out"], "folder": Path.cwd()} | options
        model = ExternalProgram(["./solver", "{{ a }}"], results=["out.json"], **options)
        return Study(model=model, sweep={"a": [1, 2, 3]}, retries=retries)

    return study


def shelved(store="a.zarr"):
    return [path for path in Path(f"{store}.checkpoints").glob("shelf*/**/*") if path.is_file()]


def test_each_try_goes_on_from_the_last_in_this_run_or_another(counter):
    study = counter("kill -9 $$", retries=1)
    assert simulate(study, "a.zarr").status.values.tolist() == [1, 2, 1]
    assert simulate(study, "a.zarr").out.values.tolist() == [0, 3, 0]
    assert lines_in("began") == ["0", "1", "2", "3"]
    assert not shelved()


@pytest.mark.parametrize("asked", [{"redo": "failed"}, {"overwrite": True}])
def test_starting_again_is_without_the_files(counter, asked):
    simulate(counter("exit 1"), "a.zarr")
    simulate(counter(), "a.zarr", **asked)
    assert lines_in("began") == ["0", "0"]


def test_a_run_that_a_reader_rejects_leaves_no_files(counter):
    def read(path):
        return 1 / (3 - int(path.read_text()))

    study = counter(retries=1)
    model = ExternalProgram(**{**vars(study.model), "results": {"out.json": read}})
    assert simulate(study.replace(model=model), "a.zarr").status.values.tolist() == [1, 2, 1]
    assert lines_in("began") == ["0", "0"]


def test_at_its_time_limit_a_program_has_time_to_write_them(counter):
    late = "rm state.rst; trap 'sleep 0.3; echo 3 > state.rst; exit' TERM; sleep 60 & wait"
    results = simulate(counter(late, retries=1, time_limit=2), "a.zarr")
    assert (results.out.values.tolist(), lines_in("began")) == ([0, 3, 0], ["0", "3"])


@pytest.mark.slow
@pytest.mark.parametrize("how", ["interrupt", "kill"])
def test_the_same_command_goes_on_after_the_run_was_ended(counter, how, monkeypatch):
    Path("model.py").write_text(DECLARATION)
    # The audit would start it again, from the beginning.
    keys = "sweep: {a: [1, 2, 3]}\nstore: a.zarr\nwatch: {repeat_within: 0}"
    Path("study.yaml").write_text(f"model: model.py:model\n{keys}")
    # Told to stop, it writes its files and ends as if it had finished.
    polite = "trap 'echo 2 > state.rst; echo 99 > out.json; exit 0' TERM; "
    counter(polite * (how == "interrupt") + "sleep 600 & wait")
    command = [sys.executable, "-m", "prefect_ensemble", "simulate", "study.yaml", "--workers", "1"]
    # A suite that runs in the background would pass on its deafness to Ctrl-C.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, start_new_session=True, preexec_fn=listen) as run:
        try:
            wait_until(shelved, what="the restart files")
        finally:
            os.killpg(run.pid, signal.SIGINT if how == "interrupt" else signal.SIGKILL)
    monkeypatch.setenv("STOP", "")
    subprocess.run(command, check=True)
    assert open_results("a.zarr").out.values.tolist() == [0, 3, 0]
    assert lines_in("began") == ["0", "2" if how == "interrupt" else "1"]


@pytest.mark.slow
def test_a_failure_is_repeated_once_and_then_only_when_asked(counter):
    study = counter("echo diverged in $PWD at $(date +%N); exit 3", restart=[])
    for _ in range(4):
        error = simulate(study, "a.zarr").error.values[1]
    assert len(lines_in("began")) == 2
    assert "not started again" in error and "exit code 3" in error and "diverged" in error
    simulate(counter("exit 3", restart=[], time_limit=600), "a.zarr")
    assert len(lines_in("began")) == 3
    simulate(counter("exit 4", restart=[], time_limit=600), "a.zarr")
    simulate(counter("exit 4", restart=[], time_limit=600), "a.zarr")
    assert len(lines_in("began")) == 5
    mended = counter(restart=[], time_limit=600)
    assert simulate(mended, "a.zarr", redo="failed").out.values.tolist() == [0, 3, 0]


def test_so_it_is_where_every_member_fails_and_there_is_no_store_yet(counter):
    study = counter("exit 3", restart=[], retries=1).replace(sweep={"a": [2]})
    for message in ("exit code 3", "not started again", "not started again"):
        with pytest.raises(EnsembleError, match=message):
            simulate(study, "a.zarr")
    assert len(lines_in("began")) == 2
    mended = counter(restart=[]).replace(sweep={"a": [2]})
    assert simulate(mended, "a.zarr", redo="failed").out.values.tolist() == [3]
    assert not Path("a.zarr.trials").exists()


def test_the_files_of_a_member_that_set_up_tried_reach_the_store(counter):
    study = counter("[ $n = 2 ] && exit 1").replace(sweep={"a": [2, 1]})
    assert simulate(study, "a.zarr").out.values.tolist() == [3, 0]
    assert lines_in("began") == ["0", "2"]


def test_kept_folders_are_named_by_store_and_member_and_tell_the_status(counter):
    simulate(counter("exit 3", keep_in="runs"), "wet.zarr")
    simulate(counter(keep_in="runs"), "dry.zarr")
    records = {
        (path.parent.name[:3], int(path.parent.name[-1])): json.loads(path.read_text())
        for path in Path("runs").glob("*-member-*/member.json")
    }
    assert {key: each["status"] for key, each in records.items()} == {
        (store, member): "failed" if (store, member) == ("wet", 1) else "done"
        for store in ("wet", "dry")
        for member in range(3)
    }
    assert (records["wet", 1]["a"], records["wet", 1]["store"]) == (
        2,
        str(Path("wet.zarr").absolute()),
    )
    assert "exit code 3" in records["wet", 1]["error"]


def test_large_files_are_streamed_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(restart, "PART_BYTES", 100_000)
    contents = {"a.rst": 0, "b.rst": 5_000_001, "more/c": 100_000, "more/d": 7}
    contents = {name: np.random.default_rng(size).bytes(size) for name, size in contents.items()}
    Path("old/more").mkdir(parents=True)
    for name, data in contents.items():
        Path("old", name).write_bytes(data)
    site = Site(shelf=ScratchShelf(tmp_path / "shelf"))
    tracemalloc.start()
    packed = restart.pack(Path("old"), restart.find(Path("old"), ["*.rst", "more"]), site.shelf)
    names = restart.unpack(packed, Path("new"), site)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert {name: Path("new", name).read_bytes() for name in names} == contents
    assert len(packed) < 1000 and peak < 1_000_000
    next(Path("shelf").glob("*/3")).unlink()
    with pytest.raises(ValueError, match="missing or damaged"):
        restart.unpack(packed, Path("new"), site)


@pytest.mark.slow
def test_the_command_counts_every_start(counter, capfd, audited):
    script("solver", 'echo >> "$HERE/starts"; echo $1 > out.json')
    Path("model.py").write_text(DECLARATION.replace('outputs=["out"], ', ""))
    Path("study.yaml").write_text("model: model.py:model\nsweep: {a: [1, 2, 3]}\nstore: a.zarr")
    for _ in range(2):
        Path("starts").write_text("")
        assert main(["simulate", "study.yaml", "--workers", "2"]) == 0
        assert f"0 failed; {len(lines_in('starts'))} start" in capfd.readouterr().out
