"""Wall time and peak memory of a whole process tree, and the server that the runs talk to."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

SAMPLE_SECONDS = 0.5
SAMPLER_SHARE = 0.02
"""Of one core. Reading a large tree's memory is slow, and would otherwise count against it."""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the tree's proportional set size, which counts shared pages once."""
    largest: float
    """The peak resident size of any one process, in MB, as the kernel has kept it."""


def measure(command: Sequence[object], folder: Path) -> Cost:
    peak, largest, ended = 0, 0, threading.Event()

    def sample(root: psutil.Process) -> None:
        nonlocal peak, largest
        pause = SAMPLE_SECONDS
        while not ended.wait(pause):
            began = time.thread_time()
            with contextlib.suppress(psutil.Error, OSError):
                tree = [root, *root.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in tree))
                largest = max(largest, *map(_peak_resident, tree))
            pause = max((time.thread_time() - began) / SAMPLER_SHARE, SAMPLE_SECONDS)

    os.sync()  # so that no run pays for the writes of the one before
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
        threading.Thread(target=sample, args=[psutil.Process(process.pid)], daemon=True).start()
        code = process.wait()
        seconds = time.perf_counter() - started
        ended.set()
        if code:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()[-3000:]}")
    return Cost(seconds, peak / 1e6, largest / 1e6)


def _peak_resident(process: psutil.Process) -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


@contextlib.contextmanager
def prefect_server(home: Path) -> Iterator[None]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.update(
        PREFECT_HOME=str(home),
        PREFECT_API_URL=f"http://127.0.0.1:{port}/api",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
        DO_NOT_TRACK="1",
    )
    start = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1"]
    with subprocess.Popen([*start, "--port", str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(httpx.HTTPError):
                    httpx.get(f"{os.environ['PREFECT_API_URL']}/health").raise_for_status()
                    break
                time.sleep(0.5)
            yield
        finally:
            server.terminate()
