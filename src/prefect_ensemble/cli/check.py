"""`prefect-ensemble check`"""

import argparse

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import add_study, read_study
from prefect_ensemble.engine.model_checks import TOLERANCE, check_model


def configure(parser: argparse.ArgumentParser) -> None:
    add_study(parser)
    parser.add_argument("--member", type=int, help="the member to try (default: the middle one)")
    parser.add_argument(
        "--tolerance",
        type=float,
        default=TOLERANCE,
        help="how far a vectorized or compiled run may differ from plain ones, as a share of "
        "the value (default: 1e-9)",
    )


def execute(arguments: argparse.Namespace) -> int:
    with terminal.results_only() as results:
        study = read_study(arguments)
        with terminal.progress_bar("Running a member several times"):
            verdict = check_model(study, arguments.member, arguments.tolerance)
        print(verdict.text, file=results)
    return 0 if verdict.passed else 1
