"""`prefect-ensemble simulate`"""

import argparse
from typing import TYPE_CHECKING

from prefect_ensemble.cli import run, terminal
from prefect_ensemble.cli.launching import check_workers

if TYPE_CHECKING:
    from prefect_ensemble.engine.planning.setup import Setup
    from prefect_ensemble.engine.summary import Summary


def configure(parser: argparse.ArgumentParser) -> None:
    run.configure(parser)
    parser.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="how many processes compute (default: as the study says, or one for each core)",
    )


def execute(arguments: argparse.Namespace) -> int:
    check_workers(arguments)
    return run.run_and_print(arguments, _on_local_processes, is_flow=False)


def _on_local_processes(setup: "Setup", arguments: argparse.Namespace) -> "Summary":
    from prefect_ensemble.local_run import LocalStages
    from prefect_ensemble.runtime.executors.processes import ProcessExecutor

    workers = arguments.workers or setup.study.cluster.local_workers
    with terminal.showing_members(), ProcessExecutor(workers) as executor:
        return LocalStages(executor, draws=True).run(setup, wait=arguments.wait)
