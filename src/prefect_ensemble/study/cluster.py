"""Where a study's members run."""

import re
from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ByteSize, Field, model_validator

from prefect_ensemble.processes.child import usable_cores
from prefect_ensemble.study.notation import Count, Seconds
from prefect_ensemble.study.options import PathText
from prefect_ensemble.study.section import Section

_LEAST_MEMORY = 200_000_000
_FOR_ANY_CLUSTER = {"workers", "threads", "address", "tls", "queue_system"}
_FOR_GRID_ENGINE = {"parallel_environment", "memory_resource"}


def _matching(pattern: str, example: str) -> AfterValidator:
    """Require text to match a pattern.

    It goes into a job script, where a line break would start a command.
    """

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not allowed here. Write something like {example}.")
        return text

    return AfterValidator(check)


class Tls(Section):
    """The PEM files with which the flow and a running scheduler prove who they are."""

    ca_file: PathText = Field(description="The certificate of the authority that both sides trust.")
    cert: PathText = Field(description="The flow's own certificate.")
    key: PathText | None = Field(
        None, description="Its private key, unless that is in the certificate's file."
    )


class Adapt(Section):
    """Limits within which the number of jobs follows the work that is left."""

    minimum: Count = Field(0, ge=0, description="The fewest jobs to keep.")
    maximum: Count = Field(ge=1, le=10_000, description="The most jobs at once.")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.minimum > self.maximum:
            raise ValueError("minimum is above maximum. Lower it.")
        return self


class Cluster(Section):
    """Where members run: on this machine, on a running Dask scheduler, or as jobs of a queue.

    The numbers are the same on all of them. Every key after `queue_system` needs that key.
    """

    workers: Count | None = Field(
        None,
        ge=1,
        le=10_000,
        description="How many processes run on this machine, or how many jobs in a queue. By "
        "default there are as many processes as the cores have room for, or one job.",
    )
    threads: Count = Field(
        1,
        ge=1,
        le=4096,
        description="The cores that one member uses, for a model with MPI, or with OpenMP, BLAS or "
        "Numba threads. Fewer members then run at once. A program's command has it as "
        "`member_cores`.",
    )
    address: str | None = Field(
        None,
        description="The address of a Dask scheduler that is already running, such as "
        "`tcp://host:8786`.",
    )
    tls: Tls | None = Field(
        None, description="The certificates for a scheduler whose address starts with tls://."
    )

    queue_system: Literal["sge", "slurm"] | None = Field(
        None,
        description="Run the workers as jobs of Slurm (`slurm`) or Grid Engine (`sge`). This needs "
        "the `hpc` extra.",
    )
    adapt: Adapt | None = Field(
        None,
        description="In place of workers: limits for a number of jobs that follows the work.",
    )
    cores: Count = Field(1, ge=1, le=4096, description="The cores of each job.")
    memory: ByteSize | None = Field(
        None,
        description="The memory of each job, such as `4GB` or `16GiB`. By default it is 2GB for "
        "each core.",
    )
    walltime: Seconds | None = Field(
        None,
        ge=10,
        lt=1e9,
        description="The time limit of each job, such as `2h`, `90min` or `02:00:00`. A plain "
        "number is seconds. By default it is the queue's own limit.",
    )
    queue: Annotated[str, _matching(r"\w[\w.@*,+-]*", "short.q")] | None = Field(
        None, description="The queue of Grid Engine, or the partition of Slurm."
    )
    account: Annotated[str, _matching(r"\w[\w.@+-]*", "hydrology")] | None = Field(
        None, description="The account of Slurm, or the project of Grid Engine."
    )
    parallel_environment: Annotated[str, _matching(r"\w[\w.*+-]*", "smp")] = Field(
        "smp",
        description="Grid Engine's parallel environment for a job with several cores. `qconf -spl` "
        "lists those of your site.",
    )
    memory_resource: Annotated[str, _matching(r"\w+", "h_vmem")] = Field(
        "mem_free",
        description="The resource by which a Grid Engine site counts memory, such as `h_vmem`. It "
        "is requested for each slot.",
    )
    directives: list[Annotated[str, _matching(r"-[ -~]+", "--qos=long")]] = Field(
        [],
        description="Further options for `sbatch` or `qsub`, one in each entry, such as "
        "`--qos=long`.",
    )
    host: Annotated[str, _matching(r"[\w.:\[\]-]+", "login1 or 10.0.0.1:8786")] | None = Field(
        None,
        description="Where the Dask scheduler listens for the compute nodes: a name, or "
        "`name:port` for a firewall. By default it is this machine's name.",
    )
    log_folder: Annotated[PathText, _matching(r"[^\x00-\x1f]+", "logs")] = Field(
        "worker-logs",
        description="The folder for each job's output, on a file system that the nodes share.",
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        # By value, since a form sends every key.
        given = {key for key, value in self if value != type(self).model_fields[key].default}
        if self.address and (others := given & {"workers", "queue_system"}):
            raise ValueError(
                f"a scheduler at an address has its own workers. Remove {min(others)} or address."
            )
        if not self.queue_system and (others := given - _FOR_ANY_CLUSTER):
            raise ValueError(
                f"{min(others)} is for jobs. Add queue_system: slurm or sge. To run on this "
                f"machine, remove {min(others)} and give workers alone."
            )
        if self.queue_system == "slurm" and (others := given & _FOR_GRID_ENGINE):
            raise ValueError(f"{min(others)} is for Grid Engine only. Remove it.")
        if self.tls and not (self.address or "").startswith("tls://"):
            raise ValueError("tls is for a running scheduler. Give its address as tls://host:port.")
        if self.adapt and self.workers:
            raise ValueError("give either workers or adapt, not both.")
        if self.queue_system and self.threads > self.cores:
            raise ValueError(f"a job needs a core for each thread. Set cores: {self.threads}.")
        if self.memory is not None and self.memory < _LEAST_MEMORY:
            raise ValueError(
                f"memory of {self.memory:,} bytes cannot hold a worker. Write one such as 2GB."
            )
        return self

    @property
    def most_jobs(self) -> int:
        return self.adapt.maximum if self.adapt else self.workers or 1

    @property
    def members_per_job(self) -> int:
        """How many members run side by side in one job."""
        return self.cores // self.threads

    @property
    def local_workers(self) -> int:
        """How many members run side by side if they run on this machine."""
        given = None if self.queue_system else self.workers
        return given or max(usable_cores() // self.threads, 1)

    def located(self, locate: Callable[[str], str]) -> Self:
        """Make a copy whose paths do not depend on the working folder."""
        tls = self.tls and Tls(**{key: locate(path) for key, path in self.tls if path})
        return self.model_copy(update={"tls": tls, "log_folder": locate(self.log_folder)})
