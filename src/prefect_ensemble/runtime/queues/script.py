"""The script of a worker's job, written by dask-jobqueue, so that a site's jobqueue.yaml counts."""

import re
import shlex
import socket
import sys
from pathlib import Path
from typing import Any

from prefect_ensemble.cluster.jobs.script import read_variables
from prefect_ensemble.cluster.jobs.systems.choice import choose_system
from prefect_ensemble.errors import import_extra
from prefect_ensemble.io.durations import spell_walltime
from prefect_ensemble.runtime.queues.dialects import dialect_of
from prefect_ensemble.study.cluster import Cluster

_MEMORY_PER_CORE = 2 * 10**9
_LONGEST_MARGIN_SECONDS = 300.0


def worker_job(spec: Cluster, scheduler: str, name: str, credentials: Path) -> Any:
    """Make a dask-jobqueue Job. Its `job_script()` needs no queue system on this machine."""
    jobqueue = import_extra("dask_jobqueue", "hpc", f"cluster: queue_system: {spec.queue_system}")
    memory = int(spec.memory or _MEMORY_PER_CORE * spec.cores)
    arguments = ["--credentials", str(credentials), "--member-threads", str(spec.threads)]
    if spec.walltime:
        arguments += ["--leave-after", f"{_working_seconds(spec.walltime):.0f}"]
    dialect = dialect_of(spec)
    has_variables = choose_system(spec.queue_system).variables_to_hand_over()
    exports = [read_variables(variables_beside(credentials))] if has_variables else []
    return dialect.job(
        jobqueue,
        spec,
        scheduler=shlex.quote(scheduler),
        name=name,
        job_name="ensemble",
        cores=spec.cores,
        processes=1,
        memory=memory,
        queue=spec.queue,
        walltime=spell_walltime(spec.walltime) if spec.walltime else None,
        # With exec, the queue system's warnings reach the worker and not a shell.
        python=f"exec {shlex.quote(sys.executable)} -P",
        worker_command="prefect_ensemble.runtime.queues.worker",
        worker_extra_args=[shlex.quote(word) for word in arguments],
        job_script_prologue=[*exports, *_site_list(spec, "job-script-prologue")],
        job_extra_directives=[
            *dialect.directives(spec, memory),
            *_site_list(spec, "job-extra-directives"),
            *spec.directives,
        ],
        # dask-jobqueue's default of 30 minutes would never start in a queue with a lower limit.
        job_directives_skip=[
            *_site_list(spec, "job-directives-skip"),
            *([] if spec.walltime else [dialect.time_directive]),
        ],
    )


def variables_beside(credentials: Path) -> Path:
    """Return the private file from which a job takes the flow's environment."""
    return credentials.with_name(f"{credentials.name}.env")


def example_script(spec: Cluster) -> str:
    """Write a job's script, with capitals for what is known only once the run has started."""
    scheduler = f"tls://{spec.host or socket.gethostname()}"
    scheduler += "" if re.search(r":\d+$", spec.host or "") else ":PORT"
    return str(worker_job(spec, scheduler, "NAME", Path(spec.log_folder, "KEY")).job_script())


def _working_seconds(walltime: float) -> float:
    """Return how long a job works. The rest is for finishing a step and taking a checkpoint."""
    return walltime - min(walltime / 5, _LONGEST_MARGIN_SECONDS)


def _site_list(spec: Cluster, key: str) -> list[str]:
    import dask.config

    return list(dask.config.get(f"jobqueue.{spec.queue_system}.{key}", None) or ())
