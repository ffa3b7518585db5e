"""Pure policy: which blocks go into the next batch, and who is to blame when a worker dies."""

import math
from collections import Counter, deque
from collections.abc import Mapping

from prefect_ensemble.engine.running.block import ALIKE_FAILURES
from prefect_ensemble.engine.running.heartbeat import timeout_message
from prefect_ensemble.engine.running.messages import BatchResult, Position, Suspects
from prefect_ensemble.engine.simulation.moments import moment
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.failures import Failure, dying_frames
from prefect_ensemble.processes.child import WorkerDiedError
from prefect_ensemble.study.clock import Clock

# What a batch costs the flow and its server in processor time, which it should dwarf.
_TASK_SECONDS = 0.1
SHORTEST_BATCH_SECONDS = 2.0
LONGEST_BATCH_SECONDS = 300.0
GIVE_UPS = 3
BLAMELESS_DEATHS = 8
_CUTS = 8
DEATH = (
    "WorkerDied: the worker process ended while running this member: a segmentation fault, "
    "os._exit, or too little memory"
)


class Dispatcher:
    def __init__(
        self,
        pending: Mapping[int, int],
        seconds_per_member: float,
        *,
        batch_size: int | None,
        retries: int,
        timeout: float | None,
        is_proven: bool,
        clock: Clock | None = None,
    ) -> None:
        """`pending` is the number of members to run in each block."""
        self._pending, self._queue = dict(pending), deque(pending)
        self._total = self._queued = sum(pending.values())
        self._estimate, self._seconds, self._timed = seconds_per_member, 0.0, 0
        self._batch_size, self._retries, self._timeout = batch_size, retries, timeout
        self._deaths: Counter[tuple[int, int]] = Counter()
        self._give_ups: list[str] = []
        self._blameless = 0
        self._clock = clock
        self.suspects = Suspects()
        self.is_proven = is_proven

    @property
    def seconds_per_member(self) -> float:
        return self._seconds / self._timed if self._timed else self._estimate

    @property
    def is_hopeless(self) -> bool:
        """Nothing has worked, and members from several places have failed alike."""
        alike = len(self._give_ups) >= GIVE_UPS and len(set(self._give_ups)) == 1
        return not self.is_proven and (alike or len(self.suspects.condemned) >= 2 * ALIKE_FAILURES)

    @property
    def waiting(self) -> int:
        return 0 if self.is_hopeless else len(self._queue)

    def next_blocks(self, workers: int, left: float | None = None) -> list[int]:
        """Batches shrink as the work runs out, so that the workers finish together.

        `left` is the members still to finish, those of running batches included.
        """
        if not self.waiting:
            return []
        if not self.is_proven and (self._give_ups or len(self.suspects.condemned) > 1):
            blocks = [self._queue.pop()]  # as far as can be from the members that failed
            self._queue.rotate(len(self._queue) // 2)
        else:
            blocks, wanted = [self._queue.popleft()], self._wanted(workers, left or self._total)
            count = self._pending[blocks[0]]
            while self._queue and count + self._slack(self._queue[0]) <= wanted:
                blocks.append(self._queue.popleft())
                count += self._pending[blocks[-1]]
        self._queued -= sum(map(self._pending.__getitem__, blocks))
        return blocks

    def returned(self, result: BatchResult, *, is_timed: bool = True) -> None:
        """Take note of a result. `is_timed` says that its seconds show what a member costs."""
        if result.computed and is_timed:
            self._seconds += result.seconds
            self._timed += result.computed
        if result.computed:
            self._blameless, self.is_proven = 0, True
        if result.gave_up:
            self._give_ups.append(next(iter(result.failures.values())).kind)
            self.is_proven |= len(set(self._give_ups)) > 1

    def requeue(self, pending: Mapping[int, int]) -> None:
        self._pending.update(pending)
        self._queue.extendleft(reversed(list(pending)))
        self._queued += sum(pending.values())

    def died(self, position: Position | None, death: WorkerDiedError) -> str:
        """Find who is to blame for a worker's death. Returns a sentence for the log."""
        if position is None or position.first < 0:
            self._blameless += 1
            if self._blameless >= BLAMELESS_DEATHS:
                raise EnsembleError(
                    f"{self._blameless} workers in a row died outside any member. Look at their "
                    "logs and their memory limit, then run the same command again. The last: "
                    f"{death}\n{death.stacks}".strip()
                )
            return "A worker died; its batch will run again."
        if position.first < position.last:
            stride = math.ceil((position.last + 1 - position.first) / _CUTS)
            self.suspects.cuts.update(range(position.first, position.last + 1, stride))
            members = f"members {position.first} to {position.last}"
            return f"A worker died in {members}; they will run in parts."
        self.suspects.cuts.update((position.first, position.first + 1))
        timed_out = death.stacks.startswith("Timeout")
        # By checkpoint, so that a long member that makes progress between deaths is not blamed.
        self._deaths[position.first, position.saved_step] += 1
        # A worker may be killed from outside, so one death alone condemns no member.
        if self._deaths[position.first, position.saved_step] <= max(self._retries, not timed_out):
            return f"A worker died in member {position.first}, which will run again."
        reason = f"TimeoutError: {timeout_message(self._timeout or 0)}" if timed_out else DEATH
        when = f"\n{moment(self._clock, position.step, 'At or after')}" if self._clock else ""
        error = Failure(reason + when + dying_frames(death.stacks), kind=reason)
        self.suspects.condemned[position.first] = error
        self.suspects.fatal[position.first, position.saved_step] = error
        return f"Member {position.first} has failed. {reason}."

    def _wanted(self, workers: int, left: float) -> float:
        if self._batch_size:
            return self._batch_size
        cost = self.seconds_per_member
        # One process starts every worker's batches, so with many workers they must be longer.
        shortest = max(SHORTEST_BATCH_SECONDS, 2 * _TASK_SECONDS * workers)
        if (to_the_end := left * cost / workers) <= 2 * shortest:
            # A worker's last batch: exactly its share, unless that is not worth a task.
            return min(max(to_the_end, _TASK_SECONDS) / cost, self._total / workers)
        share = self._queued * cost / (2 * workers)
        seconds = min(max(share, shortest), LONGEST_BATCH_SECONDS)
        return min(seconds / cost, self._total / workers)

    def _slack(self, block: int) -> float:
        """A batch size is a limit; a duration is only an aim, met by rounding to whole blocks."""
        return self._pending[block] / (1 if self._batch_size else 2)
