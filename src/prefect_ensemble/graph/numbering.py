"""Number the nodes that tables mention."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph.arrays import Array, Ids, locate
from prefect_ensemble.graph.edge_list import ORIGINAL_ID
from prefect_ensemble.graph.tables import IdTable
from prefect_ensemble.graph.values import as_integer_ids, refuse_words_among_numbers


@dataclass(frozen=True)
class Numbering:
    """The nodes' ids in sorted order, which gives their numbers. Ids from 0 to n - 1 are kept."""

    ids: Array

    @classmethod
    def of(cls, tables: Sequence[IdTable], as_text: bool) -> "Numbering":
        """Number every node that the tables mention."""
        ids = None if as_text else _distinct(tables, as_text=False)
        if ids is None:
            ids = _distinct(tables, as_text=True)
            assert ids is not None
            if not as_text:
                paths = " and ".join(str(table.path) for table in tables)
                refuse_words_among_numbers(ids.tolist(), f"The node ids in {paths}", "ids")
        return cls(ids)

    @property
    def keeps_ids(self) -> bool:
        if self.ids.dtype.kind != "i":
            return False
        return not len(self.ids) or bool(self.ids[0] == 0 and self.ids[-1] == len(self.ids) - 1)

    def features(self) -> dict[str, Array]:
        return {} if self.keeps_ids else {ORIGINAL_ID: self.ids}

    def numbers(self, table: IdTable) -> Iterator[Ids]:
        """The table's blocks of ids, as node numbers."""
        for block in table.ids:
            ids = block.astype(str) if self.ids.dtype.kind == "U" else as_integer_ids(block)
            if ids is None:
                raise InputError(
                    f"The graph's node ids are whole numbers, but {table.path} has others. Use the "
                    "same ids in both."
                )
            if self.keeps_ids:
                numbers = np.where(ids < len(self.ids), ids, -1)
            else:
                numbers = locate(ids, self.ids)
            if (numbers < 0).any():
                raise InputError(
                    f"{table.path} mentions the node {ids[numbers < 0].tolist()[0]!r}, which is "
                    f"not among the graph's {len(self.ids):,} nodes. Add it, or remove the row."
                )
            yield numbers

    def in_node_order(self, table: IdTable) -> dict[str, Array]:
        """The features of a table that has one row for each node."""
        nodes = np.concatenate([np.empty((0, 1), np.int64), *self.numbers(table)]).ravel()
        rows = np.bincount(nodes, minlength=len(self.ids))
        if len(faulty := np.flatnonzero(rows != 1)):
            raise InputError(
                f"{table.path} has {rows[faulty[0]]} rows for the node "
                f"{self.ids[faulty[0]].item()!r}. Give each node exactly one."
            )
        order = np.argsort(nodes)
        return {name: values[order] for name, values in table.features.items()}


def _distinct(tables: Sequence[IdTable], as_text: bool) -> Array | None:
    """Collect the ids in order, or return None if they are wanted as integers and are not."""
    merged: Array = np.empty(0, str if as_text else np.int64)
    pending: list[Array] = []
    for block in (block for table in tables for block in table.ids):
        ids = block.astype(str) if as_text else as_integer_ids(block)
        if ids is None:
            return None
        pending.append(ids.ravel())
        # Merging after every block would take time in proportion to blocks times nodes.
        if sum(map(len, pending)) > len(merged):
            merged, pending = _sorted_set([merged, *pending]), []
    return _sorted_set([merged, *pending])


def _sorted_set(parts: list[Array]) -> Array:
    # np.unique hashes first, which is several times slower on this many integers.
    values = np.sort(np.concatenate(parts))
    return np.delete(values, np.flatnonzero(values[1:] == values[:-1]))
