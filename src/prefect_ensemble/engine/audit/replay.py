"""Running members again, in a new process, and keeping their traces."""

import contextlib
import math
import pickle
import threading
import time
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle

from prefect_ensemble.changes.objects import ObjectWalk
from prefect_ensemble.changes.trial import observe
from prefect_ensemble.engine.audit import rounding
from prefect_ensemble.engine.audit.trace import Trace, TraceBuffers
from prefect_ensemble.engine.running.trial import trial
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.kinds import kind_of, new_recorder
from prefect_ensemble.engine.simulation.pickling import UnsavableError
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.errors import InputError
from prefect_ensemble.model.failures import Failure, user_traceback
from prefect_ensemble.processes.child import Child, outcome_of
from prefect_ensemble.processes.threads import in_thread
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.study.members import Members

COMPANIONS = 5
_EVERY_STEP = 16
# A step cannot be cut short, so a process that is this much beyond its time is ended.
_GRACE_SECONDS = 2.0


@dataclass(frozen=True)
class Replay:
    """One member to run, or a stretch of it."""

    members: Members
    """It, with any others that `saved` holds or that it runs beside."""
    until: int
    row: int = 0
    saved: Saved | None = None
    """The checkpoint to go on from. Its members are rows."""
    as_in_a_run: bool = False
    """With its companions and compiled, if the model is; otherwise alone and interpreted."""
    is_nudged: bool = False
    """Whether its numbers are moved as far as rounding might move them."""
    is_exact: bool = False
    """Whether the trace has digests of the variables."""
    looks_from: int = 0
    """The first step at which the state is looked at."""
    saves: bool = False
    """Whether it ends with a checkpoint, in place of being finalized."""


@dataclass(frozen=True)
class Replayer:
    spec: SimulationSpec
    catalog: Catalog
    here: bool = False
    """Whether it uses this process."""
    changed: list[str] = field(default_factory=list)
    """The objects outside their members that its replays have changed."""

    def __call__(
        self, replays: Sequence[Replay], limit: float = math.inf, leisure: float = math.inf
    ) -> list[Trace]:
        """Run members in turn, in one new process. Raises WorkerDiedError or TimeoutError.

        The first is cut short after `limit` seconds, and the others after `leisure`.
        """
        arguments = self.spec, self.catalog, replays, limit, leisure
        traces, changed = (not self.here and self._in_child(arguments, limit)) or _run(*arguments)
        self.changed.extend(name for name in changed if name not in self.changed)
        return traces

    def side_by_side(self, replays: Sequence[Replay], limit: float) -> list[Trace]:
        """Run members at once, each in a new process of its own."""
        outcomes = [in_thread(self, [each], limit) for each in replays]
        wait(outcomes)
        return [trace for each in outcomes for trace in each.result()]

    def _in_child(self, arguments: tuple[Any, ...], limit: float) -> Any:
        """Return None for a model that cannot leave this process, as `simulate` allows."""
        code = self.spec.code
        try:
            loading, call = code.as_call(bool, self.spec), code.as_call(_run, *arguments)
        except InputError:
            return None
        with contextlib.closing(Child()) as child:
            if pickle.loads(child.call(cloudpickle.dumps(loading), _ignore))[1]:
                return None
            timeout = limit + _GRACE_SECONDS if limit < math.inf else None
            return outcome_of(child.call(cloudpickle.dumps(call), _ignore, timeout))


def _ignore(line: object) -> None:
    """Drop what a replay prints, since the member has said it before."""


def _run(
    spec: SimulationSpec, catalog: Catalog, replays: Sequence[Replay], limit: float, leisure: float
) -> tuple[list[Trace], list[str]]:
    started, traces = time.monotonic(), list[Trace]()
    with observe(spec.code, spec.classes) as seen:
        for replay in replays:
            # Another member must not be begun unless it can be expected to end in time.
            passed = time.monotonic() - started
            if traces and passed * (1 + 1 / len(traces)) > leisure:
                break
            try:
                traces.append(
                    _trace(spec, catalog, replay, started + (leisure if traces else limit))
                )
            except InputError:
                raise
            except UnsavableError as error:
                text = f"It cannot be checkpointed: {error}. Define save_state and load_state."
                traces.append(Trace(error=Failure(text)))
            except (Exception, SystemExit) as error:
                traces.append(Trace(error=user_traceback(error)))
    return traces, seen.changed


def _trace(spec: SimulationSpec, catalog: Catalog, replay: Replay, deadline: float) -> Trace:
    cohort, count = Cohort(spec, replay.members), len(replay.members)
    rows = range(count) if replay.as_in_a_run else [replay.row]
    buffers = TraceBuffers(catalog, replay.row, count)
    recorder = new_recorder(cohort, catalog, buffers, is_interpreted=not replay.as_in_a_run)
    trace = Trace(buffers.outputs)
    adjust = rounding.nudge_parameters if replay.is_nudged else None
    with (
        trial(
            cohort, rows, saved=replay.saved, as_in_a_run=replay.as_in_a_run, adjust=adjust
        ) as run,
        _alerting(run, deadline),
    ):
        recorder.attach(run)
        first = pause = max(run.step, replay.looks_from)
        while not run.has_reached(replay.until) and time.monotonic() < deadline:
            if run.step >= pause:
                _look(run, replay, trace)
                # Every step at first, where a difference shows its origin; then ever more rarely.
                pause = run.step + max(run.step - first - _EVERY_STEP, 1)
            recorder.advance(min(pause, replay.until))
            recorder.flush()
        _look(run, replay, trace)
        trace.step, trace.is_stopped = run.stops.get(replay.row, run.step), replay.row in run.stops
        if replay.saves:
            trace.saved = Saved(tuple(rows), run.step, run.save(), closed=False)
        elif run.has_reached(replay.until):
            recorder.close() if run.has_reached(spec.clock.steps) else recorder.take_due(None)
            trace.is_closed = True
        trace.reads_clock = run.ctx._reads_clock
    return trace


def _look(simulation: Simulation, replay: Replay, trace: Trace) -> None:
    if replay.is_exact:
        trace.digests[simulation.step] = _digests(simulation)
    elif not replay.as_in_a_run:
        trace.states[simulation.step] = rounding.sample_state(simulation)
    if replay.is_nudged and not simulation.has_reached(replay.until):
        rounding.nudge_state(simulation)


def _digests(simulation: Simulation) -> dict[str, str]:
    spec, walk, found = simulation.spec, ObjectWalk(), {}
    for name, variable in spec.model.variables.items():
        if variable.kind in ("state", "index") or name in spec.outputs.sources:
            with contextlib.suppress(AttributeError):  # a diagnostic of what no step has set yet
                found[name] = walk.visit(simulation.reader(name)())
    return found


def _alerting(simulation: Simulation, deadline: float) -> contextlib.ExitStack:
    """Make the step loop return at the deadline."""
    stack = contextlib.ExitStack()
    if deadline < math.inf:
        alert = (simulation.ctx, "_alert", True)
        timer = threading.Timer(deadline - time.monotonic(), setattr, alert)
        stack.callback(timer.cancel)
        timer.start()
    return stack


def among_companions(spec: SimulationSpec, members: Members, rows: Sequence[int]) -> list[int]:
    """Keep the most of these members that one instance of a model could step together."""
    rows = sorted(set(rows))
    pieces = Cohort(spec, members.take(rows)).pieces(list(range(len(rows))), COMPANIONS)
    chosen = [rows[at] for at in max(pieces, key=len)]
    return chosen if kind_of(spec.model).runs.has_member_axis else chosen[-1:]


def as_far_as(replays: Sequence[Replay], traces: Sequence[Trace]) -> list[Replay]:
    """Shorten replays to what these traces reached in their time."""
    return [
        replay if trace.is_closed or trace.error else replace(replay, until=trace.step)
        for replay, trace in zip(replays, traces, strict=False)
    ]
