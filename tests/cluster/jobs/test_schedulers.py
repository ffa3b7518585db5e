"""The same behaviour on real Grid Engine, real Slurm and local processes.

A scheduler takes a second or two to start a job, so each test submits all of its jobs at once.
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from prefect_ensemble.cluster import jobs
from prefect_ensemble.cluster.jobs import JobOptions, JobState, outcome, tracking
from prefect_ensemble.errors import InputError
from tests.cluster.jobs.samples import AWKWARD_WORDS, print_words, printed_words, until_exists
from tests.conftest import wait_until

pytestmark = pytest.mark.xdist_group("queues")

EVERY_OPTION = JobOptions(
    minutes=1,
    priority=-5,
    mail_to="ada@localhost",
    mail_events="be",
    name="2nd-try",
    memory_gb=0.5,
    parallel_environment="smp",
    threads=2,
)


def intercept(client, code, monkeypatch):
    """Run shell code in place of the next call of a client; "$real" is the client itself."""
    folder = Path("faults").absolute()
    folder.mkdir(exist_ok=True)
    (folder / client).write_text(f"#!/bin/sh\nreal='{shutil.which(client)}'\nrm \"$0\"\n{code}\n")
    (folder / client).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def submit_by_hand(site, script):
    client = {"sge": ["qsub", "-terse", "-cwd"], "slurm": ["sbatch", "--parsable"]}
    return site.run(client[site.queue_system], input=f"#!/bin/bash\n{script}\n").stdout.strip()


def hold(site):
    """Options that keep a job from starting."""
    return JobOptions(extra_arguments=["-h" if site.queue_system == "sge" else "--hold"])


@pytest.fixture(scope="module")
def slow_slurm_jobs(slurm, tmp_path_factory):
    """Slurm checks limits twice a minute: the first test starts these, and the last ones look."""
    with pytest.MonkeyPatch.context() as patch:
        slurm.connect(patch)
        patch.chdir(tmp_path_factory.mktemp("slow"))
        patch.setenv("PREFECT_ENSEMBLE_JOBS_FOLDER", "records")
        options = replace(EVERY_OPTION, queue="debug", architecture="x86")
        # It ends cleanly when told to stop, which must not pass for success.
        polite = ["bash", "-c", "trap 'exit 0' TERM; echo begun; sleep 300 & wait"]
        started = {
            "watched": jobs.submit(polite, options),
            "out of time": jobs.submit(polite),
            "cancelled": jobs.submit(polite),
            "failed": jobs.submit(["false"]),
        }
        started["blocked"] = jobs.submit(["true"], after=started["cancelled"])
    wait_until(lambda: all(started[name].stdout() for name in list(started)[:3]))
    description = slurm.describe(started["watched"].id)
    slurm.delete(started["cancelled"].id)
    for name in ("watched", "out of time"):
        slurm.run(["scontrol", "update", f"JobId={started[name]}", "TimeLimit=1"])
        slurm.run(["scontrol", "update", f"JobId={started[name]}", "EndTime=now+1"])
    return started, description


def test_slurm_gets_every_option(slow_slurm_jobs):
    _, description = slow_slurm_jobs
    expected = (
        "JobName=2nd-try TimeLimit=00:01:00 Partition=debug Features=x86 Nice=5 CPUs/Task=2 "
        "MinMemoryNode=512M MailUser=ada@localhost MailType=BEGIN,END"
    )
    assert set(expected.split()) <= set(description.split())


def test_grid_engine_gets_every_option(gridengine, monkeypatch):
    gridengine.connect(monkeypatch)
    job = jobs.submit(["true"], replace(EVERY_OPTION, queue="all.q", architecture="lx-absent"))
    found = dict(re.findall(r"(?m)^([\w ]+): +(.*)$", gridengine.describe(job.id)))
    jobs.cancel(job)

    assert set(found["hard resource_list"].split(",")) == {
        "arch=lx-absent",
        "h_rt=60",
        "h_vmem=256M",
        "mem_free=256M",
    }
    expected = {
        "job_name": "_2nd-try",
        "hard_queue_list": "all.q",
        "priority": "-5",
        "mail_list": "ada@localhost",
        "mail_options": "be",
        "parallel environment": "smp range: 2",
    }
    assert {name: found.get(name) for name in expected} == expected
    with pytest.raises(InputError, match="-s smp,4"):
        jobs.submit(["true"], JobOptions(threads=4))


@pytest.mark.slow
def test_commands_arrays_and_functions_run_as_given(queue_system, monkeypatch):
    folder = Path("it's $odd, 100%j: a\n#$ -q nowhere").absolute()
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("INHERITED", "from the submitter")
    options = JobOptions(log_folder="my logs", environment={"GIVEN": "".join(AWKWARD_WORDS)})

    def look_around(*names, tail):
        return [Path.cwd(), *(os.environ[name] for name in names), tail]

    words = jobs.submit(print_words(AWKWARD_WORDS), replace(options, name="words"))
    array = jobs.submit_array([["sh", "-c", f"echo o{n}; echo e{n} >&2"] for n in "ab"], options)
    call = jobs.submit_function(look_around, ["INHERITED", "GIVEN"], {"tail": 1j}, options)

    assert jobs.wait([words, array, call]) == [JobState.DONE] * 3
    assert printed_words(jobs.find_job(words.id).stdout()) == AWKWARD_WORDS
    assert (array.stdout(), array.stderr(element=2)) == ("oa\nob\n", "eb\n")
    assert jobs.result(call.id) == [folder, "from the submitter", "".join(AWKWARD_WORDS), 1j]
    assert [path.name for path in folder.iterdir()] == ["my logs"]
    assert (folder / "my logs" / f"words.o{words}").exists()
    assert (folder / "my logs" / f"sh.e{array}.2").exists()
    script = (words.folder / "script" / "words").read_text()
    assert not re.search(r"(?m)^\s*#(\$|SBATCH)", script)


@pytest.mark.slow
def test_a_job_runs_only_after_all_its_predecessors_succeeded(queue_system):
    good = jobs.submit(until_exists("go", then="echo made > input"))
    good_array = jobs.submit_array([["true"], until_exists("go")])
    # Grid Engine would keep a job in the queue for 100, and run it again for 99.
    bad = jobs.submit(until_exists("go", then="echo broken >&2; exit 100"))
    half_bad = jobs.submit_array([["true"], until_exists("go", then="exit 99")])
    runs = jobs.submit(["cat", "input"], after=[[good, None], (good_array.id,)])
    blocked = [jobs.submit(["touch", "ran"], after=[good, each]) for each in (bad, half_bad)]
    blocked.append(jobs.submit_array([["touch", "ran"]] * 2, after=blocked[0]))
    assert jobs.states([runs, blocked]) == [JobState.QUEUED] * 4
    Path("go").touch()

    with pytest.raises(jobs.JobError, match=r"(?s)exit code 100.*broken") as caught:
        jobs.wait([blocked[:2], bad])
    assert (caught.value.job, caught.value.state) == (bad, JobState.FAILED)
    blocked.append(jobs.submit(["touch", "ran"], after=bad))
    assert jobs.wait([runs, blocked], check=False) == [JobState.DONE] + [JobState.BLOCKED] * 4
    with pytest.raises(jobs.JobError, match="exit code 99 in element 2; 1 of 2 succeeded"):
        jobs.wait(half_bad)
    assert half_bad.exit_codes() == {1: 0, 2: 99}
    assert runs.stdout() == "made\n"
    assert not Path("ran").exists()


@pytest.mark.slow
def test_waiting_can_time_out_and_jobs_can_be_cancelled(queue_system):
    running = jobs.submit_array([["true"], until_exists("never")])
    queued = jobs.submit(["touch", "ran"], after=running)
    successor = jobs.submit(["touch", "ran"], after=[running, queued])
    wait_until(running.stdout)

    with pytest.raises(jobs.WaitTimeoutError, match=f"{running}, {queued}"):
        jobs.wait([running, queued], timeout=0.1)
    assert jobs.states([running, queued]) == [JobState.RUNNING, JobState.QUEUED]
    jobs.cancel([queued, running.id])
    ends = jobs.wait([running, queued, successor], check=False)

    assert ends == [JobState.CANCELLED, JobState.CANCELLED, JobState.BLOCKED]
    assert not Path("ran").exists()
    jobs.cancel(successor)
    assert jobs.states(successor) == [JobState.BLOCKED]


def test_grid_engine_shows_no_variable_to_another_user(gridengine, monkeypatch):
    gridengine.connect(monkeypatch)
    monkeypatch.setenv("LAB_TOKEN", "inherited 'hunter2'\n$HOME")
    monkeypatch.setenv("BASH_FUNC_module%%", "() {  echo loaded\n}")
    monkeypatch.setenv("JOB_ID", "of the submitter")
    options = JobOptions(environment={"ADDED": "added hunter2"}, extra_arguments=["-h"])
    job = jobs.submit(["bash", "-c", 'echo "$LAB_TOKEN $ADDED $JOB_ID"; module'], options)
    shown = gridengine.describe_to_a_stranger(job.id)
    assert job.id in shown
    assert "hunter2" not in shown + next(job.folder.glob("script/*")).read_text()
    assert [file.stat().st_mode & 0o077 for file in job.folder.glob("*.env")] == [0, 0]
    gridengine.run(["qalter", "-h", "U", job.id])
    jobs.wait(job)
    assert job.stdout() == f"inherited 'hunter2'\n$HOME added hunter2 {job.id}\nloaded\n"


def test_variables_that_grid_engine_drops_or_cuts_arrive(gridengine, monkeypatch):
    gridengine.connect(monkeypatch)
    monkeypatch.setenv("LD_LIBRARY_PATH", "/my own/lib")
    monkeypatch.setenv("LONG", "x" * 12_000)
    job = jobs.submit(["bash", "-c", 'echo "$LD_LIBRARY_PATH ${#LONG}"'])
    jobs.wait(job)
    assert job.stdout() == "/my own/lib 12000\n"


@pytest.mark.parametrize(("threads", "slots", "each"), [(None, 4, "1024M"), (2, 2, "2048M")])
def test_memory_is_divided_among_a_scripts_slots(gridengine, monkeypatch, threads, slots, each):
    gridengine.connect(monkeypatch)
    options = replace(hold(gridengine), use_directives=True, memory_gb=4, threads=threads)
    Path("wide.sh").write_text("#!/bin/bash\n#$ -pe smp 4\n")
    job = jobs.submit(["wide.sh"], options)
    description = gridengine.describe(job.id)
    jobs.cancel(job)
    assert f"h_vmem={each}" in description
    assert f"smp range: {slots}" in description
    Path("wide.sh").write_text("#!/bin/bash\n#$ -pe smp 2-4\n")
    with pytest.raises(InputError, match="2-4 slots"):
        jobs.submit(["wide.sh"], replace(options, threads=None))


def test_directives_of_a_script_count_when_asked_and_yield_to_options(site, monkeypatch):
    site.connect(monkeypatch)
    Path("fit.sh").write_text(
        "#!/bin/bash\n#$ -N embedded -l h_rt=420 -p -7 -o elsewhere\n"
        "#SBATCH --job-name=embedded --time=7 --nice=7 --output=elsewhere\n"
        'echo "ran with $1"\n#SBATCH --partition=too-late-to-count\n'
    )
    options = replace(hold(site), use_directives=True, priority=-3)
    obeyed = jobs.submit(["fit.sh", "a b"], options)
    ignored = jobs.submit(["bash", "fit.sh"], hold(site))
    description = site.describe(obeyed.id)

    assert "embedded" in description
    assert re.search(r"h_rt=420|TimeLimit=00:07:00", description)
    assert re.search(r"priority: +-3|Nice=3", description)
    assert "embedded" not in site.describe(ignored.id)
    jobs.cancel(ignored)
    site.run({"sge": ["qrls"], "slurm": ["scontrol", "release"]}[site.queue_system] + [obeyed])
    jobs.wait(obeyed)
    assert obeyed.stdout() == "ran with a b\n"

    Path("fit.sh").write_text("#$ -t 1-4\n#SBATCH --array=1-4\n")
    with pytest.raises(InputError, match="submit_array"):
        jobs.submit(["fit.sh"], options)


def test_a_refused_job_leaves_no_record(site, monkeypatch):
    site.connect(monkeypatch)
    with pytest.raises(InputError, match=r"(?s)refused the job.*nowhere"):
        jobs.submit(["true"], JobOptions(queue="nowhere"))
    assert not list(Path("job records").glob("*/records/*"))


@pytest.mark.slow
def test_a_key_finds_the_job_whose_id_never_arrived(site, monkeypatch):
    site.connect(monkeypatch)
    lose_answer = '"$real" "$@" >>ids; echo "commlib error: Socket timed out" >&2; exit 1'
    for key, options in {"queued": hold(site), "finished": JobOptions()}.items():
        intercept(site.clients[0], lose_answer, monkeypatch)
        with pytest.raises(jobs.QueueUnavailableError):
            jobs.submit(["touch", key], options, key=key)
    ids = Path("ids").read_text().split()
    wait_until(lambda: Path("finished").exists() and ids[1] not in site.queued_ids())

    found = [jobs.submit(["touch", key], key=key) for key in ("queued", "finished")]

    assert [job.id for job in found] == ids
    assert jobs.states(ids) == [JobState.QUEUED, JobState.DONE]
    jobs.cancel(found)


@pytest.mark.slow
def test_many_jobs_and_many_waiters_share_queries(site, monkeypatch):
    site.connect(monkeypatch)
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    held = [jobs.submit(["true"], hold(site)) for _ in range(8)]
    calls_before = len(site.client_calls())
    assert jobs.states(held) == [JobState.QUEUED] * 8
    assert site.client_calls()[calls_before:] == [site.clients[1]]

    def wait_briefly(job):
        with pytest.raises(jobs.WaitTimeoutError):
            jobs.wait(job, timeout=0.5)

    calls_before = len(site.client_calls())
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(wait_briefly, held))
    assert len(site.client_calls()) - calls_before < 16  # Alone, each would ask two or three times.
    jobs.cancel(held)
    assert not site.queued_ids() & {job.id for job in held}


def test_waiting_outlasts_an_outage_but_not_for_ever(site, monkeypatch):
    site.connect(monkeypatch)
    job = jobs.submit(["true"], hold(site))
    jobs.cancel(job)
    intercept(site.clients[1], "echo down >&2; exit 1", monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(tracking, "OUTAGE_SECONDS", 0)
        with pytest.raises(jobs.QueueUnavailableError, match="down"):
            jobs.wait(job)

    intercept(site.clients[1], "echo down >&2; exit 1", monkeypatch)
    assert jobs.wait(job, check=False) == [JobState.CANCELLED]


def test_jobs_submitted_by_other_means_can_be_waited_for(site, monkeypatch):
    site.connect(monkeypatch)
    gate = "until [ -e go ]; do sleep 0.2; done"
    good, bad = (submit_by_hand(site, f"{gate}; exit {code}") for code in (0, 1))
    followers = [jobs.submit(["true"], after=job_id) for job_id in (good, bad)]
    Path("go").touch()

    ends = jobs.wait([good, bad, followers], check=False)

    assert ends == [JobState.DONE, JobState.FAILED, JobState.DONE, JobState.BLOCKED]
    with pytest.raises(InputError, match="Job 99999 is unknown"):
        jobs.submit(["true"], after=99999)


def test_grid_engine_tells_apart_the_ways_to_die(gridengine, monkeypatch):
    gridengine.connect(monkeypatch)
    # Each process is within the limit, so that Grid Engine must end the job for their sum.
    hog = "import os, time; held = bytearray(50 << 20); os.fork(); os.fork(); time.sleep(300)"
    late = jobs.submit(until_exists("never"), JobOptions(minutes=1 / 60))
    greedy = jobs.submit([sys.executable, "-S", "-c", hog], JobOptions(minutes=9, memory_gb=0.1))
    deleted = jobs.submit(until_exists("never"))
    unstartable = jobs.submit(["true"], JobOptions(extra_arguments=["-i", "/no/such/input"]))
    successor = jobs.submit(["true"], after=unstartable)
    wait_until(deleted.stdout)
    gridengine.delete(deleted.id)

    assert jobs.wait([late, greedy, deleted, unstartable, successor], check=False) == [
        JobState.OUT_OF_TIME,
        JobState.FAILED,
        JobState.CANCELLED,
        JobState.FAILED,
        JobState.BLOCKED,
    ]
    with pytest.raises(jobs.JobError, match="ran out of memory"):
        jobs.wait(greedy)


def test_a_job_that_vanishes_unstarted_is_cancelled_after_a_grace(gridengine, monkeypatch):
    gridengine.connect(monkeypatch)
    job = jobs.submit(["true"], hold(gridengine))
    gridengine.delete(job.id)
    assert jobs.states(job) == [JobState.QUEUED]
    monkeypatch.setattr(outcome, "GRACE_SECONDS", 0)
    assert jobs.states(job) == [JobState.CANCELLED]


def test_a_command_inside_a_site_finds_its_scheduler_by_itself(site):
    submit = [sys.executable, "-m", "prefect_ensemble", "submit", "-v", "true"]
    done = site.run(["env", "-u", "PREFECT_ENSEMBLE_QUEUE_SYSTEM", *submit])
    assert done.stderr.startswith(site.clients[0])
    assert f"Submitted job {done.stdout.strip()} (true) to {site.queue_system}" in done.stderr


def test_a_job_reaches_a_server_started_in_its_site_and_no_other_network(site, monkeypatch):
    site.connect(monkeypatch)
    listen = "import socket; s = socket.create_server(('127.0.0.1', 7000)); print(flush=True); "
    answer = "s.accept()[0].sendall(b'hello'); s.accept()"
    server = site.start([sys.executable, "-c", listen + answer], stdout=subprocess.PIPE)
    with server.stdout:
        server.stdout.readline()
        job = jobs.submit(["bash", "-c", "cat </dev/tcp/127.0.0.1/7000"])
        jobs.wait(job)
        site.stop(server)
        assert server.stdout.read() == b""
    assert job.stdout() == "hello"
    assert site.run(["ip", "route", "show", "default"]).stdout == ""


def test_two_schedulers_need_a_choice(gridengine, slurm, monkeypatch):
    gridengine.connect(monkeypatch)
    slurm.connect(monkeypatch)
    monkeypatch.delenv("PREFECT_ENSEMBLE_QUEUE_SYSTEM")
    with pytest.raises(InputError, match="both sge and slurm"):
        jobs.submit(["true"])
    local_job = jobs.submit(["true"], JobOptions(queue_system="local"))
    with pytest.raises(InputError, match="cannot be queued after job 1 on local"):
        jobs.submit(["true"], JobOptions(queue_system="slurm"), after=local_job)


def test_slurm_reports_a_job_that_ran_out_of_time(slurm, slow_slurm_jobs, monkeypatch):
    slurm.connect(monkeypatch)
    job = slow_slurm_jobs[0]["watched"]
    with pytest.raises(jobs.JobError, match=r"(?s)ran out of time.*DUE TO TIME LIMIT") as caught:
        jobs.wait(job)
    assert caught.value.state is JobState.OUT_OF_TIME


def test_outcomes_are_known_after_slurm_has_forgotten(slurm, slow_slurm_jobs, monkeypatch):
    slurm.connect(monkeypatch)
    monkeypatch.setattr(outcome, "GRACE_SECONDS", 0)
    unwatched = {state: job for state, job in slow_slurm_jobs[0].items() if state != "watched"}
    ids = {job.id for job in unwatched.values()}
    remembered = ["sh", "-c", "sleep 0.5; squeue --noheader --states=all --format=%F"]
    wait_until(lambda: ids.isdisjoint(slurm.run(remembered).stdout.split()))

    assert jobs.states(reversed(unwatched.values())) == list(reversed(unwatched))
