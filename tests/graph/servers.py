"""Real Redis servers on loopback."""

import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.conftest import free_port, require, wait_until


class Server:
    def __init__(self, folder, *settings, **login):
        require(shutil.which("redis-server"), "redis-server")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.folder = folder / str(self.port)
        self.folder.mkdir()
        listen = ["--port", 0, "--tls-port"] if login.get("ssl") else ["--port"]
        self._settings = ["--bind", "127.0.0.1", "--save", "", *listen, self.port, *settings]
        self.client = redis.Redis("127.0.0.1", self.port, retry=Retry(NoBackoff(), 0), **login)

    def start(self):
        with (self.folder / "log").open("a") as log:
            command = ["redis-server", *map(str, self._settings)]
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=log)
        wait_until(self._answers, what="Redis")
        return self

    def kill(self, *_):
        self._process.kill()
        self._process.wait()

    __enter__, __exit__ = start, kill

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with suppress(redis.ConnectionError):
            return self.client.ping()

    @property
    def is_master(self):
        return self.client.info("replication")["role"] == "master"

    def script_calls(self):
        return self.client.info("commandstats").get("cmdstat_eval_ro", {}).get("calls", 0)


@contextmanager
def cluster(folder, password=None):
    """Three masters with a replica each."""
    settings = ["--cluster-enabled", "yes", "--cluster-node-timeout", 1000, "--hz", 50]
    settings += ["--repl-diskless-sync-delay", 0, "--repl-ping-replica-period", 1]
    # Otherwise a replica that has synchronized only moments ago may decline to take over.
    settings += ["--cluster-replica-validity-factor", 0]
    if password:
        settings += ["--requirepass", password, "--masterauth", password]
    with ExitStack() as stack:
        servers = [
            stack.enter_context(
                Server(folder, *settings, "--cluster-port", free_port(), password=password)
            )
            for _ in range(6)
        ]
        addresses = [f"127.0.0.1:{server.port}" for server in servers]
        create = ["--cluster", "create", *addresses, "--cluster-replicas", "1", "--cluster-yes"]
        login = ["-a", password] if password else []
        subprocess.run(["redis-cli", *login, *create], check=True, capture_output=True)
        wait_until(lambda: all(map(_knows_everyone, servers)), what="the cluster")
        yield servers


def _knows_everyone(server):
    slots = server.client.execute_command("CLUSTER", "SLOTS")
    state = server.client.execute_command("CLUSTER INFO")["cluster_state"]
    link = server.client.info("replication").get("master_link_status", "up")
    return (state, link) == ("ok", "up") and [len(shard[2:]) for shard in slots] == [2, 2, 2]
