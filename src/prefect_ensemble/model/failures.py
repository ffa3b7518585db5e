"""Errors from a model, told in terms of the user's own code."""

import itertools
import re
import traceback
from pathlib import Path

from prefect_ensemble.errors import escape_controls
from prefect_ensemble.redaction.values import redacted_message

_MACHINERY = tuple(
    str(Path(__file__).parents[1] / part) for part in ("engine", "io", "model", "store", "study")
)
_SIMULATION = str(Path(__file__).parents[1] / "engine" / "simulation")
_LONGEST = 8000


class Moment(str):
    """A note on an error, which says how far the model had come."""

    __slots__ = ()


class Failure(str):
    """The text of a member's error. It knows its kind, which errors that are alike share."""

    kind: str
    is_general = False
    """Whether it points to the model's declaration, and so will be every member's."""

    def __new__(cls, text: str, kind: str = "") -> "Failure":
        failure = super().__new__(cls, text)
        failure.kind = kind
        return failure


def user_traceback(error: BaseException) -> Failure:
    """Give the error in one line, its moment, and its traceback without this package's frames."""
    report = traceback.TracebackException.from_exception(error)
    notes = getattr(error, "__notes__", [])
    report.__notes__ = [note for note in notes if not isinstance(note, Moment)]
    report.stack[:] = [
        frame
        for frame in report.stack
        if not frame.filename.startswith((*_MACHINERY, "<frozen")) and frame.name != "import_module"
    ]
    headline = redacted_message(f"{type(error).__name__}: {error}").strip().splitlines()[0][:500]
    headline = "\n".join([headline, *(note for note in notes if isinstance(note, Moment))])
    has_more = report.stack or isinstance(error, SyntaxError) or "\n" in str(error)
    frames = redacted_message("".join(report.format()))
    if not (report.stack or report.__notes__ or report.__cause__ or isinstance(error, SyntaxError)):
        frames = frames.partition("\n")[2]  # its first line is the headline
    text = f"{headline}\n{frames[-_LONGEST:]}" if has_more else headline
    text = escape_controls(text.rstrip()).encode(errors="replace").decode()
    places = [f"{frame.filename}:{frame.lineno}" for frame in report.stack[-1:]]
    kind = " ".join([type(error).__name__, *places])
    failure = Failure(text, kind)
    failure.is_general = getattr(error, "is_general", False)
    return failure


def split_failure(error: str) -> tuple[str, str]:
    """Split a stored failure into one line, with the error and its time, and the rest."""
    headline, _, rest = error.partition("\n")
    if when := re.match(r"([AI][\w ,]+ step \d+, time .*)\.(\n|$)", rest):
        return f"{headline} ({when[1][0].lower()}{when[1][1:]})", rest[when.end() :]
    return headline, rest


def kind_of(error: str) -> str:
    """Give the type and the place in the code of an error that has been read from a store."""
    places = [line for line in error.splitlines() if line.startswith('  File "')]
    return "".join([error.partition(":")[0], *places[-1:]])


def dying_frames(dump: str) -> str:
    """Return the model's own frames, innermost last, from the stacks that `faulthandler` wrote."""
    for stack in dump.split("\n\n"):
        frames = [line for line in stack.splitlines() if line.startswith('  File "')]
        own = list(itertools.takewhile(lambda line: not line[8:].startswith(_MACHINERY), frames))
        if any(_SIMULATION in line for line in frames[len(own) :]):
            return "".join(f"\n{line}" for line in reversed(own))
    return ""
