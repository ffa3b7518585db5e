"""What differs between queue systems when the jobs are Dask workers."""

import math
import shlex
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from prefect_ensemble.cluster.jobs.systems.interface import user_name
from prefect_ensemble.errors import InputError
from prefect_ensemble.study.cluster import Cluster


class Dialect(ABC):
    forbidden_in_paths: ClassVar[str]
    """A pattern for the characters that the path of a log cannot hold."""
    time_directive: ClassVar[str]
    """How the line begins in which dask-jobqueue asks for time."""

    @abstractmethod
    def job(self, jobqueue: Any, spec: Cluster, **options: Any) -> Any:
        """dask-jobqueue's Job for this system."""

    @abstractmethod
    def directives(self, spec: Cluster, memory: int) -> list[str]:
        """Return what a worker needs, and dask-jobqueue does not ask for."""

    def binding_options(self, spec: Cluster, job: Any) -> list[str]:
        """What the study says, as the client's arguments, where the script could be overruled."""
        return []

    @abstractmethod
    def submit_options(self, name: str, log: Path, *, held: bool) -> list[str]:
        """Return the options with which the client prints the job's id. A held job never starts."""

    @abstractmethod
    def cancel_command(self, name: str) -> list[str]:
        """Removes all of this user's jobs of that name."""


class _Slurm(Dialect):
    forbidden_in_paths = r"[\x00-\x1f\\]"
    time_directive = "#SBATCH -t "

    def job(self, jobqueue: Any, spec: Cluster, **options: Any) -> Any:
        # Left out, these two would be taken from jobqueue.yaml, whatever the cores and the memory.
        memory = spec.memory and jobqueue.slurm.slurm_format_bytes_ceil(int(spec.memory))
        return jobqueue.slurm.SLURMJob(
            account=spec.account, job_cpu=spec.cores, job_mem=memory, **options
        )

    def directives(self, spec: Cluster, memory: int) -> list[str]:
        return ["--export=ALL", "--no-requeue"]

    def binding_options(self, spec: Cluster, job: Any) -> list[str]:
        # SBATCH_* variables beat a script's directives, and so do a site's further directives.
        own = job.job_header.splitlines()[: -len(job.job_extra_directives)]
        asked = {"-p ": spec.queue, "-A ": spec.account, "--mem=": spec.memory}
        left_open = tuple(f"#SBATCH {flag}" for flag, value in asked.items() if not value)
        lines = [line.removeprefix("#SBATCH ") for line in own if not line.startswith(left_open)]
        lines += [*self.directives(spec, 0), *spec.directives]
        return [word for line in lines for word in _words(line)]

    def submit_options(self, name: str, log: Path, *, held: bool) -> list[str]:
        output = str(log).replace("%", "%%")
        return ["--parsable", f"--job-name={name}", "-o", output, "-e", output, *["--hold"] * held]

    def cancel_command(self, name: str) -> list[str]:
        return ["scancel", f"--user={user_name()}", f"--name={name}"]


class _GridEngine(Dialect):
    forbidden_in_paths = r"[\x00-\x1f,:$]"
    time_directive = "#$ -l h_rt="

    def job(self, jobqueue: Any, spec: Cluster, **options: Any) -> Any:
        return jobqueue.sge.SGEJob(project=spec.account, **options)

    def directives(self, spec: Cluster, memory: int) -> list[str]:
        memory_per_slot = math.ceil(memory / spec.cores / 2**20)
        return [
            "-S /bin/bash",
            "-notify",
            "-r n",
            f"-l {spec.memory_resource}={memory_per_slot}M",
            *([f"-pe {spec.parallel_environment} {spec.cores}"] if spec.cores > 1 else []),
        ]

    def submit_options(self, name: str, log: Path, *, held: bool) -> list[str]:
        return ["-terse", "-N", name, "-o", str(log), *["-h"] * held]

    def cancel_command(self, name: str) -> list[str]:
        return ["qdel", name]


_DIALECTS: dict[str | None, Dialect] = {"slurm": _Slurm(), "sge": _GridEngine()}


def _words(directive: str) -> list[str]:
    try:
        return shlex.split(directive, comments=True)
    except ValueError as error:
        raise InputError(f"cluster.directives: {directive}: {error}. Check its quotes.") from None


def dialect_of(spec: Cluster) -> Dialect:
    return _DIALECTS[spec.queue_system]
