"""`prefect-ensemble sensitivity`"""

import argparse
import sys

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.launching import add_run_options, run_search, running


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    with running(arguments) as results:
        from prefect_ensemble.analysis.search.sensitivity import SobolAnalysis

        result = run_search(arguments, "sensitivity", SobolAnalysis)
        for caveat in result.caveats:
            print(caveat, file=sys.stderr)
        if arguments.json:
            terminal.print_json(result, results)
        else:
            for each in result.tables:
                table = terminal.table(rows) if (rows := each.rows())[1:] else "It never varies."
                print(each.quantity, table, "", sep="\n", file=results)
            print(f"Results: {result.store}\nPicture: {result.picture}", file=results)
    return 1 if result.failed else 0
