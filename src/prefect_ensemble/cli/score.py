"""`prefect-ensemble score`"""

import argparse
from collections.abc import Iterable
from itertools import groupby

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import add_json, add_study, read_study
from prefect_ensemble.cli.launching import call_flow


def configure(parser: argparse.ArgumentParser) -> None:
    add_study(parser)
    parser.add_argument("--wait", action="store_true", help="wait if another run holds the store")
    parser.add_argument("-v", "--verbose", action="store_true", help="show Prefect's log")
    add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    from prefect_ensemble.analysis.scoring.scorecard import brief
    from prefect_ensemble.analysis.scoring.scores import store_to_score

    terminal.show_own_logs_only(arguments.verbose)
    with terminal.results_only() as results:
        study = read_study(arguments)
        store_to_score(study)  # before Prefect is loaded, so that a mistake is reported at once
        card = call_flow("score", study, wait=arguments.wait)
        if arguments.json:
            terminal.print_json(card, results)
            return 0
        if card.best:
            header = _header(["member", *card.best[0].parameters], card.best[0].scores)
            rows = [
                [each.member, *map(brief, [*each.parameters.values(), *each.scores.values()])]
                for each in card.best
            ]
            print(terminal.table([*header, *rows]), end="\n\n", file=results)
        print(card, file=results)
    return 0


def _header(plain: list[str], scores: Iterable[str]) -> tuple[list[str], list[str]]:
    """Make two rows of headings, with each set and variable once above its metrics."""
    above, below = [""] * len(plain), list(plain)
    for compared, names in groupby(scores, lambda name: name.rpartition("__")[0]):
        metrics = [name.rpartition("__")[2] for name in names]
        above += [compared, *[""] * (len(metrics) - 1)]
        below += metrics
    return above, below
