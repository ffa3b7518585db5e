"""The Redis back end: a graph's arrays cut into pages, one string each, spread over the slots.

A page of lists covers consecutive nodes. It holds their offsets within the page, their neighbours
and their edge ids, all as 32-bit words, so one script call answers for all its nodes. A page of a
feature, or of the edges' ends, is consecutive rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from pydantic import BaseModel

from prefect_ensemble.graph.arrays import STORED_ID, Array, Ids, groups, offsets_of, ranges
from prefect_ensemble.graph.manifest import (
    FORMAT_VERSION,
    Column,
    Direction,
    FeatureType,
    Manifest,
    require_known_format,
)
from prefect_ensemble.graph.neighbours import Neighbours
from prefect_ensemble.graph.redis.server import Command, RedisServer
from prefect_ensemble.graph.sampling import Uniforms
from prefect_ensemble.graph.storage import GraphUnavailableError

ENDPOINTS = Column.of("endpoints", FeatureType(STORED_ID, (2,)))
# Sent with each call, because a replica that takes over has no scripts loaded.
_ADJACENCY = files(__package__).joinpath("adjacency.lua").read_bytes()
_ROWS = files(__package__).joinpath("rows.lua").read_bytes()
# A server does nothing else during a script, and a cluster takes long silence for death.
_LOOKUPS_PER_CALL = 8192


class TableOfContents(BaseModel, frozen=True):
    """A version's table of contents, which is written after all its pages."""

    format_version: int = FORMAT_VERSION
    manifest: Manifest
    pages: dict[str, list[int]]
    """For each array, the first node or row of each page and then the end of the last."""


def key_of(name: str, *parts: object) -> str:
    return ":".join(map(str, ["prefect-ensemble", "graph", name, *parts]))


class RedisStorage:
    def __init__(self, server: RedisServer, name: str, digest: str) -> None:
        self._server, self._name, self._digest = server, name, digest
        self._where = f"'{name}' at {server.address}"
        [record] = self._read([("GET", key_of(name, digest, "contents"))])
        require_known_format(record, self._where)
        contents = TableOfContents.model_validate_json(record)
        self.manifest = contents.manifest
        self._bounds = {array: np.array(bounds) for array, bounds in contents.pages.items()}

    def degrees(self, direction: Direction, nodes: Ids) -> Ids:
        return self._lists(direction, nodes, np.empty((len(nodes), 0)), edge_ids=False)[0]

    def neighbours(
        self, direction: Direction, nodes: Ids, draws: Uniforms | None, edge_ids: bool
    ) -> Neighbours:
        return self._lists(direction, nodes, draws, edge_ids)[1]

    def endpoints(self, edges: Ids) -> Ids:
        return self.rows(ENDPOINTS, edges).astype(np.int64)

    def rows(self, column: Column, ids: Ids) -> Array:
        calls, row_bytes = list(self._calls(column.array, ids, _LOOKUPS_PER_CALL)), column.row_bytes
        replies = self._read([("EVAL_RO", _ROWS, 1, c.key, c.packed, row_bytes) for c in calls])
        dtype, shape = column.kind
        rows = np.frombuffer(b"".join(replies), dtype).reshape(len(ids), *shape)
        return rows[_reply_order(calls)]

    def _lists(
        self, direction: Direction, nodes: Ids, draws: Uniforms | None, edge_ids: bool
    ) -> tuple[Ids, Neighbours]:
        """Fetch the nodes' whole degrees, and their lists of neighbours."""
        k = -1 if draws is None else draws.shape[1]
        calls = list(self._calls(direction, nodes, max(1, _LOOKUPS_PER_CALL // max(1, k))))

        def command(call: _Call) -> Command:
            packed_draws = b"" if draws is None else draws[call.places].astype("<f8").tobytes()
            arguments = (call.packed, call.page_length, k, packed_draws, int(edge_ids))
            return ("EVAL_RO", _ADJACENCY, 1, call.key, *arguments)

        replies = self._read([command(call) for call in calls])
        degrees, neighbours, edges = (
            np.frombuffer(b"".join(reply[part] for reply in replies), STORED_ID).astype(np.int64)
            for part in range(3)
        )
        counts = degrees if draws is None else np.minimum(degrees, k)
        order = _reply_order(calls)
        entries = ranges(offsets_of(counts)[order], counts[order])
        return degrees[order], Neighbours(
            neighbours[entries], offsets_of(counts[order]), edges[entries] if edge_ids else None
        )

    def _calls(self, array: str, ids: Ids, size: int) -> Iterator["_Call"]:
        bounds = self._bounds[array]
        for page, places in groups(np.searchsorted(bounds, ids, side="right") - 1):
            key = key_of(self._name, self._digest, array, page)
            first, stop = bounds[page : page + 2].tolist()
            for start in range(0, len(places), size):
                part = places[start : start + size]
                yield _Call(
                    key, stop - first, part, (ids[part] - first).astype(STORED_ID).tobytes()
                )

    def _read(self, commands: list[Command]) -> list[Any]:
        replies = self._server.read(commands)
        if None in replies:
            raise GraphUnavailableError(
                f"Version {self._digest[:12]} of the graph {self._where} was dropped, or "
                "Redis has lost part of it. Load the same data again."
            )
        return replies


@dataclass(frozen=True)
class _Call:
    """The part of a batch that one script call answers."""

    key: str
    page_length: int
    places: Ids
    """Where in the batch its ids are."""
    packed: bytes
    """Those ids, counted from the page's first."""


def _reply_order(calls: list[_Call]) -> Ids:
    """For each id of the batch, its place among the replies."""
    return np.argsort(np.concatenate([np.empty(0, np.int64), *(call.places for call in calls)]))
