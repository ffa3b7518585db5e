"""Children answer, report how they died, and never outlive their caller."""

import ctypes
import logging
import os
import subprocess
import sys
import time

import psutil
import pytest

from prefect_ensemble import EnsembleError
from prefect_ensemble.processes import output
from prefect_ensemble.processes.channel import Line
from prefect_ensemble.processes.child import START_VARIABLE, WorkerDiedError, call_in_child
from tests.conftest import wait_until


def python(script, **options):
    command = [sys.executable, "-c", f"from prefect_ensemble.processes.child import *\n{script}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def test_a_child_has_the_callers_present_surroundings(monkeypatch, tmp_path):
    call_in_child(bool)  # so that the fork server is older than these changes
    monkeypatch.setenv("TIDE", "high")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "harbour.py").write_text("DEPTH = 7")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    found = call_in_child(lambda _: (os.environ["TIDE"], os.listdir(), __import__("harbour").DEPTH))  # noqa: PTH208
    assert found[::2] == ("high", 7)
    assert found[1] == ["lib"]


@pytest.mark.parametrize(
    "keep",
    [
        "import sys; sys.kept = open('last words', 'w'); sys.kept.write('bye')",
        "import atexit, pathlib; atexit.register(pathlib.Path('last words').write_text, 'bye')",
    ],
)
def test_a_child_ends_as_python_does(keep, monkeypatch, tmp_path):
    monkeypatch.setattr("prefect_ensemble.processes.child._EXIT_SECONDS", 60)
    monkeypatch.chdir(tmp_path)
    call_in_child(lambda _: exec(keep, {}))
    assert (tmp_path / "last words").read_text() == "bye"


@pytest.mark.slow
def test_a_module_is_preloaded_for_one_block_and_a_missing_one_does_no_harm():
    script = """
has_it = lambda _: "wave" in __import__("sys").modules
with preloading("no_such_module"), preloading("wave"):
    print(call_in_child(has_it))
print(call_in_child(has_it))
"""
    assert python(script).communicate()[0].split() == ["True", "False"]


def test_errors_deaths_and_hangs_are_told_apart():
    with pytest.raises(ZeroDivisionError):
        call_in_child(lambda _: 1 / 0)
    with pytest.raises(WorkerDiedError, match="exit code 3"):
        call_in_child(lambda _: os._exit(3))
    with pytest.raises(WorkerDiedError, match="Segmentation fault") as death:
        call_in_child(lambda _: ctypes.string_at(0))
    assert "in string_at" in death.value.stacks
    with pytest.raises(TimeoutError):
        call_in_child(lambda _: time.sleep(600), timeout=0.1)


def test_a_death_in_the_middle_of_a_message_is_a_death():
    def half_a_message(channel):
        os.write(channel.send.__self__.fileno(), (1000).to_bytes(4) + b"cut")
        os._exit(3)

    with pytest.raises(WorkerDiedError, match="exit code 3"):
        call_in_child(half_a_message)


def test_a_child_that_holds_the_interpreter_ends_with_a_killed_caller():
    hold = "print(os.getpid()); __import__('ctypes').PyDLL(None).sleep(600)"
    with python(f"call_in_child(lambda _: exec({hold!r}, {{'os': os}}))", env=UNBUFFERED) as caller:
        child = psutil.Process(int(caller.stdout.readline()))
        caller.kill()
    wait_until(lambda: not child.is_running(), 30)


UNBUFFERED = os.environ | {"PYTHONUNBUFFERED": "1"}


def test_a_spawned_child_starts_from_nothing():
    script = "print(call_in_child(lambda _: 'numpy' in __import__('sys').modules))"
    with python(script, env=os.environ | {START_VARIABLE: "spawn"}) as caller:
        assert caller.stdout.read() == "False\n"


def test_workers_that_cannot_start_fail_with_their_error(tmp_path):
    (tmp_path / "numpy.py").write_text("raise ImportError('built for another processor')")
    script = f"sys.path.insert(0, {str(tmp_path)!r}); call_in_child(bool)"
    with python(script, stderr=subprocess.STDOUT) as caller:
        said = caller.stdout.read()
    assert f"{EnsembleError.__name__}: The worker processes cannot start" in said
    assert "built for another processor" in said


def test_a_talkative_model_is_cut_short_and_its_prints_go_to_the_terminal(monkeypatch, capsys):
    monkeypatch.setattr(output, "MOST_LINES", 3)
    sent = []
    stream = output.Output(sent.append)
    stream.handle(logging.makeLogRecord({"name": "m", "levelno": 30, "msg": "90% dry"}))
    for step in range(5):
        print(step, file=stream)
    notice = Line("The rest is not logged: a batch may log 3 lines.", "model", logging.INFO)
    assert sent == [Line("90% dry", "m", 30), Line("0"), Line("1"), notice]
    assert capsys.readouterr().out == "2\n3\n4\n"
