"""What a graph in Redis pickles to."""

from dataclasses import dataclass, field
from functools import lru_cache

from prefect_ensemble.errors import import_extra
from prefect_ensemble.graph.redis.address import Node, RedisAddress
from prefect_ensemble.graph.storage import Storage


@dataclass(frozen=True)
class RedisHandle:
    address: RedisAddress
    name: str
    digest: str
    retry_for: float
    nodes: tuple[Node, ...] = field(compare=False)
    """So that a new worker finds the cluster though the server in the address has died."""

    def open(self) -> Storage:
        return _connected(self, self.address.shared_password())

    def __str__(self) -> str:
        return f"'{self.name}' at {self.address}"


# A worker unpickles the same handle again and again.
@lru_cache(maxsize=8)
def _connected(handle: RedisHandle, password: str | None) -> Storage:
    import_extra("redis", "redis", "A graph in Redis")
    from prefect_ensemble.graph.redis.server import RedisServer
    from prefect_ensemble.graph.redis.storage import RedisStorage

    server = RedisServer(handle.address, password, handle.retry_for, handle.nodes)
    return RedisStorage(server, handle.name, handle.digest)
