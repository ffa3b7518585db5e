"""How a batch hears of the outside world between steps, and leaves word of where it is."""

import faulthandler
import threading
import time

from prefect_ensemble.engine.running.messages import GO_ON, Position
from prefect_ensemble.model.context import Context
from prefect_ensemble.processes.channel import Channel
from prefect_ensemble.processes.signals import shutting_down
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.volumes.volume import parent_of

_POLL_SECONDS = 0.5
# Between steps a time limit raises an error; this much later, it ends the process.
_GRACE_SECONDS = 1.0


class Heartbeat:
    """A thread raises a flag a few times a second, so that the step loop never reads a clock."""

    def __init__(
        self, writer: Writer, channel: Channel, interval: float, timeout: float | None
    ) -> None:
        self._writer, self._note, self._timeout = writer, channel.note, timeout
        self._stack_file = channel.stack_file if timeout else None
        self._interval = interval
        self._closed = threading.Event()
        self._ctx: Context | None = None
        self._polled = self._started = 0.0
        self._first = self._last = -1
        self.alerted = True
        self.finished = 0
        self.saved_step = 0

    def __enter__(self) -> "Heartbeat":
        self.report()
        threading.Thread(target=self._tick, name="heartbeat", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self.rest()
        self._first = self._last = -1  # a death from here on is no member's doing
        self.report()

    def begin(self, first: int, last: int, step: int) -> None:
        self._first, self._last, self.saved_step = first, last, step
        self._ctx = None
        self.report()
        Position.write_step(self._note, step)
        if self._timeout:
            self._started = time.monotonic()
            if self._stack_file is not None:
                # Nothing else interrupts a sleep or a call into C.
                limit = self._timeout + _GRACE_SECONDS
                faulthandler.dump_traceback_later(limit, exit=True, file=self._stack_file)

    def follow(self, ctx: Context) -> None:
        self._ctx = ctx

    def rest(self) -> None:
        if self._stack_file is not None:
            faulthandler.cancel_dump_traceback_later()

    def check_time(self) -> None:
        if self._timeout and time.monotonic() - self._started > self._timeout:
            raise TimeoutError(timeout_message(self._timeout))

    def must_stop(self, under_way: float = 0) -> bool:
        """Report progress, and say whether the batch has been asked to stop."""
        self.alerted = False
        self.report(under_way)
        return self.is_told_to_stop()

    def is_told_to_stop(self) -> bool:
        if time.monotonic() - self._polled < _POLL_SECONDS:
            return shutting_down.is_set()
        self._polled = time.monotonic()
        marker = f"{parent_of(self._writer.grant)}/{GO_ON}"
        return shutting_down.is_set() or self._writer.place.volume.get(marker) is None

    def report(self, under_way: float = 0) -> None:
        progress = self.finished + under_way
        Position.write(self._note, self._first, self._last, self.saved_step, progress)

    def _tick(self) -> None:
        while not self._closed.wait(min(self._interval, 0.1)):
            self.alerted = True
            if ctx := self._ctx:
                ctx._alert = True
                Position.write_step(self._note, ctx.step)


def timeout_message(seconds: float) -> str:
    return f"the member ran for longer than its timeout of {seconds:g} s"
