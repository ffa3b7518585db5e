"""`prefect-ensemble debug`"""

import argparse
import pdb
import traceback

import numpy as np

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import add_study, read_study
from prefect_ensemble.engine.debugging import debug
from prefect_ensemble.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    add_study(parser)
    parser.add_argument(
        "--member",
        type=int,
        default=0,
        metavar="N",
        help="the member to run, by the number that status shows (default: 0)",
    )
    parser.add_argument("--pdb", action="store_true", help="open Python's debugger at the error")


def execute(arguments: argparse.Namespace) -> int:
    try:
        values = debug(read_study(arguments), arguments.member)
    except Exception as error:
        if not arguments.pdb or isinstance(error, InputError):
            raise
        traceback.print_exception(error)
        pdb.post_mortem(error.__traceback__)
        return 1
    print(f"Member {arguments.member} ran to its end, with these values. Nothing was stored.")
    with np.printoptions(threshold=8, edgeitems=2):
        rows = [(name, " ".join(str(value).split())[:200]) for name, value in values.items()]
    print(terminal.table(rows))
    return 0
