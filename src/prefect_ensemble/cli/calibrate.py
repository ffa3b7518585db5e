"""`prefect-ensemble calibrate`"""

import argparse
import sys

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.launching import add_run_options, run_search, running


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    with running(arguments) as results:
        from prefect_ensemble.analysis.search.calibration import Calibrator

        result = run_search(arguments, "calibrate", Calibrator)
        if result.failed:
            hint = f"See why with prefect-ensemble status {result.store}"
            print(f"error: {result.failed:,} members failed. {hint}", file=sys.stderr)
        if arguments.json:
            terminal.print_json(result, results)
        else:
            print(result, f"Results: {result.store}", sep="\n", file=results)
            print(f"Picture: {result.scores.picture}", file=results)
    return 1 if result.failed else 0
