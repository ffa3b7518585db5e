"""`prefect-ensemble check`"""

import argparse

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import add_study, read_study
from prefect_ensemble.engine import model_checks
from prefect_ensemble.engine.planning.compiling import compile_model
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.processes.child import WorkerDiedError, call_in_child
from prefect_ensemble.store.place import in_memory


def configure(parser: argparse.ArgumentParser) -> None:
    add_study(parser)
    parser.add_argument("--member", type=int, help="the member to try (default: the middle one)")
    parser.add_argument(
        "--tolerance",
        type=float,
        default=1e-9,
        help="how far a vectorized or compiled run may differ from plain ones, as a share of "
        "the value (default: 1e-9)",
    )


def execute(arguments: argparse.Namespace) -> int:
    with terminal.results_only() as results:
        setup = Setup(read_study(arguments), in_memory())
        members, spec = setup.experiment.members, setup.spec()
        member = len(members) // 2 if arguments.member is None else arguments.member
        if member not in range(len(members)):
            raise InputError(f"--member must be from 0 to {len(members) - 1}.")

        def run(request: model_checks.Request) -> model_checks.Trace:
            try:
                trace = call_in_child(spec.code.as_call(model_checks.run_request, spec, request))
            except WorkerDiedError as death:
                trace = str(death)
            if isinstance(trace, str):
                stage = "continuing from a checkpoint" if request.state else "running"
                raise EnsembleError(f"The model failed while {stage}. {trace}")
            return trace

        if spec.compiled:
            with terminal.progress_bar("Compiling the model"):
                compiled = compile_model(spec, members, [member], None, here=False)
            spec.record_fields = compiled.fields
        print(f"Member {member} ({members.describe(member)})", file=results)
        with terminal.progress_bar("Running the member several times"):
            verdicts = [model_checks.check_restart(run, spec, members.take([member]))]
            verdicts.append(model_checks.check_independence(run, spec, members, member))
            if spec.model._vectorized:
                tolerance = arguments.tolerance
                verdicts.append(model_checks.check_vectorization(run, spec, members, tolerance))
            if spec.compiled:
                one, tolerance = members.take([member]), arguments.tolerance
                verdicts.append(model_checks.check_compilation(run, spec, one, tolerance))
        for verdict in verdicts:
            print(verdict.text, file=results)
    return 0 if all(verdict.passed for verdict in verdicts) else 1
