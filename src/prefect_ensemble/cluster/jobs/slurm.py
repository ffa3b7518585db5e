"""Slurm, through sbatch, squeue and scancel. It needs no accounting database."""

import math
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from prefect_ensemble.cluster.jobs.options import JobOptions
from prefect_ensemble.cluster.jobs.record import Record
from prefect_ensemble.cluster.jobs.state import JobState
from prefect_ensemble.cluster.jobs.system import (
    QueueSystem,
    Sighting,
    call_client,
    printed_id,
    refuse_array_directive,
    user_name,
)

_CONFIGURATION_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf")
# Slurm sends no mail on suspension.
_MAIL_TYPES = {"b": "BEGIN", "e": "END", "a": "FAIL,REQUEUE", "n": "NONE"}
# Every other state, such as COMPLETING or SUSPENDED, is that of a job that holds a node.
_STATES = {
    "PENDING": JobState.QUEUED,
    "REQUEUED": JobState.QUEUED,
    "REQUEUE_FED": JobState.QUEUED,
    "REQUEUE_HOLD": JobState.QUEUED,
    "RESV_DEL_HOLD": JobState.QUEUED,
    "SPECIAL_EXIT": JobState.QUEUED,
    "COMPLETED": JobState.DONE,
    "CANCELLED": JobState.CANCELLED,
    "PREEMPTED": JobState.CANCELLED,
    "TIMEOUT": JobState.OUT_OF_TIME,
    "DEADLINE": JobState.OUT_OF_TIME,
    "FAILED": JobState.FAILED,
    "BOOT_FAIL": JobState.FAILED,
    "NODE_FAIL": JobState.FAILED,
    "OUT_OF_MEMORY": JobState.FAILED,
}
_LAST_WORDS = {"": JobState.CANCELLED, " DUE TO TIME LIMIT": JobState.OUT_OF_TIME}


class Slurm(QueueSystem):
    name = "slurm"
    id_variable = "SLURM_JOB_ID"
    array_id_variable = "SLURM_ARRAY_JOB_ID"
    element_variable = "SLURM_ARRAY_TASK_ID"
    outage = r"Unable to contact|timed out|Zero Bytes|temporarily un|Communication|onnection"
    # Slurm signals a job's processes one by one, but prints its notice before the first.
    stop_notices = 'grep -s "JOB $SLURM_JOB_ID ON .* CANCELLED AT" "$_job_messages"'

    def is_set_up(self) -> bool:
        if not (sbatch := shutil.which("sbatch")):
            return False
        folders = [*_CONFIGURATION_FOLDERS, str(Path(sbatch).resolve().parent.parent / "etc")]
        return any(name in os.environ for name in ("SLURM_CONF", "SLURM_CONF_SERVER")) or any(
            Path(folder, "slurm.conf").exists() for folder in folders
        )

    def submit(self, record: Record, options: JobOptions, after: Sequence[str]) -> str:
        words = ["sbatch", "--parsable", "--export=ALL", "--open-mode=append"]
        words += [f"--output={record.messages}", f"--error={record.messages}"]
        words += _option_words(options)
        if size := record.description.array_size:
            words.append(f"--array=1-{size}")
        if after:
            # Without the second, a job whose predecessor failed would be queued for ever.
            words += [f"--dependency=afterok:{':'.join(after)}", "--kill-on-invalid-dep=yes"]
        words += [*options.extra_arguments, str(record.script)]
        return printed_id(call_client(words, outage=self.outage))

    def listing(self) -> list[Sighting]:
        return [
            Sighting(job_id, _state(*details.split("|", 1))) for job_id, details in _squeue("%T|%r")
        ]

    def history(self, jobs: Mapping[str, Record | None]) -> list[Sighting]:
        # Slurm says why it ends a job in the job's own output, which lasts.
        return [
            Sighting(job_id, _LAST_WORDS[cause])
            for job_id, record in jobs.items()
            if record and record.messages.exists()
            for cause in re.findall(
                r"\*\*\* JOB .* CANCELLED AT \S+(.*) \*\*\*",
                record.messages.read_text(errors="replace"),
            )
            if cause in _LAST_WORDS
        ]

    def find(self, record: Record) -> str | None:
        return next((job_id for job_id, path in _squeue("%o") if path == str(record.script)), None)

    def cancel(self, job_ids: Sequence[str]) -> None:
        call_client(
            ["scancel", *job_ids],
            harmless=r"Invalid job id|already complet",
            environment=_without_filters(),
        )

    def directives_in(self, script: str) -> list[str]:
        # As sbatch does, stop at the first line that is neither blank nor a comment.
        header = re.split(r"(?m)^[ \t]*[^#\s]", script, maxsplit=1)[0]
        directives = [line for line in header.split("\n") if line.startswith("#SBATCH")]
        refuse_array_directive(directives, r"\s(--array\b|-a)")
        return directives


def _option_words(options: JobOptions) -> list[str]:
    events = options.mail_events or ("a" if options.mail_to else "")
    flags = {
        "job-name": options.name,
        "time": options.minutes and math.ceil(options.minutes),
        "partition": options.queue,
        "constraint": options.architecture,
        "nice": options.priority and -options.priority,
        "mail-user": options.mail_to,
        "mail-type": ",".join(_MAIL_TYPES[event] for event in events if event != "s") or None,
        "mem": options.memory_gb and f"{math.ceil(options.memory_gb * 1024)}M",
        "cpus-per-task": options.threads,
    }
    return [f"--{flag}={value}" for flag, value in flags.items() if value is not None]


def _squeue(columns: str) -> list[tuple[str, str]]:
    """The id, shared by an array's elements, and the given columns of each of the user's jobs."""
    words = ["squeue", "--noheader", "--all", "--states=all", f"--user={user_name()}"]
    output = call_client([*words, f"--format=%F|{columns}"], environment=_without_filters())
    return re.findall(r"(?m)^(\d+)\|(.*)$", output)


def _without_filters() -> dict[str, str]:
    """Variables such as SQUEUE_PARTITION, from a user's profile, would hide jobs."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SCANCEL_"))
    }


def _state(word: str, reason: str) -> JobState:
    if (word, reason) == ("CANCELLED", "DependencyNeverSatisfied"):
        return JobState.BLOCKED
    return _STATES.get(word, JobState.RUNNING)
