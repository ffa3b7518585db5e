"""Start a Prefect server on this machine alone, and serve the examples until Ctrl-C."""

import argparse
import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import httpx

HOME = Path(__file__).parent / "results" / "prefect"
HOST = "127.0.0.1"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, help="default: 4200, or any free one if that is taken")
    port = choose_port(parser.parse_args().port)
    address = f"http://{HOST}:{port}"
    HOME.mkdir(parents=True, exist_ok=True)
    # Other accounts on this machine can reach the port, and whoever gets in can run code as you.
    HOME.chmod(0o700)
    password = f"admin:{secrets.token_urlsafe(16)}"
    # A home of its own, so that the examples stay out of your own Prefect's database.
    os.environ.update(
        PREFECT_HOME=str(HOME),
        PREFECT_API_URL=f"{address}/api",
        PREFECT_API_AUTH_STRING=password,
        PREFECT_SERVER_API_AUTH_STRING=password,
        PREFECT_UI_URL=f"{address}/v2",
        PREFECT_SERVER_UI_API_URL=f"{address}/api",
        PREFECT_SERVER_UI_STATIC_DIRECTORY=str(HOME / "ui"),
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
    )
    print("Starting a Prefect server. The first time, that takes half a minute.", flush=True)
    with contextlib.suppress(KeyboardInterrupt), prefect_server(port):
        serve_examples(f"{address}/v2/deployments", password)


def choose_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [4200, 0]:
        with (
            contextlib.suppress(OSError, OverflowError),
            socket.create_server((HOST, port)) as free,
        ):
            return int(free.getsockname()[1])
    sys.exit(f"Port {wanted} cannot be used. Choose another with --port.")


@contextlib.contextmanager
def prefect_server(port: int) -> Iterator[None]:
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", HOST, "--port"]
    with (HOME / "server.log").open("w") as log:
        # Ctrl-C must not reach it: runs still have their last states to report.
        server = subprocess.Popen(
            [*command, str(port)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        while not is_up(port):
            if server.poll() is not None:
                sys.exit(f"The Prefect server did not start. See {log.name}.")
            time.sleep(0.2)
        yield
    finally:
        server.terminate()
        server.wait()


def is_up(port: int) -> bool:
    try:
        return httpx.get(f"http://{HOST}:{port}/api/health", trust_env=False).is_success
    except httpx.HTTPError:
        return False


def serve_examples(page: str, password: str) -> None:
    # Only now, because Prefect reads its settings when it is imported.
    import studies
    from prefect.events import DeploymentEventTrigger
    from prefect.schedules import Cron

    from prefect_ensemble.integration.serving import StudyServer

    after_nightly = DeploymentEventTrigger(
        expect={"prefect-ensemble.ensemble.finished"},
        match={"prefect.resource.id": "prefect-ensemble.study.nightly"},
    )
    server = StudyServer()
    server.add("boarding_school", studies.boarding_school)
    server.add("boarding_school_calibration", studies.boarding_school_calibration)
    server.add("boarding_school_sensitivity", studies.boarding_school_sensitivity)
    server.add("boarding_school_posterior", studies.boarding_school_posterior)
    server.add("network_sir", studies.network_sir)
    server.add("diffusion", studies.diffusion)
    server.add("nightly", studies.nightly, schedule=Cron("0 2 * * *"))
    server.add("outlook", studies.outlook, triggers=[after_nightly])
    print(f"\nOpen {page}\nThe password is {password}\n", flush=True)
    server.run()


if __name__ == "__main__":
    # Leave through the `finally` that ends the server, when the terminal closes too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    main()
