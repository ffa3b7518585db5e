"""What a Prefect task costs the flow, the workers and the server, when it does nothing.

    python -m benchmarks.task_rate [--tasks 300]

It starts a server of its own, on SQLite. The time runs until that server has every task as
Completed. Processor time comes from the kernel's count for each process, so other load on the
machine hardly changes it; the rate by the clock is a lower bound on a busy machine.
"""

import argparse
import contextlib
import contextvars
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
import psutil

WORKERS = 2
IN_FLIGHT = 4
IDLE_SECONDS = 5.0


@contextlib.contextmanager
def own_server() -> Iterator[int]:
    """Yields its process id."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(
            PREFECT_HOME=home,
            PREFECT_API_URL=f"http://127.0.0.1:{port}/api",
            PREFECT_SERVER_ANALYTICS_ENABLED="false",
            PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
            PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="ERROR",
            DO_NOT_TRACK="1",
        )
        words = ["server", "start", "--no-ui", "--host", "127.0.0.1", "--port", str(port)]
        server = subprocess.Popen(
            [sys.executable, "-m", "prefect", *words], stdout=subprocess.DEVNULL
        )
        try:
            while not is_up():
                if server.poll() is not None:
                    sys.exit("The Prefect server did not start.")
                time.sleep(0.5)
            yield server.pid
        finally:
            server.terminate()
            server.wait()


def is_up() -> bool:
    with contextlib.suppress(httpx.HTTPError):
        return httpx.get(f"{os.environ['PREFECT_API_URL']}/health").is_success
    return False


def processor_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def compare(count: int, server: int) -> None:
    """The body of the flow."""
    from prefect.context import FlowRunContext

    from prefect_ensemble.integration.task_defaults import ensemble_task
    from prefect_ensemble.study.cluster import Cluster

    context: Any = FlowRunContext.get()
    context.task_runner.connect(Cluster(workers=WORKERS))
    dask, api = context.task_runner.client, httpx.Client(base_url=os.environ["PREFECT_API_URL"])
    groups = [
        [psutil.Process()],
        [psutil.Process(pid) for pid in dask.run(os.getpid).values()],
        [psutil.Process(server), *psutil.Process(server).children(recursive=True)],
    ]

    def plain() -> None:
        dask.submit(int, pure=False).result()

    on_worker = ensemble_task("nothing")(lambda: None)
    in_flow = ensemble_task("nothing")(plain)

    def recorded() -> int:
        completed = {"task_runs": {"state": {"type": {"any_": ["COMPLETED"]}}}}
        return int(api.post("task_runs/count", json=completed).json())

    def measure(call: Callable[[], object], times: int, is_task: bool) -> tuple[float, list[float]]:
        target = recorded() + times * is_task
        started, before = time.monotonic(), list(map(processor_seconds, groups))
        with ThreadPoolExecutor(IN_FLIGHT) as threads:
            for future in [
                threads.submit(contextvars.copy_context().run, call) for _ in range(times)
            ]:
                future.result()
        while recorded() < target:
            time.sleep(0.25)
        used = [processor_seconds(group) - was for group, was in zip(groups, before, strict=True)]
        return time.monotonic() - started, used

    print(f"{count} tasks; {os.cpu_count()} cores; load {os.getloadavg()[0]:.1f}")
    print("| | tasks/s | flow, CPU ms | workers, CPU ms | server, CPU ms |\n|---|---|---|---|---|")
    for label, call, is_task in (
        ("task on a worker", lambda: on_worker.submit().result(), True),
        ("task in the flow, function on a worker", in_flow, True),
        ("Dask alone", plain, False),
    ):
        measure(call, 4 * IN_FLIGHT, is_task)  # imports and connections
        seconds, used = measure(call, count, is_task)
        costs = " | ".join(f"{1000 * each / count:.0f}" for each in used)
        print(f"| {label} | {count / seconds:.0f} | {costs} |", flush=True)
    seconds, used = measure(lambda: time.sleep(IDLE_SECONDS), 1, False)
    print("Idle, included above, in CPU ms a second:", [round(1000 * x / seconds) for x in used])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=300)
    count = parser.parse_args().tasks
    with own_server() as server:
        # Prefect reads its settings when it is imported.
        from prefect import flow
        from prefect.logging.handlers import APILogWorker

        from prefect_ensemble.tasks import EnsembleTaskRunner

        @flow(name="task-rate", task_runner=EnsembleTaskRunner())
        def task_rate() -> None:
            compare(count, server)

        task_rate()
        APILogWorker.drain_all()


if __name__ == "__main__":
    main()
