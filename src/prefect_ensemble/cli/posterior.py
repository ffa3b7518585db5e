"""`prefect-ensemble posterior`"""

import argparse
import dataclasses
import json
import sys

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.flows import call_flow
from prefect_ensemble.cli.run_options import add_run_options, read_search, running


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    with running(arguments) as results:
        from prefect_ensemble.analysis.search.posterior.inference import Inference

        study, options = read_search(arguments, "posterior")
        Inference(study, **options)  # before Prefect is loaded: a mistake is reported at once
        result = call_flow("posterior", study, **options)
        for warning in result.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        if arguments.json:
            print(json.dumps(dataclasses.asdict(result)), file=results)
        else:
            print(terminal.table(result.rows()), "", result, sep="\n", file=results)
            print(f"Results: {result.store}", file=results)
            for picture in result.pictures.values():
                print(f"Picture: {picture}", file=results)
    return 1 if result.failed else 0
