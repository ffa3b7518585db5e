"""Checks on the commands that a job is to run."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TypeAlias

from prefect_ensemble.errors import InputError

Command: TypeAlias = Sequence[str | Path | int | float]


def as_words(command: Command) -> list[str]:
    if isinstance(command, str | bytes) or not isinstance(command, Iterable):
        raise InputError(
            f"A command is a list of arguments, not {command!r}. Give one such as "
            "['gzip', 'my file'], or ['bash', '-c', TEXT] if you mean to use a shell."
        )
    words = [_as_word(argument) for argument in command]
    if not words or not words[0]:
        raise InputError("The command is empty. Give a program and its arguments.")
    return words


def _as_word(argument: object) -> str:
    if isinstance(argument, os.PathLike):
        argument = os.fsdecode(argument)
    if not isinstance(argument, str | Real) or "\0" in str(argument):
        raise InputError(
            f"{argument!r} cannot be an argument of a command. Give a number, a path, or text "
            "without NUL characters."
        )
    return str(argument)


def check_programs(commands: Sequence[Sequence[str]], environment: Mapping[str, str]) -> None:
    """Refuse a program that is not on the PATH now, and not after hours in the queue."""
    for program in {command[0] for command in commands}:
        if not shutil.which(program, path=environment.get("PATH")):
            raise InputError(
                f"{program!r} is not an executable file or a program on the PATH. Correct it, or "
                "put `env` before it if it exists only on the compute nodes."
            )


def read_script(name: str) -> tuple[list[str], str]:
    """Give the words that run a script, and its text. As for qsub, it need not be executable."""
    path = Path(name if Path(name).is_file() else shutil.which(name) or name).absolute()
    try:
        text = os.fsdecode(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"Directives cannot be read from {name!r}: {error.strerror}. Begin the command with "
            "the path of a script."
        ) from error
    if "\0" in text:
        raise InputError(
            f"{name!r} is a binary program, so it has no directives. Begin the command with the "
            "script itself, or leave out use_directives (-F)."
        )
    shebang = re.match(r"#!(.*\S)", text)
    interpreter = shebang[1].split(maxsplit=1) if shebang else ["bash"]
    return [*interpreter, str(path)], text
