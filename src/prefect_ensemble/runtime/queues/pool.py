"""Keeping workers' jobs in a queue while there is work, and none afterwards.

dask-jobqueue's cluster classes neither replace a job that ends nor notice one that never starts.
"""

import contextlib
import itertools
import logging
import math
import re
import subprocess
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from prefect_ensemble.cluster.jobs.script import write_variables
from prefect_ensemble.cluster.jobs.state import JobState
from prefect_ensemble.cluster.jobs.systems.choice import choose_system
from prefect_ensemble.cluster.jobs.systems.interface import (
    QueueEntry,
    QueueUnavailableError,
    call_client,
    cluster_of,
    printed_id,
)
from prefect_ensemble.cluster.jobs.systems.slurm import (
    cluster_option,
    for_submitting,
    without_filters,
)
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.runtime.queues.dialects import dialect_of
from prefect_ensemble.runtime.queues.script import variables_beside, worker_job
from prefect_ensemble.study.cluster import Cluster

_STARTUP_FAILURES = 3
_SUBMISSIONS_AT_ONCE = 10
_RESUBMIT_SECONDS = 60.0
_LEAVING_SECONDS = 30.0
# Waits for its input to close, as it does however the flow ends; then removes the key, the
# variables and the jobs: here, and with each option for another cluster that it was told.
_JANITOR = (
    'others=$(cat); rm -f -- "$0" "$0.env"; "$@"; for option in $others; do "$@" "$option"; done'
)
logger = logging.getLogger(__name__)


@dataclass
class _Job:
    id: str
    log: Path
    has_connected: bool = False


def jobs_wanted(spec: Cluster, demand: int, so_far: int) -> int:
    """Count the jobs to keep for `demand` batches. A fixed pool never shrinks from `so_far`."""
    useful = math.ceil(demand / spec.members_per_job)
    return min(max(useful, spec.adapt.minimum if spec.adapt else so_far), spec.most_jobs)


class QueuePool:
    def __init__(self, spec: Cluster, scheduler: str, credentials: str) -> None:
        """`credentials` is the PEM text that lets a worker join the scheduler."""
        self._spec, self._scheduler, self._credentials = spec, scheduler, credentials
        self._system, self._dialect = choose_system(spec.queue_system), dialect_of(spec)
        self._name = f"ensemble-{uuid.uuid4().hex[:10]}"
        self._folder = Path(spec.log_folder).absolute()
        self._key_file = self._folder / f".{self._name}.pem"
        self._jobs: dict[str, _Job] = {}
        self._submitted: set[str] = set()
        self._numbers = itertools.count(1)
        self._wanted = self._startup_failures = 0
        self._polls, self._poll_at, self._submit_at = _polls(), 0.0, 0.0

    def __enter__(self) -> Self:
        self._write_private_files()
        # By name, which also covers a job whose id we never got to hear.
        cancel = self._dialect.cancel_command(self._name)
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, str(self._key_file), *cancel],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=without_filters(),
            bufsize=0,
            start_new_session=True,
        )
        try:
            # Only a real submission meets every rule of a site. Held, this one never starts.
            self._system.cancel([self._enqueue(f"{self._name}-trial", held=True).id])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._janitor.communicate()
        deadline, left = time.monotonic() + _LEAVING_SECONDS, self._submitted
        backoff = Backoff(0.3, 10, growth=1.5)
        while left and backoff.wait(deadline):
            with contextlib.suppress(QueueUnavailableError):
                left = left & {job.job_id for job in self._listing(left) if _is_alive(job)}
        if left:
            logger.warning("The queue has not yet removed these jobs: %s.", " ".join(sorted(left)))
        with contextlib.suppress(OSError):
            for log in self._folder.glob(f"{self._name}-*.log"):
                if not log.stat().st_size:
                    log.unlink()
            self._folder.rmdir()

    def tend(self, demand: int, is_busy: Mapping[str, bool]) -> None:
        self._wanted = jobs_wanted(self._spec, demand, self._wanted)
        for name, job in list(self._jobs.items()):
            if name in is_busy and not job.has_connected:
                job.has_connected, self._startup_failures = True, 0
                self._polls = _polls()
        try:
            self._remove([n for n, j in self._jobs.items() if j.has_connected and n not in is_busy])
            self._look_for_startup_failures()
            idle = [name for name in self._jobs if not is_busy.get(name)]
            idle.sort(key=lambda name: name in is_busy)  # those still queued go first
            self._remove(idle[: max(len(self._jobs) - self._wanted, 0)])
            if demand and time.monotonic() >= self._submit_at:
                for _ in range(min(self._wanted - len(self._jobs), _SUBMISSIONS_AT_ONCE)):
                    self._submit()
        except (QueueUnavailableError, InputError) as error:
            if isinstance(error, InputError) and not self._jobs:
                raise EnsembleError(str(error)) from None  # by now the store has been changed
            # An outage, or a limit on one user's jobs. Those that we have work on.
            self._submit_at = time.monotonic() + _RESUBMIT_SECONDS
            logger.warning("%s", error)

    def _submit(self) -> None:
        name = f"{self._name}-{next(self._numbers)}"
        self._jobs[name] = self._enqueue(name, held=False)
        self._poll_at = time.monotonic() + self._polls.pause
        logger.info("Submitted job %s, for worker %s.", self._jobs[name].id, name)

    def _enqueue(self, name: str, *, held: bool) -> _Job:
        log = self._folder / f"{name}.log"
        job = worker_job(self._spec, self._scheduler, name, self._key_file)
        words = [job.submit_command, *self._dialect.binding_options(self._spec, job)]
        words += self._dialect.submit_options(self._name, log, held=held)
        with job.job_file() as script:
            words.append(script)
            answer = call_client(words, outage=self._system.outage, environment=for_submitting())
        job_id = printed_id(answer)
        if cluster_of(job_id) not in map(cluster_of, self._submitted):
            assert self._janitor.stdin
            self._janitor.stdin.write(" ".join([*cluster_option(cluster_of(job_id)), ""]).encode())
        self._submitted.add(job_id)
        return _Job(job_id, log)

    def _listing(self, job_ids: Iterable[str]) -> list[QueueEntry]:
        clusters = set(map(cluster_of, job_ids))
        return [sighting for cluster in clusters for sighting in self._system.listing(cluster)]

    def _remove(self, names: list[str]) -> None:
        if names:
            self._system.cancel([self._jobs.pop(name).id for name in names])

    def _look_for_startup_failures(self) -> None:
        """Ask the queue system about the jobs whose workers have not joined the scheduler."""
        waiting = {name: job for name, job in self._jobs.items() if not job.has_connected}
        if not waiting or time.monotonic() < self._poll_at:
            return
        self._poll_at = time.monotonic() + self._polls.advance()
        listed = {seen.job_id: seen for seen in self._listing(job.id for job in waiting.values())}
        for name, job in waiting.items():
            sighting = listed.get(job.id)
            if sighting and _is_alive(sighting):
                continue
            self._remove([name])
            output = job.log.read_text(errors="replace").strip() if job.log.exists() else ""
            state = sighting.state if sighting else None
            # One that is killed for its memory leaves an empty log, and on Grid Engine no state.
            if state == JobState.FAILED or (job.log.exists() and state != JobState.CANCELLED):
                self._note_startup_failure(job, output)

    def _note_startup_failure(self, job: _Job, output: str) -> None:
        self._startup_failures += 1
        logger.warning("Job %s ended before its worker joined. See %s", job.id, job.log)
        has_workers = any(other.has_connected for other in self._jobs.values())
        if self._startup_failures >= _STARTUP_FAILURES and not has_workers:
            ending = "\n".join(output.splitlines()[-10:]) or "nothing"
            raise EnsembleError(
                f"{self._startup_failures} jobs in a row ended before their workers joined. The "
                f"compute nodes must see this Python and {self._folder}, and reach "
                f"{self._scheduler} (set cluster.host). Job {job.id} printed:\n{ending}"
            )

    def _write_private_files(self) -> None:
        if found := re.search(self._dialect.forbidden_in_paths, str(self._folder)):
            raise InputError(
                f"cluster: the queue system cannot write logs to a path with {found[0]!r} in it, "
                f"such as {self._folder}. Set another log_folder."
            )
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._key_file.touch(mode=0o600, exist_ok=False)
            self._key_file.write_text(self._credentials)
            if variables := self._system.variables_to_hand_over():
                write_variables(variables, variables_beside(self._key_file))
        except OSError as error:
            raise InputError(
                f"cluster: {self._folder} cannot be written ({error.strerror}). "
                "Set another log_folder."
            ) from None


def _polls() -> Backoff:
    return Backoff(2, 60, growth=1.3)


def _is_alive(sighting: QueueEntry) -> bool:
    return sighting.state in (JobState.QUEUED, JobState.RUNNING)
