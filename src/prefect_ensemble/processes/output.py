"""Sending what a child logs and prints to its caller."""

import logging
import os
import sys
import threading
from typing import Any

from prefect_ensemble.processes.channel import Line, Report
from prefect_ensemble.redaction.values import redacted_message

MOST_LINES = 1_000
"""For each call. A print in every step of every member would swamp whoever shows them."""

_LONGEST_LINE = 10_000


class Output(logging.Handler):
    """A log handler, and a standard output. Prints that are not sent go to the real one."""

    def __init__(self, send: Report) -> None:
        super().__init__()
        self._send, self._stream = send, sys.stdout
        # The model's own threads and forks must keep off the pipe.
        self._sender = os.getpid(), threading.get_ident()
        self._unended, self._lines = "", 0

    def emit(self, record: logging.LogRecord) -> None:
        self._offer(Line(self.format(record), record.name, record.levelno))

    def write(self, text: str) -> int:
        if self._lines > MOST_LINES or not self._is_sender():
            return self._stream.write(text)
        *ended, self._unended = (self._unended[-_LONGEST_LINE:] + text).split("\n")
        for line in ended:
            self._offer(Line(line))
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def end_call(self) -> None:
        if self._unended:
            self._offer(Line(self._unended))
        self._unended, self._lines = "", 0
        self.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _offer(self, line: Line) -> None:
        is_ours = line.is_engines
        line = line._replace(text=redacted_message(line.text))
        self._lines += not is_ours
        if self._is_sender() and (is_ours or self._lines <= MOST_LINES):
            self._send(line._replace(text=line.text[:_LONGEST_LINE]))
            return
        if self._is_sender() and self._lines == MOST_LINES + 1:
            notice = f"The rest is not logged: a batch may log {MOST_LINES} lines."
            self._send(Line(notice, "model", logging.INFO))
        if line.logger is None or line.level >= logging.WARNING:
            print(line.text, file=sys.stderr if line.logger else self._stream)

    def _is_sender(self) -> bool:
        return (os.getpid(), threading.get_ident()) == self._sender


def show(message: object) -> None:
    """Print or log a child's line as if this process had. Other messages are passed over."""
    if isinstance(message, Line) and message.logger is None:
        sys.stdout.write(f"{message.text}\n")
    elif isinstance(message, Line):
        logging.getLogger(message.logger).log(message.level, "%s", message.text)
