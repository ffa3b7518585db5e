"""Grid Engine, through qsub, qstat, qacct and qdel."""

import math
import os
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from prefect_ensemble.cluster.jobs.options import JobOptions
from prefect_ensemble.cluster.jobs.record import Record
from prefect_ensemble.cluster.jobs.state import JobState
from prefect_ensemble.cluster.jobs.systems.interface import (
    QueueEntry,
    QueueSystem,
    QueueUnavailableError,
    call_client,
    printed_id,
    refuse_array_directive,
    user_name,
)
from prefect_ensemble.errors import InputError

_DEBIAN_CELL = Path("/var/lib/gridengine/default/common/act_qmaster")
_DAY = 24 * 60 * 60
# What Grid Engine, or a site's prolog, tells each job about itself.
_JOBS_OWN = re.compile(
    r"SGE_(?!\w+_PORT$)\w+|JOB_(ID|NAME|SCRIPT)|N(HOSTS|QUEUES|SLOTS)|PE(_HOSTFILE)?|QUEUE|ARC"
    r"|REQ(UEST|NAME)|RESTARTED|ENVIRONMENT|HOSTNAME|TMP(DIR)?|CUDA_VISIBLE_DEVICES|KRB5CCNAME"
)
# Codes in the `failed` field of the accounts.
_NO_FAULT, _OVER_LIMIT, _KILLED = "0", "37", "100"


class GridEngine(QueueSystem):
    name = "sge"
    id_variable = array_id_variable = "JOB_ID"
    element_variable = "SGE_TASK_ID"
    outage = r"commlib error|unable to (contact|send message to) qmaster|failed receiving gdi"

    def is_set_up(self) -> bool:
        # PBS has a qsub too, but no qconf.
        return bool(shutil.which("qconf")) and ("SGE_ROOT" in os.environ or _DEBIAN_CELL.exists())

    def submit(self, record: Record, options: JobOptions, after: Sequence[str]) -> str:
        words = ["qsub", "-terse", "-b", "n", "-S", "/bin/bash"]
        words += ["-j", "y", "-o", str(record.messages), *_option_words(options)]
        if size := record.description.array_size:
            words += ["-t", f"1-{size}"]
        if after:
            # This lets a job start however the others ended; its script tests their success.
            words += ["-hold_jid", ",".join(after)]
        words += [*options.extra_arguments, str(record.script)]
        return printed_id(call_client(words, outage=self.outage))

    def listing(self, cluster: str) -> list[QueueEntry]:
        output = call_client(["qstat", "-xml", "-s", "prs", "-u", user_name()])
        try:
            document = ElementTree.fromstring(output)
        except ElementTree.ParseError as error:
            raise QueueUnavailableError(
                f"qstat's answer is garbled ({error}). Try again."
            ) from None
        return [
            _queue_entry(job.findtext("JB_job_number", ""), job.findtext("state", ""))
            for job in document.iter("job_list")
        ]

    def history(self, jobs: Mapping[str, Record | None]) -> list[QueueEntry]:
        # Each call reads the site's whole accounting file, so many jobs share one.
        which = ["-j", *jobs] if len(jobs) == 1 else ["-o", user_name(), "-j"]
        if all(jobs.values()):
            # Keeps the answer short, and leaves out old jobs that had the same ids.
            first = min(record.created_at for record in jobs.values() if record)
            which = ["-d", str(math.ceil((time.time() - first) / _DAY) + 1), *which]
        try:
            output = call_client(["qacct", *which])
        except QueueUnavailableError:
            return []  # No such job yet, or a site that keeps its accounts to itself.
        return [
            QueueEntry(entry["jobnumber"], _accounted_state(entry))
            for entry in _entries(output, separator=" +")
            if entry.get("jobnumber") in jobs
        ]

    def find(self, record: Record) -> str | None:
        listed = sorted({entry.job_id for entry in self.listing("")})
        if not listed:
            return None
        output = call_client(["qstat", "-j", ",".join(listed)], harmless=r"do not exist|^[\d, ]*$")
        for entry in _entries(output, separator=": +"):
            if entry.get("script_file") == str(record.script):
                return entry["job_number"]
        return None

    def cancel(self, job_ids: Sequence[str]) -> None:
        call_client(["qdel", *job_ids], harmless=r"does not exist|has deleted|deletion")

    def directives_in(self, script: str) -> list[str]:
        directives = [line for line in script.split("\n") if line.startswith("#$")]
        refuse_array_directive(directives, r"(\s|^#\$)-t\s")
        return directives

    def fill_in(self, options: JobOptions, directives: Sequence[str]) -> JobOptions:
        # Memory is asked for by slot, so their number must be known.
        found = re.findall(r"[\s$]-pe\s+(\S+)\s+(\S+)", "\n".join(directives))
        name, slots = found[-1] if found else (None, "")
        threads = options.threads or (int(slots) if slots.isdecimal() else None)
        if name and threads:
            name = options.parallel_environment or name
            return replace(options, parallel_environment=name, threads=threads)
        if name and options.memory_gb:
            raise InputError(
                f"The script asks for {slots} slots, so the memory of each is not known. Give "
                "threads (-s) as well."
            )
        return options

    def variables_to_hand_over(self) -> dict[str, str]:
        # Not with -V, since `qstat -j` would show them to every user of the cluster.
        return {name: value for name, value in os.environ.items() if not _JOBS_OWN.fullmatch(name)}

    def success_test(self, job_id: str) -> str:
        # The accounts are written some seconds after a job ends, and never if it did not start.
        return (
            f"(for _ in {{1..30}}; do entry=$(qacct -j {job_id}) && break; sleep 2; done; "
            """[[ $entry ]] && ! grep -Eq '^(failed|exit_status) +[1-9]' <<<"$entry")"""
        )


def _option_words(options: JobOptions) -> list[str]:
    slots = options.threads or 1
    name = options.name
    flags = {
        "-N": f"_{name}" if name and name[0].isdigit() else name,  # It would pass for an id.
        "-q": options.queue,
        "-p": options.priority,
        "-M": options.mail_to,
        "-m": options.mail_events or (options.mail_to and "a"),
    }
    resources = {"arch": options.architecture}
    if options.minutes:
        resources["h_rt"] = str(math.ceil(options.minutes * 60))
    if options.memory_gb:
        # Both count for each slot. Sites schedule by one or the other; h_vmem is also enforced.
        resources["h_vmem"] = resources["mem_free"] = (
            f"{math.ceil(options.memory_gb * 1024 / slots)}M"
        )

    words = [str(word) for pair in flags.items() if pair[1] is not None for word in pair]
    for resource, amount in resources.items():
        if amount:
            words += ["-l", f"{resource}={amount}"]
    if options.parallel_environment:
        words += ["-pe", options.parallel_environment, str(slots)]
    elif slots > 1:
        raise InputError(
            f"Grid Engine gives {slots} threads only in a parallel environment. Choose one from "
            f"`qconf -spl`, and give it as parallel_environment, or as in -s smp,{slots}."
        )
    return words


def _queue_entry(job_id: str, letters: str) -> QueueEntry:
    if "E" in letters:
        return QueueEntry(job_id, JobState.FAILED, stuck=True)
    return QueueEntry(job_id, JobState.QUEUED if "q" in letters else JobState.RUNNING)


def _entries(output: str, separator: str) -> list[dict[str, str]]:
    """The name-and-value lines between the rules that qacct and `qstat -j` print."""
    return [
        dict(re.findall(rf"(?m)^(\w+){separator}(.*?) *$", block))
        for block in re.split(r"(?m)^=+$", output)
    ]


def _accounted_state(entry: Mapping[str, str]) -> JobState:
    fault, exit_status = entry["failed"].split()[0], entry["exit_status"].split()[0]
    if fault == _KILLED:
        return JobState.CANCELLED
    if fault == _OVER_LIMIT and not _exceeded_memory(entry):
        return JobState.OUT_OF_TIME
    return JobState.DONE if (fault, exit_status) == (_NO_FAULT, "0") else JobState.FAILED


def _exceeded_memory(entry: Mapping[str, str]) -> bool:
    """Whether a job hit its limit on memory, which has the same code as that on time."""
    limit = re.search(r"h_vmem=(\d[^,\s]*)", entry.get("category", ""))
    return limit is not None and _bytes(entry["maxvmem"]) >= _bytes(limit[1]) * int(entry["slots"])


def _bytes(size: str) -> float:
    number = size.rstrip("kKmMgGtTB")
    unit = size.removeprefix(number).removesuffix("B")
    base = 1000.0 if unit.islower() else 1024.0
    return float(number) * base ** ["", "K", "M", "G", "T"].index(unit.upper())
