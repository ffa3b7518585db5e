"""Read edge lists and feature tables from text."""

from dataclasses import dataclass
from pathlib import Path

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph.arrays import Array
from prefect_ensemble.graph.headers import edge_layout, node_layout
from prefect_ensemble.graph.options import ReadOptions
from prefect_ensemble.graph.scratch import Spool
from prefect_ensemble.graph.storage import Progress
from prefect_ensemble.graph.text_table import Layout, TextTable
from prefect_ensemble.graph.values import typed_feature


@dataclass(frozen=True)
class Table:
    path: Path
    ids: Spool
    """Blocks with one column of node ids, or two for a table of edges."""
    features: dict[str, Array]


@dataclass(frozen=True)
class TableReader:
    options: ReadOptions
    scratch: Path
    progress: Progress

    def edge_list(self, path: Path) -> Table:
        text = TextTable.sniff(path)
        return self._read(text, edge_layout(text, self.options.header, self.options.columns))

    def edge_table(self, path: Path) -> Table:
        text = TextTable.sniff(path)
        return self._read(text, edge_layout(text, header=None, columns=None))

    def node_table(self, path: Path) -> Table:
        text = TextTable.sniff(path)
        return self._read(text, node_layout(text))

    def _read(self, text: TextTable, layout: Layout) -> Table:
        ids, wanted = Spool(self.scratch), layout.feature_columns()
        columns = {name: Spool(self.scratch) for name in wanted}
        for block in text.blocks(layout, self.progress):
            ids.append(block[:, layout.id_columns])
            for name, at in wanted.items():
                columns[name].append(block[:, at])
            if block.dtype.kind == "U" and (blank := block[:, layout.id_columns] == "").any():
                row = block[blank.any(axis=1)][0].tolist()
                raise InputError(f"The row {row} of {text.path} lacks a node id. Add or remove it.")
        features = {
            name: typed_feature(column, name, text, name in self.options.as_text)
            for name, column in columns.items()
        }
        return Table(text.path, ids, features)
