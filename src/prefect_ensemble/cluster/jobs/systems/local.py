"""Processes on this machine, for when there is no scheduler.

Each job has a supervisor: a process that outlives the submitter, waits for predecessors and
enforces the time limit. Others reach it through files, never by a process id, which could by then
be another program's:

    active/<id>     locked while the job lives; holds its state
    cancel/<id>     asks the supervisor to end the job
    ended/<id>      how it ended
"""

import contextlib
import fcntl
import json
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from prefect_ensemble.cluster.jobs.options import JobOptions
from prefect_ensemble.cluster.jobs.record import Record, folder_of
from prefect_ensemble.cluster.jobs.state import JobState, overall
from prefect_ensemble.cluster.jobs.systems.interface import QueueEntry, QueueSystem
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.io.atomic import write_atomically
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.processes.child import usable_cores

_SPOOL_VERSION = 1
_POLL_SECONDS = 0.1
_SECONDS_FROM_TERM_TO_KILL = 5


class Local(QueueSystem):
    name = "local"
    id_variable = array_id_variable = "PREFECT_ENSEMBLE_JOB_ID"
    element_variable = "PREFECT_ENSEMBLE_JOB_ELEMENT"

    def is_set_up(self) -> bool:
        return True

    def submit(self, record: Record, options: JobOptions, after: Sequence[str]) -> str:
        spool = _spool()
        for part in ("active", "cancel", "ended"):
            (spool / part).mkdir(parents=True, exist_ok=True)
        job_id = _next_id(spool)
        supervisor = _Supervisor(
            spool=str(spool),
            job_id=job_id,
            script=str(record.script),
            after=list(after),
            size=record.description.size,
            at_once=max(1, usable_cores() // (options.threads or 1)),
            seconds=(options.minutes or math.inf) * 60,
        )
        with record.messages.open("a") as messages, (spool / "active" / job_id).open("w") as lock:
            # The supervisor inherits the lock, so the job is alive from here on without a gap.
            fcntl.flock(lock, fcntl.LOCK_EX)
            record.save_id(job_id)
            launch = subprocess.run(
                [sys.executable, "-P", "-c", f"from {__name__} import supervise; supervise()"],
                input=json.dumps(asdict(supervisor) | {"lock": lock.fileno()}).encode(),
                stdout=messages,
                stderr=messages,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        if launch.returncode:
            raise EnsembleError(f"The job's supervisor did not start. See {record.messages}.")
        return job_id

    def listing(self, cluster: str) -> list[QueueEntry]:
        files = (_spool() / "active").glob("[0-9]*")
        return [QueueEntry(file.name, state) for file in files if (state := _live_state(file))]

    def history(self, jobs: Mapping[str, Record | None]) -> list[QueueEntry]:
        spool = _spool()
        entries = []
        for job_id, record in jobs.items():
            if (ended := spool / "ended" / job_id).exists():
                entries.append(QueueEntry(job_id, JobState(ended.read_text())))
            elif record and not _live_state(spool / "active" / job_id):
                entries.append(QueueEntry(job_id, JobState.FAILED))  # Its supervisor was killed.
        return entries

    def find(self, record: Record) -> str | None:
        return record.saved_id()  # It is saved before anything starts.

    def cancel(self, job_ids: Sequence[str]) -> None:
        for job_id in job_ids:
            (_spool() / "cancel" / job_id).touch()

    def success_test(self, job_id: str) -> str:
        return "false"  # Every local job had a record, so this one's was deleted.


def _spool() -> Path:
    return folder_of(Local.name) / f"spool-v{_SPOOL_VERSION}"


def _next_id(spool: Path) -> str:
    with (spool / "last-id.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        counter = spool / "last-id"
        job_id = str(int(counter.read_text()) + 1 if counter.exists() else 1)
        write_atomically(counter, job_id.encode())
    return job_id


def _live_state(active_file: Path) -> JobState | None:
    with contextlib.suppress(FileNotFoundError), active_file.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return JobState(file.read() or JobState.QUEUED)
    return None


@dataclass(frozen=True)
class _Supervisor:
    spool: str
    job_id: str
    script: str
    after: list[str]
    size: int
    at_once: int
    seconds: float

    def run(self, lock: int) -> None:
        backoff = Backoff(_POLL_SECONDS, 0.5, growth=1.3)
        for predecessor in self.after:
            while _live_state(Path(self.spool, "active", predecessor)) and not self._cancelled():
                backoff.wait()
        os.write(lock, JobState.RUNNING.encode())
        with ThreadPoolExecutor(self.at_once) as pool:
            ends = list(pool.map(lambda n: self._run_element(n, lock), range(1, self.size + 1)))
        write_atomically(Path(self.spool, "ended", self.job_id), overall(ends).encode())
        Path(self.spool, "active", self.job_id).unlink()

    def _cancelled(self) -> bool:
        return Path(self.spool, "cancel", self.job_id).exists()

    def _run_element(self, number: int, lock: int) -> JobState:
        if self._cancelled():
            return JobState.CANCELLED
        deadline = time.monotonic() + self.seconds
        process = subprocess.Popen(
            ["bash", self.script],
            stdin=subprocess.DEVNULL,
            env=os.environ | {Local.id_variable: self.job_id, Local.element_variable: str(number)},
            pass_fds=[lock],  # If the supervisor is killed, the job still counts as running.
            process_group=0,
        )
        try:
            while not _exits_within(process, _POLL_SECONDS):
                if self._cancelled():
                    return JobState.CANCELLED
                if time.monotonic() > deadline:
                    return JobState.OUT_OF_TIME
            return JobState.FAILED if process.returncode else JobState.DONE
        finally:
            _end_group(process)


def _exits_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _end_group(process: subprocess.Popen[bytes]) -> None:
    """Leave nothing of a job behind, as a scheduler would."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        _exits_within(process, _SECONDS_FROM_TERM_TO_KILL)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def supervise() -> None:
    """Run a job's supervisor. It forks first, so that the submitter has no child to reap."""
    settings = json.load(sys.stdin)
    lock = settings.pop("lock")
    if os.fork() == 0:
        _Supervisor(**settings).run(lock)
