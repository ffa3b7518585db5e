"""Slurm, through sbatch, squeue and scancel. It needs no accounting database.

With --clusters, a job's id is its number and its cluster, as sbatch prints it: 7;north. A number
alone always means a job of this machine's own cluster.
"""

import math
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from prefect_ensemble.cluster.jobs.options import JobOptions
from prefect_ensemble.cluster.jobs.record import Record
from prefect_ensemble.cluster.jobs.state import JobState
from prefect_ensemble.cluster.jobs.systems.interface import (
    QueueEntry,
    QueueSystem,
    call_client,
    cluster_of,
    number_of,
    printed_id,
    refuse_array_directive,
    user_name,
)
from prefect_ensemble.errors import InputError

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
# What follows "CANCELLED AT <time>". Since 25.05, scancel gives "DUE to SIGNAL Terminated".
_CANCEL_REASONS = {
    r"| DUE to SIGNAL.*| DUE TO PREEMPTION": JobState.CANCELLED,
    r" DUE TO TIME LIMIT": JobState.OUT_OF_TIME,
}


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
        clusters = _clusters_asked_for(options.extra_arguments, record)
        if after:
            clusters = _cluster_of_all(after, clusters)
            # Without the second, a job whose predecessor failed would be queued for ever.
            words.append(f"--dependency=afterok:{':'.join(map(number_of, after))}")
            words.append("--kill-on-invalid-dep=yes")
        if clusters:
            record.save_clusters(clusters)
        words += [*options.extra_arguments, *cluster_option(",".join(clusters)), str(record.script)]
        return printed_id(call_client(words, outage=self.outage, environment=for_submitting()))

    def listing(self, cluster: str) -> list[QueueEntry]:
        rows = _squeue("%T|%r", cluster)
        return [QueueEntry(job_id, _state(*details.split("|", 1))) for job_id, details in rows]

    def history(self, jobs: Mapping[str, Record | None]) -> list[QueueEntry]:
        # Slurm says why it ends a job in the job's own output, which lasts.
        return [
            QueueEntry(job_id, state)
            for job_id, record in jobs.items()
            if record and record.messages.exists()
            for cause in re.findall(
                r"\*\*\* JOB .* CANCELLED AT \S+(.*) \*\*\*",
                record.messages.read_text(errors="replace"),
            )
            for pattern, state in _CANCEL_REASONS.items()
            if re.fullmatch(pattern, cause, re.IGNORECASE)
        ]

    def find(self, record: Record) -> str | None:
        clusters = record.saved_clusters()
        for cluster in clusters or [""]:
            for job_id, path in _squeue("%o", cluster):
                if path == str(record.script):
                    return job_id
        # One that has run and gone has noted only its number.
        number = record.events().started_as
        return f"{number};{','.join(clusters)}" if number and clusters else None

    def cancel(self, job_ids: Sequence[str]) -> None:
        for cluster in dict.fromkeys(map(cluster_of, job_ids)):
            numbers = [number_of(each) for each in job_ids if cluster_of(each) == cluster]
            call_client(
                ["scancel", *cluster_option(cluster), *numbers],
                harmless=r"Invalid job id|already complet",
                environment=without_filters(),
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


def _squeue(columns: str, cluster: str) -> list[tuple[str, str]]:
    """The id, shared by an array's elements, and the given columns of each of the user's jobs."""
    words = ["squeue", "--noheader", "--all", "--states=all", f"--user={user_name()}"]
    words += [*cluster_option(cluster), f"--format=%F|{columns}"]
    rows = re.findall(r"(?m)^(\d+)\|(.*)$", call_client(words, environment=without_filters()))
    return [(f"{number};{cluster}" if cluster else number, rest) for number, rest in rows]


def cluster_option(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _clusters_asked_for(arguments: Sequence[str], record: Record) -> list[str]:
    """List the clusters that a job is submitted to.

    As in sbatch, its arguments override its variables, and those override the script's directives.
    """
    option = r"(?:^|\s)(?:--clusters?[=\s]\s*|-M\s*)['\"]?([\w.,-]+)"
    directives = re.findall(r"(?m)^#SBATCH([^#\n]*)", os.fsdecode(record.script.read_bytes()))
    asked = [
        *re.findall(option, " ".join(directives)),
        *filter(None, map(os.environ.get, ["SBATCH_CLUSTERS", "SLURM_CLUSTERS"])),
        *re.findall(option, " ".join(arguments)),
    ]
    if asked[-1:] == ["all"]:
        raise InputError("With --clusters=all, a job could not be found again. Name the clusters.")
    return asked[-1].split(",") if asked else []


def _cluster_of_all(predecessors: Sequence[str], asked_for: list[str]) -> list[str]:
    """Give the cluster of a job's predecessors, since their numbers count only there."""
    cluster, *others = set(map(cluster_of, predecessors))
    if others or (asked_for and cluster not in asked_for):
        raise InputError(
            f"A job cannot be queued after {', '.join(predecessors)} unless all are on one "
            "cluster. Give them the same --clusters, or wait for those jobs and then submit."
        )
    return [cluster] if cluster else []


def for_submitting() -> dict[str, str]:
    """Copy the environment, without what would make an array of a job or make sbatch wait."""
    unwanted = ("SBATCH_ARRAY_INX", "SBATCH_WAIT")
    return {name: value for name, value in os.environ.items() if name not in unwanted}


def without_filters() -> dict[str, str]:
    """Copy the environment, without variables such as SQUEUE_PARTITION that hide jobs."""
    filters = ("SQUEUE_", "SCANCEL_", "SLURM_CLUSTERS")
    return {name: value for name, value in os.environ.items() if not name.startswith(filters)}


def _state(word: str, reason: str) -> JobState:
    if (word, reason) == ("CANCELLED", "DependencyNeverSatisfied"):
        return JobState.BLOCKED
    return _STATES.get(word, JobState.RUNNING)
