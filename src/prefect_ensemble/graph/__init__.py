"""Graphs that every worker shares: memory-mapped from a folder, or held in Redis."""

from prefect_ensemble.graph.catalogue import drop_graph, load_graph, open_graph
from prefect_ensemble.graph.graph import Graph
from prefect_ensemble.graph.manifest import FeatureType
from prefect_ensemble.graph.neighbours import Neighbours
from prefect_ensemble.graph.storage import GraphUnavailableError

__all__ = [
    "FeatureType",
    "Graph",
    "GraphUnavailableError",
    "Neighbours",
    "drop_graph",
    "load_graph",
    "open_graph",
]
