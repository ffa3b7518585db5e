"""One trial of one member, in this process or in one that may crash or hang."""

import contextlib
import functools
import pickle
import threading
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

import cloudpickle

from prefect_ensemble.changes.trial import observe
from prefect_ensemble.engine.planning.first_steps import (
    FirstSteps,
    take_first_steps,
    time_quick_member,
)
from prefect_ensemble.engine.running.head_start import HeadStart
from prefect_ensemble.engine.running.heartbeat import timeout_message
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.records import UnsuitableModelError
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.model.code import unpack
from prefect_ensemble.model.failures import Failure, user_traceback
from prefect_ensemble.model.site import Interrupted, Site
from prefect_ensemble.processes.channel import Channel
from prefect_ensemble.processes.child import Child, WorkerDiedError, outcome_of
from prefect_ensemble.processes.output import show
from prefect_ensemble.study.members import Members

STEPS = 3
MANY_MEMBERS = 64
"""From here on the cost decides the layout, so it is measured again once imports are warm."""

_VERY_MANY_MEMBERS = 1000
"""Only from here on does the layout of quick members depend on just how quick they are."""
_LOADING_SECONDS = _LONGEST_REMEASURED_SECONDS = 5.0
_BEGUN = "begun"

Outcome = FirstSteps | Failure


@dataclass(frozen=True)
class Attempt:
    spec: SimulationSpec
    member: Members
    steps: int = STEPS
    total: int = 1
    """The number of members in the study."""
    site: Site | None = None
    keeps_from: float | None = None
    """From how many seconds on what it computes is kept as a head start."""
    head_start: HeadStart | None = None

    def run(self) -> Outcome:
        spec, steps = self.spec, min(self.steps, self.spec.clock.steps)
        try:
            with observe(spec.code, spec.classes) as seen:
                cohort = Cohort(spec, self.member, self.site)
                first = take_first_steps(cohort, steps, self.keeps_from, self.head_start)
                is_worth_it = self.total > MANY_MEMBERS and not spec.has_folders
                if is_worth_it and first.seconds <= _LONGEST_REMEASURED_SECONDS:
                    first.seconds_per_member = self._time_again(first, steps)
        except UnsuitableModelError:
            raise
        except (Exception, SystemExit, Interrupted) as error:
            return user_traceback(error)
        first.observed = seen.observed
        return first

    def _time_again(self, first: FirstSteps, steps: int) -> float:
        cohort = Cohort(self.spec, self.member.take([0] * min(first.piece or 1, self.total)))
        if first.has_quick_steps and not first.piece and self.total > _VERY_MANY_MEMBERS:
            return time_quick_member(cohort, draws_globally=first.draws_globally)
        return take_first_steps(cohort, steps).seconds_per_member

    def run_in_child(self, timeout: float | None) -> Outcome:
        return AttemptInChild(self, timeout).outcome.result()


class AttemptInChild:
    """It starts at once. Raises InputError if the model cannot leave this process."""

    def __init__(self, attempt: Attempt, timeout: float | None) -> None:
        call = functools.partial(_announce_and_run, attempt.spec.code.pack(attempt))
        self.outcome, self.has_begun = Future[Outcome](), threading.Event()
        self.child, self._timeout = Child(), timeout
        # In the caller's context, which counts the starts of a program.
        arguments = self._wait, cloudpickle.dumps(call)
        threading.Thread(target=copy_context().run, args=arguments, daemon=True).start()

    def _wait(self, call: bytes) -> None:
        try:
            with contextlib.closing(self.child):
                outcome = self._call(call)
            self.outcome.set_result(outcome)
        except BaseException as error:
            self.outcome.set_exception(error)
        self.has_begun.set()

    def _call(self, call: bytes) -> Any:
        timeout = self._timeout
        limit = timeout and timeout + min(timeout, _LONGEST_REMEASURED_SECONDS) + _LOADING_SECONDS
        try:
            self.child.call(pickle.dumps(bool), show)  # the time limit starts once the process has
            return outcome_of(self.child.call(call, self._hear, limit))
        except WorkerDiedError as death:
            return Failure(
                f"WorkerDied: the model crashed. {death} {death.stacks}".strip(), "death"
            )
        except TimeoutError:
            return Failure(f"TimeoutError: {timeout_message(timeout or 0)}", "timeout")

    def _hear(self, message: object) -> None:
        if message == _BEGUN:
            self.has_begun.set()
        else:
            show(message)


def _announce_and_run(packed: bytes, channel: Channel) -> Outcome:
    attempt: Attempt = unpack(packed)
    channel.send(_BEGUN)
    return attempt.run()
