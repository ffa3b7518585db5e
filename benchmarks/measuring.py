"""Wall time and peak memory of a whole process tree, and the server that the runs talk to."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

LONGEST_SECONDS = 300
SAMPLE_SECONDS = 0.5
SAMPLER_SHARE = 0.02
"""Of one core. Reading a large tree's memory is slow, and would otherwise count against it."""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the tree's proportional set size, which counts shared pages once."""


def measure(
    command: Sequence[object], folder: Path, variables: Mapping[str, str] | None = None
) -> Cost:
    peak, ended = 0, threading.Event()

    def sample(root: psutil.Process) -> None:
        nonlocal peak
        pause = SAMPLE_SECONDS
        while not ended.wait(pause):
            began = time.thread_time()
            with contextlib.suppress(psutil.Error, OSError):
                tree = [root, *root.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in tree))
            pause = max((time.thread_time() - began) / SAMPLER_SHARE, SAMPLE_SECONDS)

    os.sync()  # so that no run pays for the writes of the one before
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        words = list(map(str, command))
        process = subprocess.Popen(words, cwd=folder, env=variables, stdout=log, stderr=log)
        threading.Thread(target=sample, args=[psutil.Process(process.pid)], daemon=True).start()
        # A timer, since a `wait` with a time limit polls, and so rounds the time up.
        limit = threading.Timer(LONGEST_SECONDS, process.kill)
        limit.daemon = True
        limit.start()
        code = process.wait()
        seconds = time.perf_counter() - started
        ended.set()
        limit.cancel()
        if code:
            log.seek(0)
            raise RuntimeError(f"{words} ended with {code}:\n{log.read()[-3000:]}")
    return Cost(seconds, peak / 1e6)


@contextlib.contextmanager
def prefect_server(home: Path) -> Iterator[None]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.update(PREFECT_HOME=str(home), PREFECT_API_URL=f"http://127.0.0.1:{port}/api")
    start = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1"]
    with subprocess.Popen([*start, "--port", str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(httpx.HTTPError):
                    httpx.get(
                        f"{os.environ['PREFECT_API_URL']}/health", trust_env=False
                    ).raise_for_status()
                    break
                time.sleep(0.5)
            yield
        finally:
            server.terminate()
