"""What the commands that run members share: `run`, `simulate` and the searches."""

import argparse
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, TextIO

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import add_json, add_study, read_study
from prefect_ensemble.processes.child import warm_up

if TYPE_CHECKING:
    from prefect_ensemble.study.study import Study


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add_study(parser)
    parser.add_argument("--overwrite", action="store_true", help="start again")
    parser.add_argument(
        "--accept-change",
        action="store_true",
        help="go on after a change that cannot affect the results, and record it",
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="show the libraries' logs")
    add_json(parser)


@contextlib.contextmanager
def running(arguments: argparse.Namespace) -> Iterator[TextIO]:
    """Yield the stream for results. The workers' libraries load while the study is read."""
    terminal.show_own_logs_only(arguments.verbose)
    with terminal.results_only() as results:
        warm_up()
        yield results


def read_search(arguments: argparse.Namespace, section: str) -> "tuple[Study, dict[str, bool]]":
    """The study and the flow's options. A store that was typed is the search's own."""
    study = read_study(arguments)
    if arguments.store and (search := getattr(study, section)):
        study = study.replace(**{section: search.model_copy(update={"store": study.store})})
    return study, {"overwrite": arguments.overwrite, "accept_change": arguments.accept_change}
