"""Passing this package's log, which knows no Prefect, on to the current run's."""

import logging
from collections.abc import Iterator

from prefect import get_run_logger
from prefect.context import FlowRunContext
from prefect.exceptions import MissingContextError

from prefect_ensemble.errors import EnsembleError, RunCancelledError
from prefect_ensemble.integration.rate_limits import MODEL_LINES, NOTICES, Allowance
from prefect_ensemble.integration.server.outage import is_server_lost
from prefect_ensemble.processes.channel import Line
from prefect_ensemble.processes.output import show
from prefect_ensemble.processes.threads import shared
from prefect_ensemble.redaction.values import redacted_message


class _Relay(logging.Handler):
    def __init__(self, propagates: bool) -> None:
        super().__init__()
        self._propagates = propagates

    def emit(self, record: logging.LogRecord) -> None:
        try:
            get_run_logger().log(record.levelno, "%s", redacted_message(record.getMessage()))
        except MissingContextError:
            if self._propagates and logging.root.isEnabledFor(record.levelno):
                logging.root.handle(record)


@shared
def relayed_logs() -> Iterator[None]:
    logger = logging.getLogger("prefect_ensemble")
    level, propagates, relay = logger.level, logger.propagate, _Relay(logger.propagate)
    logger.addHandler(relay)
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.propagate = False
    yield
    logger.removeHandler(relay)
    logger.setLevel(level)
    logger.propagate = propagates


def log_line(line: object) -> None:
    """Put what a model logs in the run's log, and what it prints too if the flow asks for that."""
    context = FlowRunContext.get()
    is_logged = isinstance(line, Line) and (line.logger or (context and context.log_prints))
    if isinstance(line, Line) and is_logged and not line.is_engines:
        log_within(MODEL_LINES, line.level or logging.INFO, line.text)
    else:
        show(line)


def log_within(allowance: Allowance, level: int, text: str) -> None:
    """Log a line, and keep it from the server if this minute's allowance is used up."""
    logger = get_run_logger()
    is_sent = logger.isEnabledFor(level) and allowance.take()
    if logger.isEnabledFor(level) and not is_sent and NOTICES.take():
        logger.warning(
            "Over %d such lines in a minute: the rest go only to the flow's own output.",
            allowance.count,
        )
    logger.log(level, "%s", text, extra={"send_to_api": is_sent})


def _plainly(record: logging.LogRecord) -> bool:
    """Make the log records of our own errors and flows plain, and let all others pass."""
    if record.exc_info and isinstance(record.exc_info[1], EnsembleError):
        if isinstance(record.exc_info[1], RunCancelledError):
            return False
        record.exc_info = None
    if is_server_lost():
        record.send_to_api = False
    return True


# A task cannot return its failure as a flow can: its caller would go on with the error as a value.
for _name in ("prefect.task_runs", "prefect.flow_runs"):
    logging.getLogger(_name).addFilter(_plainly)
