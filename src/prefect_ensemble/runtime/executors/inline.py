"""Calls in the caller's own thread, where a debugger and Ctrl-C reach them."""

import threading
from concurrent.futures import Future

from prefect_ensemble.processes.channel import (
    NOTE_BYTES,
    NOTE_SECONDS,
    Call,
    Channel,
    Note,
    Report,
    Result,
)
from prefect_ensemble.runtime.executors.executor import Executor


class InlineExecutor(Executor):
    is_isolated = False
    _has_room = True

    def refresh(self, demand: int) -> int:
        self._has_room = True
        return 1

    def has_room(self) -> bool:
        return self._has_room

    def submit(self, call: Call[Result], report: Report) -> Future[Result]:
        self._has_room, note = False, bytearray(NOTE_BYTES)
        outcome, ended = Future[Result](), threading.Event()

        def pass_note_on() -> None:
            while not ended.wait(NOTE_SECONDS):
                report(Note(bytes(note)))
            report(Note(bytes(note)))

        reader = threading.Thread(target=pass_note_on, daemon=True)
        reader.start()
        try:
            outcome.set_result(call(Channel(report, note)))
        except Exception as error:
            outcome.set_exception(error)
        finally:
            ended.set()
            reader.join()
        return outcome
