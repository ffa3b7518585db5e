"""Read edge lists and feature tables from text."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph.arrays import Array
from prefect_ensemble.graph.headers import edge_layout, node_layout
from prefect_ensemble.graph.options import ReadOptions
from prefect_ensemble.graph.scratch import Spool, rows_per_block
from prefect_ensemble.graph.storage import Progress
from prefect_ensemble.graph.values import text_feature, typed_feature
from prefect_ensemble.io.tables.layout import Layout
from prefect_ensemble.io.tables.options import TableHints
from prefect_ensemble.io.tables.reader import TableFile
from prefect_ensemble.io.tables.source import TableSource
from prefect_ensemble.io.tables.table import column_of

# What networkx.write_edgelist appends to each line by default.
_ATTRIBUTES = re.compile(r"[ \t]\{(?:'weight':( [^,}]+))?\}$", re.MULTILINE)
_HASHTAG = re.compile(r'^[^\s,;|"#%/][^\s,;|"]*[ \t,;|]+(#[^\s,;|"]+)[^"\n]*$', re.MULTILINE)


@dataclass(frozen=True)
class IdTable:
    path: Path
    ids: Spool
    """Blocks with one column of node ids, or two for a table of edges."""
    features: dict[str, Array]


@dataclass(frozen=True)
class IdTableReader:
    options: ReadOptions
    scratch: Path
    progress: Progress

    def edge_list(self, path: Path) -> IdTable:
        options = self.options
        arrange = partial(edge_layout, header=options.header, columns=options.columns)
        return self._read(path, arrange, of_edge_list=True)

    def edge_table(self, path: Path) -> IdTable:
        return self._read(path, partial(edge_layout, header=None, columns=None))

    def node_table(self, path: Path) -> IdTable:
        return self._read(path, node_layout)

    def _read(
        self,
        path: Path,
        arrange: Callable[[Layout], tuple[Layout, list[int]]],
        of_edge_list: bool = False,
    ) -> IdTable:
        rewrite = _as_a_table if arrange is node_layout else _as_an_edge_list
        try:
            file = TableFile.open(
                TableSource.of(path, self.options.form(of_edge_list)),
                TableHints(strict=True, rewrite=rewrite),
            )
            layout, id_columns = arrange(file.layout)
            return self._spool(path, replace(file, layout=layout), id_columns)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def _spool(self, path: Path, file: TableFile, id_columns: list[int]) -> IdTable:
        names = file.layout.names
        unwanted = [*id_columns, *(column_of(names, name) for name in file.source.form.ignore)]
        wanted = {name: at for at, name in enumerate(names) if name and at not in unwanted}
        ids, columns = Spool(self.scratch), {name: Spool(self.scratch) for name in wanted}
        # Python's strings take many times the room of the text that they hold.
        for cells, lines, share_read in file.blocks(rows_per_block(8), compact=True):
            ids.append(cells[:, id_columns])
            for name, at in wanted.items():
                columns[name].append(cells[:, at])
            if cells.dtype.kind == "U" and (blank := (cells[:, id_columns] == "").any(1)).any():
                raise InputError(f"line {lines[blank][0]} lacks a node id. Add it, or remove it.")
            self.progress(f"reading {path.name}", share_read)
        features = {
            name: text_feature(column)
            if name in self.options.as_text
            else typed_feature(column, name, file)
            for name, column in columns.items()
        }
        return IdTable(path, ids, features)


def _as_a_table(text: str) -> str:
    # An accent can be part of its letter or follow it, and one name must not become two nodes.
    return unicodedata.normalize("NFC", text)


def _as_an_edge_list(text: str) -> str:
    if text.startswith("%") and text.lstrip("% ").startswith("MatrixMarket"):
        raise InputError(
            "this is a Matrix Market file, whose line of sizes would pass for an edge. Give it "
            "the ending .mtx."
        )
    if "#" in text and (tag := _HASHTAG.search(text)):
        raise InputError(
            f"it has the id {tag[1]!r}, but lines that start with # are skipped as comments. Put "
            "such ids in double quotes."
        )
    return _as_a_table(_ATTRIBUTES.sub(r"\1", text) if "{" in text else text)
