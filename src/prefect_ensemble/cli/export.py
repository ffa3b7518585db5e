"""`prefect-ensemble export`"""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator

from prefect_ensemble.analysis.export.request import FORMATS, Export
from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import (
    add_json,
    add_spread,
    add_store,
    add_where,
    read_store,
    read_where,
    split_names,
)
from prefect_ensemble.errors import InputError
from prefect_ensemble.runtime.executors.executor import Executor
from prefect_ensemble.runtime.executors.inline import InlineExecutor
from prefect_ensemble.runtime.executors.processes import ProcessExecutor
from prefect_ensemble.study.cluster import Cluster
from prefect_ensemble.study.section import under

# Less than this is written sooner than workers start. Making text is slower than copying.
_WORTH_WORKERS = 1e9
_WORTH_WORKERS_AS_CSV = 3e7


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    add = parser.add_argument
    add("out", help="the path to write, which ends in .nc, .zarr, .csv or .parquet")
    add(
        "--variables",
        action="append",
        metavar="A,B",
        help="write only these variables, with their coordinates",
    )
    add("--members", metavar="0-9,15", help="write only the members with these numbers")
    add_where(parser)
    add_spread(parser)
    add(
        "--by",
        metavar="PARAMETER",
        help="work out quantiles and shares for each value of this parameter apart",
    )
    add("--format", help=f"one of {', '.join(FORMATS)} (default: from the path's ending)")
    add("--engine", help="the library that writes NetCDF: netcdf4, h5netcdf or scipy")
    add(
        "--chunks",
        metavar="DIM=N,...",
        help="the lengths of Zarr's chunks, where -1 is the whole dimension",
    )
    add("--no-consolidated", action="store_true", help="do not gather Zarr's metadata in one file")
    add("--no-mask", action="store_true", help="keep the stored values where there is no result")
    add("--with-source", action="store_true", help="include the text of the study and the model")
    add("--overwrite", action="store_true", help="replace the file or folder if it exists")
    cluster = parser.add_mutually_exclusive_group()
    cluster.add_argument(
        "--workers", type=int, metavar="N", help="start this many worker processes on this machine"
    )
    cluster.add_argument("--address", help="use the running Dask scheduler at this address")
    add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    terminal.show_own_logs_only()
    export = Export(
        read_store(arguments).location,
        arguments.out,
        variables=arguments.variables and split_names(*arguments.variables),
        members=arguments.members,
        where=read_where(arguments),
        quantiles=arguments.quantiles,
        exceeds=arguments.exceeds,
        by=arguments.by,
        with_error=arguments.with_error,
        format=arguments.format,
        engine=arguments.engine,
        chunks=_chunks(arguments.chunks) if arguments.chunks else None,
        consolidated=not arguments.no_consolidated,
        mask=not arguments.no_mask,
        with_source=arguments.with_source,
        overwrite=arguments.overwrite,
    )
    with _executor(arguments, export) as executor:
        if executor.is_isolated or sys.stderr.isatty():
            with terminal.progress_bar("Exporting") as show:
                export.write(executor, lambda share: show(share * export.members, export.members))
        else:
            export.write(executor)  # too brief for lines of progress in a log
    if unfinished := export.members - export.finished:
        is_pooled = arguments.quantiles or arguments.exceeds
        hint = "They are left out." if is_pooled else "The variable status says which."
        print(f"Members without results: {unfinished:,}. {hint}", file=sys.stderr)
    if arguments.json:
        counts = {"members": export.members, "finished": export.finished}
        print(json.dumps({"out": str(export.out), "format": export.format, **counts}))
    else:
        print(f"Wrote {export.out} ({export.format}). Members: {export.members:,}.")
    return 0


@contextlib.contextmanager
def _executor(arguments: argparse.Namespace, export: Export) -> Iterator[Executor]:
    with under(None):
        spec = Cluster(workers=arguments.workers, address=arguments.address)
    worth_it = _WORTH_WORKERS_AS_CSV if export.format == "CSV" else _WORTH_WORKERS
    if spec.address:
        from prefect_ensemble.runtime.dask.connect import connection_to
        from prefect_ensemble.runtime.executors.dask import DaskExecutor

        with connection_to(spec) as connection, DaskExecutor(lambda: connection) as on_cluster:
            yield on_cluster
    elif spec.workers or export.nbytes >= worth_it:
        with ProcessExecutor(spec.workers) as executor:
            yield executor
    else:
        yield InlineExecutor()


def _chunks(text: str) -> dict[str, int]:
    try:
        return {dim.strip(): int(n) for dim, n in (part.split("=") for part in text.split(","))}
    except ValueError:
        raise InputError(f"--chunks {text} is unclear. Write as in member=10,time=-1.") from None
