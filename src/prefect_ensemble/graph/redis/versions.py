"""Load, find and drop the versions of a named graph in Redis.

Every key of a version holds its digest, so a load touches nothing that a reader of another version
uses, and repeating it writes the same bytes. The order is pages, table of contents, and last the
key that names the current version, each on the replicas before the next. Dropping goes backwards.
"""

import os
import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.format import stored_json
from prefect_ensemble.graph.arrays import STORED_ID, Array, Ids
from prefect_ensemble.graph.embedded import EmbeddedStorage
from prefect_ensemble.graph.graph import Graph
from prefect_ensemble.graph.options import RedisOptions
from prefect_ensemble.graph.redis.address import PASSWORD_VARIABLE, parse_url
from prefect_ensemble.graph.redis.handle import RedisHandle
from prefect_ensemble.graph.redis.server import RedisServer
from prefect_ensemble.graph.redis.storage import ENDPOINTS, RedisStorage, TableOfContents, key_of
from prefect_ensemble.graph.storage import GraphUnavailableError, Progress

# Enough pages to spread an array over the servers, yet few script calls in a batch.
_PAGES_PER_ARRAY = 32
_SMALLEST_PAGE, _LARGEST_PAGE = 1 << 10, 16 << 20
_LARGEST_STRING = 512 << 20


class RedisVersions:
    def __init__(self, url: str, options: RedisOptions) -> None:
        address, password = parse_url(url)
        login = password or os.environ.get(PASSWORD_VARIABLE)
        self._server = RedisServer(address, login, options.retry_for)
        if options.name is None:
            raise InputError(
                f"A graph in Redis needs a 'name' (--name). At {address}: {self._suggest('')}"
            )
        if not re.fullmatch(r"[\w.-]+", options.name):
            raise InputError(
                f"A graph cannot be called {options.name!r}. Use letters, digits, '_', '.' and '-'."
            )
        self._name = options.name
        self._current_digest()  # Try the address and password before any long work.
        if password:
            address.share_password(password)

    def current(self) -> Graph:
        if digest := self._current_digest():
            return self._version(digest)
        raise InputError(
            f"Redis at {self._server.address} has no graph '{self._name}'. "
            f"{self._suggest(self._name)} 'prefect-ensemble graph load' loads one."
        )

    def add(self, graph: EmbeddedStorage, progress: Progress) -> Graph:
        """Copy a graph, a page at a time, and make it the current version."""
        server, digest = self._server, graph.manifest.digest
        bounds = _page_bounds(graph)
        total = sum(len(pages) - 1 for pages in bounds.values())
        keys = []
        for array, pages in bounds.items():
            for number, (first, stop) in enumerate(pairwise(pages)):
                keys.append(key_of(self._name, digest, array, number))
                server.execute([("SET", keys[-1], _page(graph, array, first, stop))])
                progress("copying to Redis", len(keys) / total)
        server.await_replicas()
        if not all(server.execute([("EXISTS", key) for key in keys])):
            raise GraphUnavailableError(
                f"Redis at {server.address} lost part of '{self._name}' during the load, through a "
                "failover, eviction or drop. Check that it has the memory, and load it again."
            )
        contents = stored_json(TableOfContents(manifest=graph.manifest, pages=bounds))
        for key, value in [((digest, "contents"), contents), (("current",), digest)]:
            server.execute([("SET", key_of(self._name, *key), value)])
            server.await_replicas()
        return self._version(digest)

    def drop(self, keep_current: bool) -> int:
        """Remove versions, whole or left by a killed load, and return how many."""
        prefix = key_of(self._name, "")
        names = [key.decode().removeprefix(prefix) for key in self._server.keys(f"{prefix}*")]
        kept = {"current", self._current_digest()} if keep_current else set()
        names = [name for name in names if name.partition(":")[0] not in kept]
        contents = [name for name in names if name.endswith(":contents")]
        for stage in ([] if keep_current else ["current"], contents, names):
            self._server.execute([("UNLINK", prefix + name) for name in stage])
        return len({name.partition(":")[0] for name in names} - {"current"})

    def _current_digest(self) -> str | None:
        [digest] = self._server.execute([("GET", key_of(self._name, "current"))])
        return digest.decode() if digest else None

    def _version(self, digest: str) -> Graph:
        server = self._server
        handle = RedisHandle(server.address, self._name, digest, server.retry_for, server.nodes)
        return Graph(handle, RedisStorage(server, self._name, digest))

    def _suggest(self, name: str) -> str:
        keys = self._server.keys(key_of("*", "current"))
        return suggest(name, (key.decode().split(":")[-2] for key in keys))


def _page_bounds(graph: EmbeddedStorage) -> dict[str, list[int]]:
    manifest = graph.manifest
    bounds: dict[str, list[int]] = {
        direction: _list_bounds(graph.arrays[f"{direction}.offsets"])
        for direction in manifest.max_degree
    }
    for owner, columns in manifest.features.items():
        for column in [*columns.values(), *([ENDPOINTS] if owner == "edge" else [])]:
            count = manifest.count(owner)
            rows = max(1, _page_bytes(count * column.row_bytes) // column.row_bytes)
            bounds[column.array] = [*range(0, count, rows), count]
    return bounds


def _list_bounds(offsets: Ids) -> list[int]:
    """Cut between nodes into pages of about equal size, however uneven the degrees."""
    bytes_before = STORED_ID.itemsize * (2 * offsets + np.arange(len(offsets)))
    total = int(bytes_before[-1])
    cuts = np.searchsorted(bytes_before, np.arange(0, total, _page_bytes(total)))
    return sorted({*cuts.tolist(), len(offsets) - 1})


def _page_bytes(array_bytes: int) -> int:
    return min(max(array_bytes // _PAGES_PER_ARRAY + 1, _SMALLEST_PAGE), _LARGEST_PAGE)


def _page(graph: EmbeddedStorage, array: str, first: int, stop: int) -> bytes:
    parts = list(_page_parts(graph, array, first, stop))
    if (size := sum(part.nbytes for part in parts)) > _LARGEST_STRING:
        raise InputError(
            f"One node's neighbours or one feature value needs a page of {size:,} bytes, and Redis "
            f"takes {_LARGEST_STRING:,}. Load this graph into a folder."
        )
    return b"".join(part.tobytes() for part in parts)


def _page_parts(graph: EmbeddedStorage, array: str, first: int, stop: int) -> Iterator[Array]:
    if array in graph.manifest.max_degree:
        offsets = graph.arrays[f"{array}.offsets"][first : stop + 1]
        yield (offsets - offsets[0]).astype(STORED_ID)
        yield graph.arrays[f"{array}.neighbours"][offsets[0] : offsets[-1]]
        yield graph.arrays[f"{array}.edge_ids"][offsets[0] : offsets[-1]]
    elif array == ENDPOINTS.array:
        yield graph.endpoints(np.arange(first, stop)).astype(STORED_ID)
    else:
        yield graph.arrays[array][first:stop]
