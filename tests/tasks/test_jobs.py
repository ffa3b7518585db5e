from pathlib import Path

import pytest
from prefect import flow
from prefect.states import Cancelling

from prefect_ensemble.cluster import jobs
from prefect_ensemble.cluster.jobs import JobState
from prefect_ensemble.tasks import jobs as tasks
from tests.cluster.jobs.samples import until_exists

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect_api", "private_jobs")]


def test_a_retry_finds_a_living_job_and_replaces_a_failed_one():
    faults = []

    def let_the_job_end(task, task_run, state):
        faults.append(type(state.data).__name__)
        Path("go").touch()
        return True

    @flow
    def retrying():
        run = tasks.run_job.with_options(retries=300, retry_delay_seconds=0.2)
        slow = run.with_options(retry_condition_fn=let_the_job_end)(until_exists("go"), timeout=0)
        return slow, run(["sh", "-c", "test -e tried || { touch tried; exit 1; }"])

    slow, flaky = retrying()

    assert faults[0] == "WaitTimeoutError"
    assert (slow.id, flaky.id) == ("1", "3")


def test_tasks_compose_through_futures():
    @flow
    def pipeline():
        twins = [tasks.submit_job.submit(["echo", "same"]) for _ in range(2)]
        array = tasks.submit_array.submit([["echo", "a"], ["echo", "b"]], after=twins)
        endless = tasks.submit_job(until_exists("never"))
        tasks.cancel_jobs(endless)
        ends = tasks.wait_for_jobs([twins, array, endless], check=False)
        assert ends == [JobState.DONE] * 3 + [JobState.CANCELLED]
        assert tasks.job_states(endless.id) == [JobState.CANCELLED]
        assert tasks.job_logs(array.result().id, element=2) == ("b\n", "")
        return {twin.result().id for twin in twins}

    assert len(pipeline()) == 2


def test_the_hook_cancels_the_jobs_of_its_run_and_subflows_and_no_others():
    submitted = [jobs.submit(until_exists("go"))]

    @flow
    def inner():
        submitted.append(tasks.submit_array([until_exists("never")]))

    @flow(on_cancellation=[tasks.cancel_jobs_of_flow])
    def outer():
        submitted.append(tasks.submit_job(until_exists("never")))
        inner()
        return Cancelling()

    outer(return_state=True)
    Path("go").touch()
    ends = jobs.wait(submitted, timeout=60, check=False)
    assert ends == [JobState.DONE, JobState.CANCELLED, JobState.CANCELLED]
