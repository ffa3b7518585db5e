"""Commands to a Redis server or cluster: pipelined, and retried while a fault may pass."""

import logging
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from redis import Redis, RedisCluster, exceptions
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, LoadBalancingStrategy
from redis.retry import Retry

from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.graph.redis.address import PASSWORD_VARIABLE, Node, RedisAddress
from prefect_ensemble.graph.storage import GraphUnavailableError
from prefect_ensemble.io.backoff import Backoff

Command = tuple[str | bytes | int, ...]
Client = Redis | RedisCluster
T = TypeVar("T")

_logger = logging.getLogger(__name__)
_SOCKET_TIMEOUT = 10.0
# An address that has never answered is more likely mistyped than restarting.
_FIRST_CONTACT_SECONDS = 3.0
_PASSING = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
    exceptions.AskError,
    exceptions.TryAgainError,
    exceptions.ReadOnlyError,
)
_REFUSED_LOGIN = (
    exceptions.AuthenticationError,
    exceptions.AuthorizationError,
    exceptions.NoPermissionError,
)


class RedisServer:
    def __init__(
        self,
        address: RedisAddress,
        password: str | None,
        retry_for: float,
        nodes: Sequence[Node] = (),
    ) -> None:
        self.address = address
        self.retry_for = retry_for
        self.nodes = tuple(nodes)
        """Every server that was last known, any of which can lead to the others."""
        self._password = password
        self._clients: dict[bool, Client] = {}
        self._connecting = threading.Lock()

    def execute(self, commands: Sequence[Command]) -> list[Any]:
        """Send commands to the masters. They may be sent twice, so that must do no harm."""
        return self._retrying(lambda _: _pipelined(self._client(replicas=False), commands))

    def read(self, commands: Sequence[Command]) -> list[Any]:
        """Read keys that never change, from replicas where there are any."""

        def attempt(number: int) -> list[Any]:
            # In turns, so that a dead replica costs one attempt even before the cluster knows.
            replies = _pipelined(self._client(replicas=number % 2 == 0), commands)
            # A replica may lag, so only a master can say that a key is missing.
            if None in replies:
                return _pipelined(self._client(replicas=False), commands)
            return replies

        return self._retrying(attempt)

    def keys(self, pattern: str) -> list[bytes]:
        def scan(_: int) -> list[bytes]:
            return [key for node in self._masters() for key in node.scan_iter(pattern, count=1000)]

        return self._retrying(scan)

    def await_replicas(self) -> None:
        """Wait until every connected replica has what was written, so that it survives failover."""

        def wait(_: int) -> None:
            for master in self._masters():
                replicas = len(master.execute_command("ROLE")[2])
                if replicas and master.wait(replicas, 500) < replicas:
                    raise exceptions.TimeoutError("a replica has not caught up")

        self._retrying(wait)

    def _masters(self) -> list[Any]:
        client: Any = self._client(replicas=False)
        if isinstance(client, Redis):
            return [client]
        return [client.get_redis_connection(node) for node in client.get_primaries()]

    def _retrying(self, attempt: Callable[[int], T]) -> T:
        started, number, backoff = time.monotonic(), 0, Backoff(0.05, 0.8)
        while True:
            try:
                return attempt(number)
            except (exceptions.RedisError, exceptions.RedisClusterException) as error:
                if permanent := self._permanent(error):
                    raise permanent from None
                fault = self._shown(error)
            # New clients learn which servers are masters now.
            self._clients = {}
            patience = self.retry_for if self.nodes else min(self.retry_for, _FIRST_CONTACT_SECONDS)
            if not backoff.wait(started + patience):
                raise GraphUnavailableError(
                    f"Redis at {self.address} did not answer for {patience:g} s: {fault} Check the "
                    "address, that Redis is running, and whether it needs rediss:// or redis://."
                )
            level = logging.WARNING if self.nodes and number == 1 else logging.DEBUG
            _logger.log(level, "Redis at %s is not answering; retrying. %s", self.address, fault)
            number += 1

    def _permanent(self, error: Exception) -> EnsembleError | None:
        """Make the error to show for a fault, or return None if waiting could help."""
        for cause in _causes(error):
            # redis-py files these under ConnectionError, with the faults that pass.
            if isinstance(cause, _REFUSED_LOGIN):
                return InputError(
                    f"Redis at {self.address} refused access: {self._shown(cause)} Check the user, "
                    f"and set the password in {PASSWORD_VARIABLE} wherever a worker runs."
                )
            if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
                return InputError(
                    f"TLS with Redis at {self.address} failed: {self._shown(cause)} Name the "
                    "certificates in the address, as in ?ssl_ca_certs=ca.pem."
                )
        if isinstance(error, _PASSING) or str(error).startswith("BUSY "):
            return None
        return EnsembleError(
            f"Redis at {self.address} refused a command: {self._shown(error)} Graphs need Redis 7 "
            "or later, with scripts allowed and enough memory."
        )

    def _shown(self, error: BaseException) -> str:
        # A failed pipeline quotes its command, which is binary data here.
        text = str(error).rpartition("caused error: ")[2].rstrip(".?")
        return f"{text.replace(self._password, '***') if self._password else text}."

    def _client(self, replicas: bool) -> Client:
        with self._connecting:
            clients = self._clients
            if replicas not in clients:
                clients[replicas] = self._connect(replicas)
            return clients[replicas]

    def _connect(self, replicas: bool) -> Any:
        address = self.address
        timeout = min(_SOCKET_TIMEOUT, max(self.retry_for, 1))
        settings: dict[str, Any] = {
            "username": address.username,
            "password": self._password,
            "ssl": address.tls,
            "socket_timeout": timeout,
            "socket_connect_timeout": min(timeout, _FIRST_CONTACT_SECONDS),
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
            **dict(address.tls_files),
        }
        seed = (address.host, address.port)
        if len(self.nodes) < 2:
            single: Any = Redis(*seed, db=address.database, **settings)
            # Unlike INFO, HELLO is open to a user who may only read.
            is_cluster = b"cluster" in single.execute_command("HELLO")
            self.nodes = (seed,)
            if not is_cluster:
                return single
            single.close()
        known = [ClusterNode(*node) for node in self.nodes]  # type: ignore[no-untyped-call]
        cluster: Any = RedisCluster(
            startup_nodes=known,
            load_balancing_strategy=LoadBalancingStrategy.RANDOM_REPLICA if replicas else None,
            **settings,
        )
        self.nodes = tuple(
            sorted({seed, *((node.host, node.port) for node in cluster.get_nodes())})
        )
        return cluster


def _pipelined(client: Client, commands: Sequence[Command]) -> list[Any]:
    """Send commands in one round trip to each server that is concerned."""
    pipeline: Any = client.pipeline(transaction=False)
    for command in commands:
        pipeline.execute_command(*command)
    return list(pipeline.execute())


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
