"""`prefect-ensemble calibrate`, `posterior` and `sensitivity`"""

import argparse
import sys
from typing import Any

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import read_study
from prefect_ensemble.cli.launching import add_run_options, call_flow, check_workers, running


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    parser.add_argument(
        "--no-server",
        action="store_true",
        help="compute on this machine's processes, without Prefect",
    )
    parser.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="as --no-server, with this many processes (default: as the study says, or one for "
        "each core)",
    )


def execute(arguments: argparse.Namespace) -> int:
    check_workers(arguments)
    is_flow = not (arguments.no_server or arguments.workers)
    with running(arguments, is_flow=is_flow) as results:
        result = _run(arguments, is_flow)
        for warning in result.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        if arguments.json:
            terminal.print_json(result, results)
        else:
            for caption, rows, _ in (each for each in result.findings() if not each.is_detail):
                print(caption, terminal.table(rows), "", sep="\n", file=results)
            pictures = [f"Picture: {each}" for each in result.pictures.values()]
            print(result, f"Results: {result.store}", *pictures, sep="\n", file=results)
    return 1 if result.failed else 0


def _run(arguments: argparse.Namespace, is_flow: bool) -> Any:
    """Check the search before Prefect is loaded, so that a mistake is reported at once."""
    from prefect_ensemble.analysis.runner import AnalysisRunner
    from prefect_ensemble.analysis.searches import check_search, run_search
    from prefect_ensemble.runtime.executors.processes import ProcessExecutor

    study = read_study(arguments)
    options = {"overwrite": arguments.overwrite, "accept_change": arguments.accept_change}
    # A store that was typed is the search's own.
    search = check_search(arguments.search, study, arguments.store and study.store, **options)
    if is_flow:
        return call_flow(arguments.search, search.study, **options)
    workers = arguments.workers or study.cluster.local_workers
    with terminal.showing_members(), ProcessExecutor(workers) as executor:
        return run_search(search, AnalysisRunner(executor, search.place))[0]
