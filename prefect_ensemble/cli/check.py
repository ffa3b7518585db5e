"""`prefect-ensemble check`"""

import argparse

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import add_study, read_study
from prefect_ensemble.cluster.processes import ProcessDiedError, call_in_child
from prefect_ensemble.engine import trial
from prefect_ensemble.engine.recipe import pack
from prefect_ensemble.engine.setup import Setup
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.store.memory import MemoryVolume
from prefect_ensemble.store.place import Place


def configure(parser: argparse.ArgumentParser) -> None:
    add_study(parser)
    parser.add_argument("--member", type=int, help="the member to try (default: the middle one)")
    parser.add_argument(
        "--tolerance",
        type=float,
        default=1e-9,
        help="relative, between a vectorized run and single runs (default: 1e-9)",
    )


def execute(arguments: argparse.Namespace) -> int:
    with terminal.results_only() as results:
        setup = Setup(read_study(arguments), Place("memory", MemoryVolume(), "store"))
        members, recipe = setup.experiment.members, setup.recipe()
        member = len(members) // 2 if arguments.member is None else arguments.member
        if member not in range(len(members)):
            raise InputError(f"--member must be from 0 to {len(members) - 1}.")

        def run(request: trial.Request) -> trial.Trace:
            try:
                trace = call_in_child(trial.run_packed, pack(recipe.code, (recipe, request)))
            except ProcessDiedError as death:
                trace = f"The model ended its process ({death})."
            if isinstance(trace, str):
                stage = "continuing from a checkpoint" if request.state else "running"
                raise EnsembleError(f"The model failed while {stage}. {trace}")
            return trace

        print(f"Member {member} ({members.describe(member)})", file=results)
        with terminal.progress_bar("Running the member several times"):
            verdicts = [trial.check_restart(run, recipe, members.take([member]))]
            if recipe.model._vectorized:
                tolerance = arguments.tolerance
                verdicts.append(trial.check_vectorization(run, recipe, members, tolerance))
        for verdict in verdicts:
            print(verdict.text, file=results)
    return 0 if all(verdict.passed for verdict in verdicts) else 1
