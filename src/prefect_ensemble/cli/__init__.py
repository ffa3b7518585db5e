"""The `prefect-ensemble` command.

Each command is a module of this package with `configure(parser)` and `execute(arguments)`, which
returns the exit code. Only the chosen one is imported, so none pays for another's libraries.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Container, Sequence

from prefect_ensemble.errors import EnsembleError, InputError, escape_controls

COMMANDS = {
    "init": "write a working model and study to start from",
    "describe": "list a model's parameters and variables",
    "plan": "show the members, store size and time of a study; writes nothing",
    "run": "run a study, or whatever is left of it",
    "simulate": "run a study on this machine's processes, without Prefect",
    "status": "show how far a store is, and why members failed",
    "debug": "run one member alone in this process, and show its error",
    "provenance": "show or extract the study, code and inputs that made a store",
    "check": "test that a model continues from a checkpoint unchanged",
    "checkpoints": "list or prune a store's checkpoints",
    "verify": "find damaged or missing chunks in a store",
    "plot": "draw a store's ensemble to a picture",
    "export": "write a store's results as NetCDF, Zarr, CSV or Parquet",
    "score": "score a store's members against observations",
    "calibrate": "find the parameters that fit the observations best",
    "posterior": "find the parameters that the observations allow, with intervals",
    "sensitivity": "find which parameters matter, by Sobol indices or Morris screening",
    "serve": "offer studies in the Prefect UI, or run them on a schedule",
    "graph": "load, describe or drop a graph",
    "submit": "submit a command to Grid Engine, Slurm or this machine",
}
_SHARED_MODULES = dict.fromkeys(("calibrate", "posterior", "sensitivity"), "searches")


def build_parser(chosen: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    """Build the parser. Only the `chosen` commands are imported and get their arguments."""
    parser = argparse.ArgumentParser(
        prog="prefect-ensemble",
        description="Run a time-stepping model for many parameter sets, into one Zarr store.",
        epilog="To begin: prefect-ensemble init DIR. Each command has its own --help.",
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if name in chosen:
            command = importlib.import_module(f"{__name__}.{_SHARED_MODULES.get(name, name)}")
            command.configure(subparser)
            subparser.set_defaults(execute=command.execute, search=name)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 0 for success, 1 for a failure, 2 for refused input and 130 when interrupted."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = build_parser(words[:1])
    arguments = parser.parse_args(words)
    if arguments.version:
        from importlib.metadata import version

        print(f"prefect-ensemble {version('prefect-ensemble')}")
        return 0
    if "execute" not in arguments:
        parser.print_help(sys.stderr)
        return 2
    try:
        code = int(arguments.execute(arguments))
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would try to flush again as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except EnsembleError as error:
        print(escape_controls(f"error: {error}"), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as interruption:
        print("Interrupted.", *interruption.args, file=sys.stderr)
        return 130
