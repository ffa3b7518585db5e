"""The options of `open_graph` and `load_graph`."""

import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.tables.options import TableFormat

Features = Annotated[Path | dict[str, Any] | None, Field(union_mode="left_to_right")]
"""A table with a header, or by name an array or a .npy file."""


class _Options(BaseModel, frozen=True):
    @classmethod
    def parse(cls, given: Mapping[str, object], purpose: str) -> Self:
        for key in given:
            if key not in cls.model_fields:
                raise InputError(
                    f"'{key}' is not an option for {purpose}. {suggest(key, cls.model_fields)}"
                )
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            name, value = str(fault["loc"][0]), reprlib.repr(fault["input"])
            remedy = fault["msg"]
            if name.endswith("_features"):
                remedy = "Give a table's path, or a mapping from names to arrays or .npy files"
            raise InputError(f"The option '{name}' cannot be {value}. {remedy}.") from None


class ReadOptions(_Options, frozen=True):
    """How to read a source."""

    directed: bool | None = Field(
        default=None, description="Whether edges run one way. An edge list needs this."
    )
    multigraph: bool | None = Field(
        default=None,
        description="Whether to keep repeated edges. By default they are merged, unless the source "
        "is a NetworkX multigraph.",
    )
    node_features: Features = Field(
        default=None,
        description="A table with a header and a row for each node, whose `id` (or first) column "
        "may add nodes. Or a mapping from each feature's name to an array or a .npy file, in the "
        "sorted order of the ids.",
    )
    edge_features: Features = Field(
        default=None,
        description="A table with the source, the target and the features of each edge. Or a "
        "mapping from each feature's name to an array or a .npy file, in the source's order.",
    )
    num_nodes: int | None = Field(
        default=None,
        ge=0,
        description="The ids run from 0 to this number less one, even if some have no edge.",
    )
    header: bool | None = Field(
        default=None,
        description="Whether the first row of an edge list names its columns, where that cannot be "
        "told.",
    )
    columns: list[str] | None = Field(
        default=None,
        description="A name for each column of an edge list, such as `[time, source, target]`.",
    )
    as_text: list[str] = Field(
        default=[],
        description="The columns to keep as text, among which `ids` stands for the nodes' ids.",
    )
    encoding: str | None = Field(
        default=None, description="The encoding of the graph's tables, such as `cp1251`."
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark in the graph's tables: a point or a comma."
    )
    missing: list[float | str] | float | str | None = Field(
        default=None,
        description="The numbers or words that stand for a missing value in the graph's tables.",
    )
    # For the edge list alone:
    separator: str | None = Field(
        default=None,
        min_length=1,
        max_length=1,
        description="The one character between the columns of an edge list.",
    )
    sheet: str | int | None = Field(
        default=None, description="The sheet of a workbook that holds the edge list."
    )
    entry: str | None = Field(
        default=None, description="The file within a zip archive that holds the edge list."
    )
    skip: NonNegativeInt = Field(
        default=0, description="How many lines to pass over at the top of an edge list."
    )
    ignore: list[str | int] = Field(
        default=[], description="The columns of an edge list to leave out."
    )

    def form(self, of_edge_list: bool) -> TableFormat:
        keys = ["encoding", "decimal", "missing"]
        keys += ["separator", "sheet", "entry", "skip", "ignore"] * of_edge_list
        # Options that an earlier release pickled lack some.
        return TableFormat.model_validate({k: v for k, v in vars(self).items() if k in keys})

    def files(self) -> list[Path]:
        """The files that features are read from."""
        found: list[object] = []
        for features in (self.node_features, self.edge_features):
            found += features.values() if isinstance(features, dict) else [features]
        return [Path(item) for item in found if isinstance(item, str | Path)]

    def holds_arrays(self) -> bool:
        return any(
            not isinstance(value, str | Path)
            for features in (self.node_features, self.edge_features)
            if isinstance(features, dict)
            for value in features.values()
        )

    def anchored_at(self, folder: Path) -> Self:
        """The same options, with relative paths starting at `folder`."""

        def anchor(value: object) -> object:
            if isinstance(value, dict):
                return {name: anchor(item) for name, item in value.items()}
            return folder / Path(value).expanduser() if isinstance(value, str | Path) else value

        fields = ("node_features", "edge_features")
        return self.model_copy(update={name: anchor(getattr(self, name)) for name in fields})


class FolderOptions(_Options, frozen=True):
    """What may be said about a graph that is already loaded."""

    directed: bool | None = None


class RedisOptions(FolderOptions, frozen=True):
    name: str | None = Field(
        default=None, description="The name under which the graph was loaded into Redis."
    )
    retry_for: float = Field(
        default=60,
        ge=0,
        allow_inf_nan=False,
        description="The seconds for which one call to Redis is tried again after a passing fault.",
    )
