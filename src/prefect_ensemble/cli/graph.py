"""`prefect-ensemble graph load|info|drop`."""

import argparse
import json
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, TaskID

from prefect_ensemble.cli.arguments import add_json, split_names
from prefect_ensemble.errors import InputError
from prefect_ensemble.graph import Graph, drop_graph, load_graph, open_graph
from prefect_ensemble.graph.options import ReadOptions
from prefect_ensemble.graph.redis.address import hide_password
from prefect_ensemble.io.wording import counted


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    load = actions.add_parser("load", help="load a file into a folder or into Redis")
    load.add_argument(
        "source", help="the file to load: an edge list, or a sparse matrix as .npz or .mtx"
    )
    load.add_argument("destination", help="where to store it: a folder, or redis://host:port")
    load.set_defaults(action=_load)

    info = actions.add_parser("info", help="show a graph's size, features and digest")
    info.add_argument("source", help="the graph: a file, a folder, or redis://host:port")
    info.set_defaults(action=_info)

    drop = actions.add_parser("drop", help="remove a loaded graph, or a file's cached builds")
    drop.add_argument(
        "location", help="the graph: a folder, redis://host:port, or a file (which is kept)"
    )
    drop.add_argument("--keep-current", action="store_true", help="remove only earlier versions")
    drop.set_defaults(action=_drop)

    for action in (load, info, drop):
        action.add_argument("--name", help="the graph's name in Redis")
    for action in (load, info):
        add_json(action)
        _configure_reading(action)


def execute(arguments: argparse.Namespace) -> int:
    arguments.action(arguments)
    return 0


def _configure_reading(parser: argparse.ArgumentParser) -> None:
    def table(text: str) -> Path:
        return Path(text).absolute()

    direction = parser.add_mutually_exclusive_group().add_argument
    direction("--directed", action="store_true", default=None, help="the edges run one way")
    direction("--undirected", dest="directed", action="store_false", help="the edges run both ways")
    add = parser.add_argument
    add("--multigraph", action="store_true", default=None, help="keep repeated edges")
    add(
        "--node-features",
        type=table,
        metavar="TABLE",
        help="read features from this table, with a row for each node",
    )
    add(
        "--edge-features",
        type=table,
        metavar="TABLE",
        help="read features from this table, with a row for each edge",
    )
    add("--num-nodes", type=int, metavar="N", help="the ids are 0 to N-1, with or without edges")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row names the columns",
    )
    add(
        "--columns",
        type=split_names,
        metavar="NAMES",
        help="a name for each column, such as time,source,target",
    )
    add(
        "--as-text",
        type=split_names,
        metavar="NAMES",
        help="the features to keep as text, and 'ids' for the ids",
    )
    add("--encoding", metavar="NAME", help="the encoding of the tables, such as cp1251")
    add("--decimal", metavar="MARK", help="the decimal mark: a point or a comma")
    add(
        "--missing",
        type=split_names,
        metavar="MARKS",
        help="what stands for a missing value, as in --missing=-999; give empty text if "
        "nothing does",
    )
    add("--separator", metavar="MARK", help="the character between the columns of the edge list")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--entry", metavar="NAME", help="the file within a zip archive")
    add("--skip", type=int, metavar="N", help="how many lines to pass over at the top")
    add("--ignore", type=split_names, metavar="NAMES", help="the columns to leave out")


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, name) for name in ("name", *ReadOptions.model_fields)}
    return {name: value for name, value in given.items() if value is not None}


def _load(arguments: argparse.Namespace) -> None:
    stages: dict[str, TaskID] = {}
    with Progress(console=Console(stderr=True)) as bars:

        def advance(stage: str, share: float) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(escape(stage), total=1)
            bars.update(stages[stage], completed=share)

        graph = load_graph(
            arguments.source, arguments.destination, progress=advance, **_options(arguments)
        )
    _show(graph, arguments.json)


def _info(arguments: argparse.Namespace) -> None:
    _show(open_graph(arguments.source, **_options(arguments)), arguments.json)


def _drop(arguments: argparse.Namespace) -> None:
    count = drop_graph(arguments.location, name=arguments.name, keep_current=arguments.keep_current)
    if not count and not arguments.keep_current:
        what = f"no graph '{arguments.name}'" if arguments.name else "no graph"
        raise InputError(
            f"There is {what} to drop at {hide_password(arguments.location)}. Check the spelling."
        )
    print(f"Dropped {counted(count, 'version')}.")


def _show(graph: Graph, as_json: bool) -> None:
    if as_json:
        print(json.dumps(graph.summary()))
        return
    direction = "directed" if graph.directed else "undirected"
    print(f"{graph.num_nodes:,} nodes, {graph.num_edges:,} {direction} edges")
    for owner, schema in (("node", graph.node_schema), ("edge", graph.edge_schema)):
        for name, kind in schema.items():
            print(f"{owner} feature {name}: {kind}")
    print(f"digest {graph.digest}")
