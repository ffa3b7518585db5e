"""Starting the process of a temporary Prefect server, which needs no Prefect in this one.

Prefect's own temporary server outlives a killed flow, gives up on a slow first start, and checks
its database every time. This one is the same application on the same database, without those.
Other accounts on the machine can reach its port, so it has a password that only this run knows.
"""

import contextlib
import os
import secrets
import socket
import sys
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

from prefect_ensemble.processes.command import guarded


class TemporaryServer:
    """It loads at once, and leaves the database alone until its first request."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self.password = f"ensemble:{secrets.token_urlsafe()}"
        self.surroundings, self._stack = _surroundings(), contextlib.ExitStack()
        names = "PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING"
        variables = {**os.environ, **settings, **dict.fromkeys(names, self.password)}
        # As a script: importing it from this package would load Prefect too early.
        command = [sys.executable, "-P", str(Path(__file__).with_name("process.py"))]
        # Listening already, so that the first request simply waits until the server is up.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.api, file = f"http://127.0.0.1:{listener.getsockname()[1]}/api", listener.fileno()
            self._stack.enter_context(
                guarded([*command, str(file)], pass_fds=[file], env=variables)
            )

    def close(self) -> None:
        self._stack.close()


_ahead: list[TemporaryServer] = []


@contextlib.contextmanager
def server_ahead() -> Iterator[None]:
    """Let a server load while this process does, if the flow that follows seems to need one.

    Only Prefect can tell for certain, so `take_server_ahead` has the last word. A wrong guess
    costs nothing but time.
    """
    with contextlib.ExitStack() as stack:
        # Once Prefect is loaded, its settings may differ from those that a new process finds.
        if "prefect" not in sys.modules and not _seems_configured():
            _ahead.append(stack.enter_context(contextlib.closing(TemporaryServer({}))))
            stack.callback(_ahead.clear)
        yield


def take_server_ahead(*, is_needed: bool) -> TemporaryServer | None:
    """Hand over the server that `server_ahead` has started, or end it if it is of no use."""
    server = _ahead.pop() if _ahead else None
    if server and not (is_needed and server.surroundings == _surroundings()):
        server.close()
        return None
    return server


def _surroundings() -> object:
    """Give what Prefect's settings follow from, which a model may change as it is imported."""
    return Path.cwd(), {k: v for k, v in os.environ.items() if k.startswith("PREFECT_")}


def _seems_configured() -> bool:
    """Look for a server's address in the environment, and where `prefect config set` puts it."""
    if os.environ.get("PREFECT_API_URL"):
        return True
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    try:
        saved = tomllib.loads((home / "profiles.toml").read_text())
        profile = os.environ.get("PREFECT_PROFILE") or saved["active"]
        return bool(saved["profiles"][profile]["PREFECT_API_URL"])
    except (OSError, ValueError, KeyError, TypeError):
        return False
