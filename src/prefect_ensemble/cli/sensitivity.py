"""`prefect-ensemble sensitivity`"""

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
        from prefect_ensemble.analysis.search.sensitivity import SobolAnalysis

        study, options = read_search(arguments, "sensitivity")
        SobolAnalysis(study, **options)  # before Prefect is loaded: a mistake is reported at once
        result = call_flow("sensitivity", study, **options)
        for caveat in result.caveats:
            print(caveat, file=sys.stderr)
        if arguments.json:
            print(json.dumps(dataclasses.asdict(result)), file=results)
        else:
            for each in result.tables:
                table = terminal.table(rows) if (rows := each.rows())[1:] else "It never varies."
                print(each.quantity, table, "", sep="\n", file=results)
            print(f"Results: {result.store}\nPicture: {result.picture}", file=results)
    return 1 if result.failed else 0
