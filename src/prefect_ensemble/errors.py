"""The errors that users meet. Each has a problem, and may have a key and a remedy."""

import difflib
import importlib
import re
import shlex
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Literal, NamedTuple

from prefect_ensemble.redaction.values import redacted_message

Audience = Literal["command", "python", "form"]


class Wording(NamedTuple):
    """Words that depend on where they are read: in a terminal, in Python, or by a Run form."""

    command: str
    python: str
    form: str


OVERWRITE = Wording("--overwrite", "overwrite=True", "--overwrite")
ACCEPT_CHANGE = Wording("--accept-change", "accept_change=True", "--accept-change")


def with_the_files(words: str) -> Wording:
    """Mark words as being only for those who can edit the files. A Run form omits them."""
    return Wording(words, words, "")


class EnsembleError(Exception):
    """The base of every error that prefect-ensemble raises on purpose.

    Its message names the cause and the remedy, so commands and notebooks show it without a
    traceback.

    Example:
        >>> from prefect_ensemble import EnsembleError, open_results
        >>> try:
        ...     results = open_results("absent.zarr")
        ... except EnsembleError:
        ...     print("There is nothing to show yet.")
        There is nothing to show yet.
    """

    keys: tuple[object, ...] = ()
    """Where the problem lies, from the outside in: the paths of files, and a study's keys.

    :meta private:
    """
    _audience: Audience = "command"
    _remedy: tuple[str | Wording, ...] = ()
    _others: tuple["EnsembleError", ...] = ()

    def __init__(self, *args: object, remedy: str | Iterable[str | Wording] = ()) -> None:
        super().__init__(*args)
        self._remedy = (remedy,) if isinstance(remedy, str) else tuple(remedy)

    @property
    def key(self) -> str:
        """The key of the study that is at fault, such as `sweep.beta`, or else empty text."""
        return ".".join(key for key in self.keys if isinstance(key, str))

    @property
    def problem(self) -> str:
        """What is wrong, without the key."""
        return str(self.args[0]) if self.args else ""

    @property
    def remedy(self) -> str:
        """What to do about it. It is empty if the problem's own text says so."""
        return self._remedy_for(self._audience).lstrip()

    def __str__(self) -> str:
        return self._message_for(self._audience)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def _render_traceback_(self) -> list[str]:
        """Give a notebook the message alone, with arguments in place of a command's flags."""
        return [f"{type(self).__name__}: {self._message_for('python')}"]

    def _message_for(self, audience: Audience) -> str:
        text = "".join(f"{key}: " for key in self.keys) + self.problem
        if remedy := self._remedy_for(audience):
            starts_a_line = "\n" in self.problem or remedy.startswith("\n")
            text += ("\n" if starts_a_line else " ") + remedy.lstrip()
        lines = [text, *(each._message_for(audience) for each in self._others)]
        return redacted_message("\n".join(lines))

    def _remedy_for(self, audience: Audience) -> str:
        parts = (p if isinstance(p, str) else getattr(p, audience) for p in self._remedy)
        return "".join(parts)


class InputError(EnsembleError, ValueError):
    """A study, a file or an argument was refused, and nothing was changed.

    It is a `ValueError` too. A command that meets it ends with the exit code 2.

    Example:
        >>> from prefect_ensemble import InputError, Study
        >>> try:
        ...     Study(model="sir", replicate=3)
        ... except InputError as error:
        ...     print(error)
        unknown key 'replicate'. Did you mean 'replicates'?
        >>> try:
        ...     Study(model="sir", cluster={"worker": 2})
        ... except InputError as error:
        ...     print(error.key, error.problem, error.remedy, sep=" | ")
        cluster | unknown key 'worker'. | Did you mean 'workers'?
    """


class RunCancelledError(EnsembleError):
    """The flow run was cancelled through Prefect."""


def suggest(name: object, known: Iterable[str]) -> str:
    """Write a sentence that offers the closest known name, or else lists them."""
    by_lower_case = {option.lower(): option for option in known}
    typed = str(name).lower()
    close = [option for option in by_lower_case if option.endswith(f"__{typed}")]
    close = close or difflib.get_close_matches(typed, by_lower_case, n=1)
    if close:
        return f"Did you mean '{by_lower_case[close[0]]}'?"
    return choose_from(sorted(by_lower_case.values()))


def choose_from(options: Sequence[str]) -> str:
    """Write a sentence that lists the first twenty options."""
    if not options:
        return "There are none."
    return f"Choose from: {', '.join(options[:20])}{', ...' if len(options) > 20 else ''}."


def escape_controls(text: str) -> str:
    """Write out control characters, as in \\x1b, so that a terminal does not obey them."""
    controls = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
    return re.sub(controls, lambda found: repr(found[0])[1:-1], text.replace("\r\n", "\n"))


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs '{module}', which did not import ({error}). Install the '{extra}' "
            f"extra: pip install {shlex.join(_packages_of(extra))}"
        ) from error


def _packages_of(extra: str) -> list[str]:
    """List an extra's packages. Installing those works for a clone, a wheel or a URL alike."""
    from importlib.metadata import requires

    lines = (line.partition(";") for line in requires("prefect-ensemble") or ())
    return [package.strip() for package, _, marker in lines if f'extra == "{extra}"' in marker]


def require_format(what: str, found: object, own: int) -> None:
    if found != own:
        raise InputError(
            f"{what} has format {found}, and this release reads format {own}. Upgrade "
            "prefect-ensemble."
        )
