"""Showing what a model logs and prints in its task run's log."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

from prefect.context import TaskRunContext
from prefect.logging.loggers import task_run_logger

from prefect_ensemble.runtime.apart_child import MOST_LINES, Line

_NOT_THE_MODEL = ("prefect", "distributed", "httpx", "httpcore")


@contextlib.contextmanager
def model_logs() -> Iterator[None]:
    """Inside a task, pass on what this thread logs at INFO and above."""
    context = TaskRunContext.get()
    if context is None:
        yield
        return
    root, log = logging.getLogger(), task_run_logger(context.task_run, context.task)
    level, handlers, ration = root.level, root.handlers, _Ration()
    root.handlers = [_Forward(log, handlers, level)]
    root.setLevel(min(level, logging.INFO))
    # Prefect sends prints to this logger too.
    logging.getLogger("prefect.task_runs").addFilter(ration)
    try:
        yield
    finally:
        logging.getLogger("prefect.task_runs").removeFilter(ration)
        root.handlers = handlers
        root.setLevel(level)


def line_shower() -> Callable[[Line], None]:
    """Inside a task, for the lines of a model that runs in another process."""
    context, ration = TaskRunContext.get(), _Ration()
    assert context is not None
    log = task_run_logger(context.task_run, context.task)

    def show(line: Line) -> None:
        if (line.level is not None or context.log_prints) and (text := ration.passed(line.text)):
            log.log(line.level or logging.INFO, "%s", text)

    return show


class _Forward(logging.Handler):
    """Whatever is not the model's goes where it would have gone."""

    def __init__(
        self,
        log: "logging.LoggerAdapter[logging.Logger]",
        others: list[logging.Handler],
        level: int,
    ) -> None:
        super().__init__()
        self._log, self._others, self._usual_level = log, others, level
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread and record.name.partition(".")[0] not in _NOT_THE_MODEL:
            self._log.log(record.levelno, "%s", self.format(record))
            return
        usual_level = logging.getLogger(record.name).level or self._usual_level
        for handler in self._others:
            if record.levelno >= handler.level and (
                record.name.startswith("prefect") or record.levelno >= usual_level
            ):
                handler.handle(record)


class _Ration(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._lines = 0

    def passed(self, text: str) -> str | None:
        """What to show for one more line."""
        self._lines += 1
        if self._lines == MOST_LINES + 1:
            return f"The rest is not shown: a batch may log {MOST_LINES} lines."
        return text if self._lines <= MOST_LINES else None

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.passed(record.getMessage()), None
        return record.msg is not None
