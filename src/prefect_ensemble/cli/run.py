"""`prefect-ensemble run`"""

import argparse
import contextlib
import dataclasses
import json
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from prefect_ensemble.cli.arguments import read_study
from prefect_ensemble.cli.launching import add_run_options, call_flow, running

if TYPE_CHECKING:
    from prefect_ensemble.analysis.scoring.scorecard import Scorecard
    from prefect_ensemble.engine.planning.setup import Setup
    from prefect_ensemble.engine.summary import Summary
    from prefect_ensemble.study.study import Study

    Start = Callable[[Setup, argparse.Namespace], Summary]


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    parser.add_argument("--wait", action="store_true", help="wait if another run holds the store")
    parser.add_argument(
        "--redo",
        action="append",
        metavar="MEMBERS",
        help="start these members again: their numbers, as in 3,7-9, or the word failed or "
        "nonfinite",
    )


def execute(arguments: argparse.Namespace) -> int:
    return run_and_print(arguments, _as_flow, is_flow=True)


def _as_flow(setup: "Setup", arguments: argparse.Namespace) -> "Summary":
    summary: Summary = call_flow("run_ensemble", setup, wait=arguments.wait)
    return summary


def run_and_print(arguments: argparse.Namespace, start: "Start", *, is_flow: bool) -> int:
    started = time.monotonic()
    with running(arguments, is_flow=is_flow) as results:
        # Only now, so that the workers do not wait for NumPy to load here.
        from prefect_ensemble.io.durations import spell_duration

        study = read_study(arguments)
        summary, problem = _run(study, arguments, start)
        card = _scorecard(study, summary)
        summary = dataclasses.replace(summary, seconds=time.monotonic() - started)
        if problem:
            print(f"error: {problem}", file=sys.stderr)
        if arguments.json:
            scores = {"scores": dataclasses.asdict(card)} if card else {}
            print(json.dumps(dataclasses.asdict(summary) | scores, default=str), file=results)
        elif summary.computed or summary.cached or summary.failures:
            print(f"{summary}, in {spell_duration(summary.seconds)}.", file=results)
            print(f"Results: {summary.store}", file=results)
            if summary.failures:
                print(f"Failures: prefect-ensemble status {summary.store}", file=results)
            if card:
                print(card, file=results)
    return 1 if problem else 0


def _scorecard(study: "Study", summary: "Summary") -> "Scorecard | None":
    if not (study.validation and (summary.computed or summary.cached)):
        return None
    from prefect_ensemble.analysis.scoring.scorecard import read_scorecard
    from prefect_ensemble.store.place import locate

    return read_scorecard(locate(summary.store), study)


def _run(
    study: "Study", arguments: argparse.Namespace, start: "Start"
) -> "tuple[Summary, Exception | None]":
    from prefect_ensemble.engine.planning.comparison import check_store
    from prefect_ensemble.engine.planning.probe import ModelError, Trials
    from prefect_ensemble.engine.planning.setup import Setup
    from prefect_ensemble.engine.simulation.kinds import compiler_ahead
    from prefect_ensemble.engine.summary import MembersFailedError, Summary, require_success

    options = {"overwrite": arguments.overwrite, "accept_change": arguments.accept_change}
    # Before Prefect is loaded, so that a mistake is reported at once.
    workers = getattr(arguments, "workers", None)
    trials = Trials(width=workers) if workers else Trials.on(study.cluster)
    setup = Setup(study, redo=arguments.redo, is_for_a_run=True, trials=trials, **options)
    is_new = check_store(setup, wait=arguments.wait) is None
    try:
        with compiler_ahead(setup.experiment) if is_new else contextlib.nullcontext():
            return require_success(start(setup, arguments)), None
    except MembersFailedError as error:
        return error.summary, error
    except ModelError as error:
        members = len(setup.experiment.members)
        summary = Summary(
            setup.place.location, members, 0, 0, error.tried, members - error.tried, 0
        )
        return summary, error
