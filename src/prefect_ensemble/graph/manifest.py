"""What is known about a stored graph without reading its arrays."""

import ast
import json
import math
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from prefect_ensemble.errors import InputError

FORMAT_VERSION = 1

Direction = Literal["out", "in"]
Owner = Literal["node", "edge"]


class FeatureType(NamedTuple):
    """The type and shape of a feature's value for one node or one edge.

    Attributes:
        dtype: The NumPy type.
        shape: The shape of one value, which is empty for a single number.

    Example:
        >>> import networkx as nx
        >>> import numpy as np
        >>> from prefect_ensemble.graph import open_graph
        >>> graph = open_graph(nx.path_graph(3), node_features={"place": np.zeros((3, 2))})
        >>> graph.node_schema["place"]
        FeatureType(dtype=dtype('float64'), shape=(2,))
    """

    dtype: np.dtype[np.generic]
    shape: tuple[int, ...]

    def __str__(self) -> str:
        name = "text" if self.dtype.kind == "U" else str(self.dtype)
        return f"{name}{list(self.shape) or ''}"


class Column(BaseModel, frozen=True):
    """A stored array with one row for each node or edge."""

    array: str
    descr: str
    """The dtype, as in the header of a .npy file."""
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: str, kind: FeatureType) -> Self:
        descr = repr(np.lib.format.dtype_to_descr(kind.dtype))
        return cls(array=array, descr=descr, shape=kind.shape)

    @property
    def kind(self) -> FeatureType:
        return FeatureType(np.lib.format.descr_to_dtype(ast.literal_eval(self.descr)), self.shape)

    @property
    def row_bytes(self) -> int:
        return self.kind.dtype.itemsize * math.prod(self.shape)


class Manifest(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    digest: str
    directed: bool
    num_nodes: int
    num_edges: int
    max_degree: dict[Direction, int]
    """By stored direction. An undirected graph has only "out"."""
    features: dict[Owner, dict[str, Column]]

    def count(self, owner: Owner) -> int:
        return self.num_nodes if owner == "node" else self.num_edges


def require_known_format(record: bytes, where: object) -> None:
    """Check a JSON record's version before its other fields, which a later format may change."""
    version = json.loads(record).get("format_version")
    if version != FORMAT_VERSION:
        raise InputError(
            f"The graph at {where} has format {version}, and this prefect-ensemble reads format "
            f"{FORMAT_VERSION}. Upgrade prefect-ensemble, or drop the graph and load it again."
        )
