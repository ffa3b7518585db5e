"""`check`: the audit's replays with no limit of time, and tests of restarts and of shared state."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from prefect_ensemble.changes.refusals import SHARED_REMEDY
from prefect_ensemble.engine.audit.examination import UNSEEDED, Examiner
from prefect_ensemble.engine.audit.replay import COMPANIONS, Replay, Replayer, among_companions
from prefect_ensemble.engine.audit.trace import Trace
from prefect_ensemble.engine.debugging import one_member
from prefect_ensemble.engine.planning.decision import decide
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.simulation.kinds import kind_of
from prefect_ensemble.engine.step_check import compare_steps, is_stepped_program
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.site import ScratchShelf
from prefect_ensemble.processes.child import WorkerDiedError
from prefect_ensemble.processes.scratch import scratch_folder
from prefect_ensemble.store.place import in_memory
from prefect_ensemble.study.members import Members
from prefect_ensemble.study.study import Study, as_study

TOLERANCE = 1e-9
_ONLY_UNSAVED = (
    " The saved outputs are the same, so this is harmless if it is the unused part of an array, "
    "which compiled code often leaves unset."
)


@dataclass(frozen=True)
class Verdict:
    passed: bool
    text: str


def check(
    study: Study | str | os.PathLike[str], member: int | None = None, tolerance: float = TOLERANCE
) -> str:
    """Test that a model continues from a checkpoint, and that its members do not affect each other.

    One member runs several times, in new processes, and nothing is stored. A vectorized or compiled
    model is also compared with plain runs.

    Args:
        study: A study, or the path of its file.
        member: The member's number in the study. By default it is the middle one.
        tolerance: How far a vectorized or compiled run may differ, as a share of the value.

    Returns:
        The member, and a line for each test.

    Raises:
        EnsembleError: A test failed. The message names the first variable that differs.

    Example:
        >>> from prefect_ensemble import Study, check
        >>> study = Study(model="sir", clock={"stop": 8, "step": 1}, sweep={"beta": [0.3, 0.5]})
        >>> print(check(study))
        Member 1 (beta=0.5)
        Restored at step 4 in a new process, the run is the same, bit for bit.
        After another member in the same process, the run is the same.
        2 members give the same together as alone, within 1e-09.
    """
    verdict = check_model(as_study(study), member, tolerance)
    if not verdict.passed:
        raise EnsembleError(verdict.text)
    return verdict.text


def check_model(study: Study, member: int | None, tolerance: float) -> Verdict:
    setup = Setup(study, in_memory())
    members = setup.experiment.members
    member = len(members) // 2 if member is None else member
    one, revision = one_member(members, member), decide(setup)
    spec = revision.spec
    examiner = Examiner(Replayer(spec, revision.after), study.watch.ignore, tolerance)
    whole = Replay(one, spec.clock.steps, as_in_a_run=True, is_exact=True)
    # Large restart files pass from one process to the next through this folder.
    with scratch_folder("ensemble-check-") as folder:
        spec.site = replace(spec.site, shelf=ScratchShelf(folder))
        straight = _run(examiner, [whole])
        verdicts = [
            _check_restart(examiner, whole, straight),
            _check_independence(examiner, whole, straight, members.take([member - 1])),
        ]
        if kind_of(spec.model).likely_cause:
            verdicts.append(_check_company(examiner, members, member))
        if is_stepped_program(spec):
            verdicts.append(Verdict(*compare_steps(spec, one, tolerance)))
    lines = [f"Member {member} ({members.describe(member)})", *(each.text for each in verdicts)]
    return Verdict(all(each.passed for each in verdicts), "\n".join(lines))


def _check_restart(examiner: Examiner, whole: Replay, straight: Trace) -> Verdict:
    if not examiner.replayer.spec.checkpointable:
        return Verdict(
            True, "The model takes no checkpoints, so an interrupted member starts again."
        )
    middle = straight.step // 2
    first_half = _run(examiner, [replace(whole, until=middle, saves=True)])
    # A straight run that pauses as the resumed one does, so that both are seen at the same steps.
    unbroken = _run(examiner, [replace(whole, looks_from=middle)])
    resumed = _run(examiner, [replace(whole, saved=first_half.saved, looks_from=middle)])
    # Still a failure: state that is lost may reach the outputs of another member or a later stop.
    comfort = "" if examiner.difference(unbroken, resumed) else _ONLY_UNSAVED
    if where := _first_difference(examiner, straight, first_half):
        return Verdict(False, f"Two runs from the start differ in {where}. {UNSEEDED}{comfort}")
    if where := _first_difference(examiner, unbroken, resumed):
        return Verdict(
            False,
            f"Restored at step {middle}, the run differs in {where}. Some state is not in the "
            "checkpoint: keep it in attributes of the process, or define save_state and "
            f"load_state.{comfort}",
        )
    return Verdict(
        True, f"Restored at step {middle} in a new process, the run is the same, bit for bit."
    )


def _check_independence(examiner: Examiner, whole: Replay, alone: Trace, other: Members) -> Verdict:
    later = _run(examiner, [replace(whole, members=other), whole])
    if not (where := _first_difference(examiner, alone, later)):
        return Verdict(True, "After another member in the same process, the run is the same.")
    if _first_difference(examiner, alone, _run(examiner, [whole])):
        return Verdict(False, f"Two runs differ in {where}. {UNSEEDED}")
    return Verdict(
        False, f"Members share state: after another, the run differs in {where}. {SHARED_REMEDY}"
    )


def _check_company(examiner: Examiner, members: Members, member: int) -> Verdict:
    """Compare members as a run steps them with the same members alone, in the interpreter."""
    spec = examiner.replayer.spec
    spread = np.linspace(0, len(members) - 1, COMPANIONS - 1).astype(int).tolist()
    chosen = among_companions(spec, members, [member, *spread])
    alone = [Replay(members.take(chosen), spec.clock.steps, row) for row in range(len(chosen))]
    together = examiner.replayer([replace(each, as_in_a_run=True) for each in alone])
    for trace in (each for each in together if each.error):
        raise EnsembleError(f"The model failed while running. {trace.error}")
    kind = kind_of(spec.model)
    if finding := examiner.examine(alone, lambda number, _: together[number]):
        what = f"member {chosen[finding.replay]} {finding.difference.what}"
        return Verdict(False, f"Run alone, {what}. {finding.cause or kind.likely_cause}")
    return Verdict(True, kind.agreement.format(count=len(chosen), within=examiner.tolerance))


def _run(examiner: Examiner, replays: Sequence[Replay]) -> Trace:
    """Give the trace of the last of some members that run in one new process."""
    try:
        trace = examiner.replayer(replays)[-1]
    except WorkerDiedError as death:
        raise EnsembleError(f"The model failed while running. {death}") from None
    if trace.error:
        stage = "continuing from a checkpoint" if replays[-1].saved else "running"
        raise EnsembleError(f"The model failed while {stage}. {trace.error}")
    return trace


def _first_difference(examiner: Examiner, expected: Trace, found: Trace) -> str | None:
    """Name the first variable whose bits differ, whether or not it is saved."""
    for step in sorted(expected.digests.keys() & found.digests.keys()):
        for name, digest in expected.digests[step].items():
            if digest != found.digests[step].get(name) and not examiner.is_exempt(name):
                return f"'{name}' at step {step}"
    return None
