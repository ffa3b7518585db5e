"""The process of a temporary Prefect server."""

import contextlib
import gc
import importlib.metadata
import os
import selectors
import socket
import sqlite3
import sys
from pathlib import Path


def main(descriptor: int) -> None:
    os.umask(0o077)  # a new database holds the parameters and logs of every run
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    marker = home / "ensemble-database-version"
    os.environ.update(
        PREFECT_UI_ENABLED="0",
        PREFECT__SERVER_EPHEMERAL="1",
        PREFECT__SERVER_FINAL="1",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
    )
    version = _database_version(home)
    if version and marker.is_file() and marker.read_text() == version:
        os.environ["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = "false"
        os.environ["PREFECT_SERVER_REGISTER_BLOCKS_ON_START"] = "false"
        # Or it would import every Prefect plugin, to see whether their blocks have changed.
        os.environ["PREFECT_MEMOIZE_BLOCK_AUTO_REGISTRATION"] = "false"

    gc.disable()  # loading makes millions of objects, and no garbage
    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            with contextlib.suppress(OSError):
                marker.write_text(_database_version(home))

    gc.freeze()
    config = uvicorn.Config(create_app(), log_level="error", lifespan="on")
    gc.freeze()
    gc.enable()
    # A server that turns out not to be needed is killed, which must not cut a migration short.
    with selectors.DefaultSelector() as first_request:
        first_request.register(descriptor, selectors.EVENT_READ)
        first_request.select()
    Server(config).run([socket.socket(fileno=descriptor)])


def _database_version(home: Path) -> str:
    """Prefect's version with that of its default database; empty if it uses another."""
    if any(name.endswith("DATABASE_CONNECTION_URL") for name in os.environ):
        return ""
    try:
        address = f"{(home / 'prefect.db').absolute().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            (revision,) = database.execute("select version_num from alembic_version").fetchone()
    except (sqlite3.Error, TypeError):
        return ""
    return f"{importlib.metadata.version('prefect')} {revision}"


if __name__ == "__main__":
    main(int(sys.argv[1]))
