"""Functions that a study names beside its model, such as metrics and readers of files."""

import importlib
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.model.code import LOADING, Code, Source, collect
from prefect_ensemble.model.failures import user_traceback

# The digests of stored scores depend on this name.
_FILE_MODULE = "_ensemble_metric"

Reader = Callable[[Path], Any]
"""A user's function that reads one file: an input, observations or a program's result."""


class ReaderError(InputError):
    """A user's reader failed. Its own error is the cause of this one."""


def call_reader(reader: Reader, path: Path) -> Any:
    """Return what a reader makes of a file. An error shows the reader's own lines, and not ours."""
    try:
        returned = reader(path.absolute())
    except (Exception, SystemExit) as error:
        raise ReaderError(
            f"the reader {function_name(reader)} failed on {path.name}: {user_traceback(error)}"
        ) from error
    if returned is None:
        raise ReaderError(
            f"the reader {function_name(reader)} returned None for {path.name}. Make it return "
            "what it has read."
        )
    return returned


def function_name(function: Callable[..., Any]) -> str:
    """Return the name by which messages call a function, or another object that can be called."""
    return getattr(function, "__name__", type(function).__name__)


def import_function(reference: str, folder: Path) -> tuple[Callable[..., Any], Code]:
    """Load `file.py:name` or `package.module:name`, and collect the code that it reaches."""
    with imported_function(reference, folder) as loaded:
        return loaded


@contextmanager
def imported_function(reference: str, folder: Path) -> Iterator[tuple[Callable[..., Any], Code]]:
    """Load a function for use within the block, where it can still import the files beside it.

    It is not imported as a model is, which would displace the model's own modules.
    """
    place, _, name = reference.rpartition(":")
    if not place:
        raise InputError(f"'{reference}' names no function. Write it as file.py:function.")
    file = folder / Path(place).expanduser() if place.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"there is no file {file}. Relative paths start at the study.")
    folder = file.parent if file else folder
    with LOADING:
        loaded, code = set(sys.modules), Code()
        sys.path.append(str(folder))
        importlib.invalidate_caches()
        try:
            names, code = _run(reference, file, folder)
            functions = {key: value for key, value in names.items() if callable(value)}
            if name not in functions:
                raise InputError(f"{place} has no function '{name}'. {suggest(name, functions)}")
            yield functions[name], code
        finally:
            sys.path.remove(str(folder))
            for helper in code.modules.keys() - loaded:
                sys.modules.pop(helper, None)  # so that the next study meets it as it is then


def _run(reference: str, file: Path | None, folder: Path) -> tuple[dict[str, Any], Code]:
    try:
        if file is None:
            module = reference.rpartition(":")[0]
            return vars(importlib.import_module(module)), collect([module], folder)
        names = runpy.run_path(str(file), run_name=_FILE_MODULE)
        source = Source(str(file), file.read_bytes())
        return names, collect([_FILE_MODULE], folder, {_FILE_MODULE: source})
    except (Exception, SystemExit) as error:
        raise InputError(f"'{reference}' failed to import:\n{user_traceback(error)}") from None
