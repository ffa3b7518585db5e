"""The process of a worker's job. It leaves before its time is up, or when it is warned.

Its batches run in children, so it needs no nanny.
"""

import argparse
import asyncio
import logging
import os
import sys
import time

import dask.config
import psutil
from distributed import Security
from distributed.comm.addressing import get_address_host
from distributed.core import Status
from distributed.utils import get_ip

from prefect_ensemble.processes import pool
from prefect_ensemble.processes.child import THREAD_VARIABLES, warm_up
from prefect_ensemble.processes.signals import STOP_SIGNALS
from prefect_ensemble.runtime.dask_settings import UNWATCHED
from prefect_ensemble.runtime.private_servers import Worker


async def work(options: argparse.Namespace) -> None:
    loop, leave = asyncio.get_running_loop(), asyncio.Event()
    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, leave.set)
    if options.leave_after:
        # The job's script became this process, so their ages are the same.
        age = time.time() - psutil.Process().create_time()
        if age >= options.leave_after:
            sys.exit(f"Starting took {age:.0f} s, which leaves no time to work. Raise walltime.")
        loop.call_later(options.leave_after - age, leave.set)
    pem = options.credentials
    worker = await Worker(
        options.scheduler,
        name=options.name,
        nthreads=options.nthreads // options.member_threads,
        security=Security(tls_ca_file=pem, tls_worker_cert=pem, require_encryption=True),
        interface=options.interface,
        host=None if options.interface else get_ip(get_address_host(options.scheduler)),
        death_timeout=options.death_timeout,
        local_directory=options.local_directory,
        memory_limit=0,  # the queue system enforces it
    )
    ends = [asyncio.create_task(leave.wait()), asyncio.create_task(worker.finished())]
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    pool.shut_down()
    if worker.status == Status.running:
        worker.status = Status.paused
    while _owes_a_result(worker) and worker.status == Status.paused:
        await asyncio.sleep(0.1)
    # Closing would wait for threads, and the children end with this process.
    os._exit(0)


def _owes_a_result(worker: Worker) -> bool:
    """Tell whether the worker has a task, which it forgets once the flow has its result.

    One that came too late will never start, so what it depends on would be kept for ever.
    """
    state = worker.state
    return any(task not in state.ready and not task.dependents for task in state.tasks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler")
    for text in ("--name", "--credentials", "--interface", "--local-directory", "--memory-limit"):
        parser.add_argument(text)
    for count in ("--nthreads", "--member-threads"):
        parser.add_argument(count, type=int)
    parser.add_argument("--death-timeout")
    parser.add_argument("--leave-after", type=float)
    options = parser.parse_args()
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(options.member_threads)))
    warm_up()
    logging.getLogger("distributed").setLevel(logging.WARNING)
    with dask.config.set(UNWATCHED):
        asyncio.run(work(options))


if __name__ == "__main__":
    main()
