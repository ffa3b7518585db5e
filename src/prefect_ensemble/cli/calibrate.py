"""`prefect-ensemble calibrate`"""

import argparse
import dataclasses
import json
import sys

from prefect_ensemble.cli.flows import call_flow
from prefect_ensemble.cli.run_options import add_run_options, read_search, running


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    with running(arguments) as results:
        from prefect_ensemble.analysis.search.calibration import Calibrator

        study, options = read_search(arguments, "calibrate")
        Calibrator(study, **options)  # before Prefect is loaded: a mistake is reported at once
        result = call_flow("calibrate", study, **options)
        if result.failed:
            hint = f"See why with prefect-ensemble status {result.store}"
            print(f"error: {result.failed:,} members failed. {hint}", file=sys.stderr)
        if arguments.json:
            print(json.dumps(dataclasses.asdict(result), default=str), file=results)
        else:
            print(result, f"Results: {result.store}", sep="\n", file=results)
            print(f"Picture: {result.scores.picture}", file=results)
    return 1 if result.failed else 0
