"""What does not depend on the queue system, tried on local processes."""

import json
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from prefect_ensemble.cluster import jobs
from prefect_ensemble.cluster.jobs import JobOptions, JobState
from prefect_ensemble.errors import EnsembleError, InputError
from tests.cluster.jobs.samples import until_exists
from tests.conftest import wait_until

pytestmark = pytest.mark.slow


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_function_from_a_script_brings_back_its_own_types():
    Path("code").mkdir()
    Path("code/helper.py").write_text("FACTOR = 7\n")
    Path("code/script.py").write_text("""
import helper
from prefect_ensemble.cluster import jobs

class Diverged(Exception):
    pass

def scale(number):
    if number < 0:
        raise Diverged("below zero")
    return number * helper.FACTOR

good, bad = (jobs.submit_function(scale, [number]) for number in (6, -1))
print(jobs.result(good))
try:
    jobs.result(bad)
except Diverged as error:
    print(error, "in scale" in str(error.__cause__))
""")
    output = subprocess.check_output([sys.executable, "code/script.py"], text=True)
    assert output == "42\nbelow zero True\n"


def test_the_temporary_script_is_kept_as_asked():
    submitted = {
        (keep, divisor): jobs.submit_function(divmod, [1, divisor], keep_script=keep)
        for keep in ("always", "on_failure", "never")
        for divisor in (1, 0)
    }
    # Nobody asks after them: the jobs must tidy up by themselves.
    wait_until(lambda: all(job.exit_codes() for job in submitted.values()))
    kept = {case for case, job in submitted.items() if (job.folder / "call.py").exists()}
    assert kept == {("always", 1), ("always", 0), ("on_failure", 0)}

    script = submitted["on_failure", 0].folder / "call.py"
    repeated = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "ZeroDivisionError" in repeated.stderr


def test_the_script_of_a_function_that_never_ran_is_removed_too():
    job = jobs.submit_function(print, keep_script="never", after=jobs.submit(["false"]))
    with pytest.raises(jobs.JobError, match="did not run"):
        jobs.result(job)
    assert not (job.folder / "call.py").exists()


def test_what_cannot_come_back_is_explained():
    class PickyError(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def raise_picky():
        raise PickyError("this", "that")

    picky, lock, leaver = map(jobs.submit_function, (raise_picky, threading.Lock, sys.exit))

    with pytest.raises(jobs.JobError, match="PickyError: this and that") as caught:
        jobs.result(picky)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.job, copy.state) == (str(caught.value), picky, JobState.FAILED)
    with pytest.raises(TypeError, match="cannot pickle"):
        jobs.result(lock)
    with pytest.raises(EnsembleError, match="without returning"):
        jobs.result(leaver)


def test_a_job_is_skipped_when_its_output_exists():
    options = JobOptions(creates="made")
    assert jobs.wait(jobs.submit(["mkdir", "made"], options)) == [JobState.DONE]

    skipped = jobs.submit_function(os.mkdir, ["made"], options=options)
    follower = jobs.submit(["true"], after=[skipped, skipped.id])

    assert jobs.wait([skipped, follower]) == [JobState.SKIPPED, JobState.DONE]
    assert (jobs.result(skipped), skipped.stdout(), skipped.exit_codes()) == (None, "", {})


def test_one_key_is_one_job_however_many_submit():
    with ThreadPoolExecutor(4) as pool:
        submitted = set(pool.map(lambda _: jobs.submit(["mkdir", "once"], key="k"), range(4)))
    assert jobs.wait(submitted) == [JobState.DONE]
    assert {jobs.submit(["mkdir", "once"], key="k")} == submitted
    with pytest.raises(InputError, match="does other work"):
        jobs.submit(["mkdir", "another"], key="k")
    with pytest.raises(InputError, match="does other work"):
        jobs.submit(["mkdir", "once"], JobOptions(environment={"N": "2"}), key="k")


def test_a_key_never_gives_the_result_of_other_arguments():
    def submit(value, **more):
        return jobs.submit_function(dict, kwargs={"value": value, **more}, key="k")

    first = submit({"a": np.arange(2000), "b": {"x", "y"}}, other=object())
    assert submit({"b": {"y", "x"}, "a": np.arange(2000)}, other=object()) == first
    with pytest.raises(InputError, match="does other work"):
        submit({"a": np.arange(2000) % 1000, "b": {"x", "y"}}, other=object())
    assert jobs.result(first)["value"]["b"] == {"x", "y"}


def test_a_key_submits_again_after_a_failure_despite_a_partial_output():
    options = JobOptions(creates="out")
    first = jobs.submit(["sh", "-c", "echo half > out; exit 1"], options, key="k")
    assert jobs.wait(first, check=False) == [JobState.FAILED]
    jobs.wait(jobs.submit(["sh", "-c", "echo whole > out"], options, key="k"))
    assert Path("out").read_text() == "whole\n"


def test_a_local_job_that_runs_out_of_time_leaves_no_process():
    command = ["bash", "-c", "(trap '' TERM; exec sleep 300) & echo $!; wait"]
    job = jobs.submit(command, JobOptions(minutes=0.03))
    assert jobs.wait(job, check=False) == [JobState.OUT_OF_TIME]
    wait_until(lambda: is_gone(int(job.stdout())))


def test_a_local_job_fails_when_it_is_killed_with_its_supervisor():
    job = jobs.submit(["sh", "-c", "echo $$; exec sleep 300"])
    successor = jobs.submit(["true"], after=job)
    command = psutil.Process(int(wait_until(job.stdout)))
    script = command.parent()
    script.parent().kill()
    assert jobs.states(job) == [JobState.RUNNING]
    script.kill()
    command.kill()
    assert jobs.wait([job, successor], check=False) == [JobState.FAILED, JobState.BLOCKED]


def test_a_predecessor_may_build_the_program():
    build = jobs.submit(until_exists("go", then="cp /bin/echo built"))
    use = jobs.submit([Path("built").absolute(), 1.5, Path("a/b")], after=build)
    Path("go").touch()
    jobs.wait(use)
    assert use.stdout() == "1.5 a/b\n"


def test_bytes_that_are_not_text_arrive_too():
    name = os.fsdecode(b"caf\xe9")
    jobs.wait(jobs.submit(["touch", name]))
    assert Path(name).exists()


def test_threads_set_the_openmp_variable():
    job = jobs.submit(["printenv", "OMP_NUM_THREADS"], JobOptions(threads=3))
    jobs.wait(job)
    assert job.stdout() == "3\n"


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: jobs.submit("echo hello"), "list of arguments"),
        (lambda: jobs.submit([]), "empty"),
        (lambda: jobs.submit(["echo", None]), "None cannot be an argument"),
        (lambda: jobs.submit(["echo", "a\0b"]), "NUL"),
        (lambda: jobs.submit(["no-such-program"]), "put `env` before it"),
        (lambda: jobs.submit(["true"], after="1; ls"), "not a job id"),
        (lambda: jobs.submit(["true"], after=1.5), "not a job"),
        (lambda: jobs.submit(["true"], after=41), "41 is unknown"),
        (lambda: jobs.submit(["true"], JobOptions(queue_system="slrum")), "Did you mean 'slurm'"),
        (lambda: jobs.submit(["true"], JobOptions(log_folder="/dev/null")), "cannot be written"),
        (lambda: jobs.submit(["true"], JobOptions(use_directives=True)), "binary program"),
        (lambda: jobs.submit(["absent.sh"], JobOptions(use_directives=True)), "cannot be read"),
        (lambda: jobs.submit_array([]), "array is empty"),
        (lambda: jobs.submit_array(["echo", "hello"]), "list of arguments"),
        (lambda: jobs.submit_function("print"), "cannot be called"),
        (lambda: jobs.submit_function(print, "text"), r"Give \['text'\]"),
        (lambda: jobs.submit_function(print, [threading.Lock()]), "cannot be sent"),
        (lambda: jobs.submit_function(print, keep_script="nevr"), "Did you mean 'never'"),
        (
            lambda: jobs.submit_function(print, options=JobOptions(use_directives=True)),
            "one script",
        ),
        (lambda: jobs.find_job(41).stdout(), "no record of job 41"),
        (lambda: jobs.wait([], timeout=-1), "0 or more seconds"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_submitted(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
    assert not list(Path("job records").glob("*/records/*"))


def test_asking_a_job_for_what_it_does_not_have():
    job = jobs.submit(["true"])
    with pytest.raises(InputError, match="no result"):
        jobs.result(job)
    with pytest.raises(InputError, match="no element 2"):
        job.stdout(element=2)


def test_a_record_of_another_format_is_not_guessed_at():
    job = jobs.submit(["true"])
    jobs.wait(job)
    (job.folder / "job.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(EnsembleError, match="has format 2"):
        job.stdout()


def test_a_folder_that_schedulers_would_misread_is_refused(monkeypatch):
    monkeypatch.setenv("PREFECT_ENSEMBLE_JOBS_FOLDER", "100%j")
    with pytest.raises(InputError, match="another folder"):
        jobs.submit(["true"])


def test_without_a_scheduler_jobs_are_local_unless_one_is_named(monkeypatch):
    monkeypatch.delenv("PREFECT_ENSEMBLE_QUEUE_SYSTEM")
    monkeypatch.setenv("PATH", str(Path.cwd()))
    assert jobs.find_job(1).queue_system == "local"
    with pytest.raises(InputError, match="sbatch is not on the PATH"):
        jobs.submit([sys.executable], JobOptions(queue_system="slurm"))


def test_jobs_need_no_prefect():
    program = """
import sys
from prefect_ensemble.cluster import jobs
assert jobs.result(jobs.submit_function(abs, [-2]), timeout=120) == 2
assert "prefect" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
