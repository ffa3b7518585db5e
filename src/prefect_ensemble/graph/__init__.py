"""Graphs that every worker shares: memory-mapped from a folder, or held in Redis."""

import sys

from prefect_ensemble.graph.graph import Graph
from prefect_ensemble.graph.manifest import FeatureType
from prefect_ensemble.graph.neighbours import Neighbours
from prefect_ensemble.graph.opening import drop_graph, load_graph, open_graph
from prefect_ensemble.graph.redis import handle as _handle
from prefect_ensemble.graph.storage import GraphUnavailableError

# Stored pickles look for RedisHandle and RedisAddress in modules of these names.
sys.modules[f"{__name__}.redis_storage"] = sys.modules[f"{__name__}.redis_address"] = _handle

__all__ = [
    "FeatureType",
    "Graph",
    "GraphUnavailableError",
    "Neighbours",
    "drop_graph",
    "load_graph",
    "open_graph",
]
