"""Plain batch jobs, with one interface over Grid Engine, Slurm and local processes.

Nothing here needs Prefect; `prefect_ensemble.tasks.jobs` has the same verbs as tasks.
"""

from prefect_ensemble.cluster.jobs.job import Job, JobError, find_job
from prefect_ensemble.cluster.jobs.options import JobOptions
from prefect_ensemble.cluster.jobs.state import JobState
from prefect_ensemble.cluster.jobs.submission import submit, submit_array, submit_function
from prefect_ensemble.cluster.jobs.systems.interface import QueueUnavailableError
from prefect_ensemble.cluster.jobs.tracking import WaitTimeoutError, cancel, result, states, wait

__all__ = [
    "Job",
    "JobError",
    "JobOptions",
    "JobState",
    "QueueUnavailableError",
    "WaitTimeoutError",
    "cancel",
    "find_job",
    "result",
    "states",
    "submit",
    "submit_array",
    "submit_function",
    "wait",
]
