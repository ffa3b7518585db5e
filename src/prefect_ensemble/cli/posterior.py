"""`prefect-ensemble posterior`"""

import argparse
import sys

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.launching import add_run_options, run_search, running


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    with running(arguments) as results:
        from prefect_ensemble.analysis.search.posterior.inference import Inference

        result = run_search(arguments, "posterior", Inference)
        for warning in result.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        if arguments.json:
            terminal.print_json(result, results)
        else:
            print(terminal.table(result.rows()), "", result, sep="\n", file=results)
            print(f"Results: {result.store}", file=results)
            for picture in result.pictures.values():
                print(f"Picture: {picture}", file=results)
    return 1 if result.failed else 0
