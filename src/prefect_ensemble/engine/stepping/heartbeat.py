"""How a batch hears of the outside world between steps, and leaves word of where it is."""

import contextlib
import faulthandler
import struct
import threading
import time
from typing import NamedTuple

from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.context import Context
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.volumes.volume import parent_of

GO_ON = "go-on"
"""Below the owner's grant. Its absence, by a request to stop or a takeover, stops every batch."""

shutting_down = threading.Event()
"""Set by a signal handler: batches in this process save their work and return."""

_NOTE = struct.Struct("<3q2d?")
_POLL_SECONDS = 0.5
# Between steps a time limit raises an error; this much later, it ends the process.
_GRACE_SECONDS = 1.0


class Note(NamedTuple):
    """What a batch was doing. It shows progress, and outlives a member that kills its worker."""

    first: int
    last: int
    saved_step: int
    started: float
    progress: float
    """Members finished by this batch, with the fraction of those under way."""
    last_words: str | None = None
    """What Python wrote as the process ended; None where the storage cannot take that."""

    @classmethod
    def read(cls, writer: Writer) -> "Note | None":
        data = writer.place.volume.get(f"{writer.grant}/note") or b""
        if len(data) < _NOTE.size:
            return None
        *fields, takes_words = _NOTE.unpack_from(data)
        words = data[_NOTE.size :].decode(errors="replace") if takes_words else None
        return cls._make([*fields, words])

    def timed_out(self, timeout: float | None, now: float) -> bool:
        if self.last_words is not None:
            return self.last_words.startswith("Timeout")
        return timeout is not None and now - self.started >= timeout + _GRACE_SECONDS


class Heartbeat:
    """A thread raises a flag a few times a second, so that the step loop never reads a clock."""

    def __init__(
        self, writer: Writer, interval: float, timeout: float | None, may_die: bool, careful: bool
    ) -> None:
        self._writer, self._timeout, self._may_die = writer, timeout, may_die
        self._notes_each = writer.place.volume.cheap_notes or careful or timeout is not None
        self._interval = interval
        self._closed = threading.Event()
        self._ctx: Context | None = None
        self._polled = 0.0
        self._last_words: int | None = None
        self._members, self._started = (-1, -1), 0.0
        self.alerted = True
        self.finished = 0
        self.saved_step = 0

    def __enter__(self) -> "Heartbeat":
        self.report()
        if self._may_die:
            self._last_words = self._writer.place.volume.end_of_note(self._writer.grant)
        if self._last_words is not None:
            faulthandler.enable(self._last_words, all_threads=False)
        threading.Thread(target=self._tick, name="heartbeat", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self.rest()
        self._members = (-1, -1)  # a death from here on is no member's doing
        with contextlib.suppress(EnsembleError):
            self.report()
        if self._last_words is not None:
            faulthandler.disable()
        self._writer.place.volume.close()

    def begin(self, first: int, last: int, step: int) -> None:
        self._members, self.saved_step, self._started = (first, last), step, time.time()
        if self._notes_each:
            self.report()
        if self._timeout and self._may_die:
            # Nothing else interrupts a sleep or a call into C.
            limit = self._timeout + _GRACE_SECONDS
            faulthandler.dump_traceback_later(limit, exit=True, file=self._last_words or 2)

    def follow(self, ctx: Context) -> None:
        self._ctx = ctx

    def rest(self) -> None:
        if self._timeout and self._may_die:
            faulthandler.cancel_dump_traceback_later()

    def check_time(self) -> None:
        if self._timeout and time.time() - self._started > self._timeout:
            raise TimeoutError(timeout_message(self._timeout))

    def must_stop(self, under_way: float = 0) -> bool:
        """Report progress, and say whether the batch has been asked to stop."""
        self.alerted = False
        if time.monotonic() - self._polled < _POLL_SECONDS:
            return shutting_down.is_set()
        self._polled = time.monotonic()
        self.report(under_way)
        marker = f"{parent_of(self._writer.grant)}/{GO_ON}"
        return shutting_down.is_set() or self._writer.place.volume.get(marker) is None

    def report(self, under_way: float = 0) -> None:
        members = self._members if self._notes_each else (-1, -1)
        progress, takes_words = self.finished + under_way, self._last_words is not None
        data = _NOTE.pack(*members, self.saved_step, self._started, progress, takes_words)
        self._writer.place.volume.note(self._writer.grant, data)

    def _tick(self) -> None:
        while not self._closed.wait(min(self._interval, 0.1)):
            self.alerted = True
            if self._ctx:
                self._ctx._alert = True


def timeout_message(seconds: float) -> str:
    return f"the member ran for longer than its timeout of {seconds:g} s"
