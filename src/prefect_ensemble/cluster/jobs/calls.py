"""Carrying a Python call to a job, and its result or exception back."""

import base64
import dataclasses
import datetime
import hashlib
import pickle
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from numbers import Number
from pathlib import Path, PurePath
from typing import Any, Literal, TypeAlias

import cloudpickle
import numpy as np

from prefect_ensemble.cluster.jobs.record import Record, digest
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.io.atomic import write_atomically

KeepScript: TypeAlias = Literal["always", "on_failure", "never"]
_PLAIN = (str, bytes, Number, PurePath, Enum, range, datetime.date, datetime.timedelta, np.generic)

# The guard lets the function use multiprocessing, whose children import the main script.
_TEMPLATE = """\
# Calls {name}. Run this with Python to repeat the call.
import sys

sys.path[:] = {search_path!a}

if __name__ == "__main__":
    from {module} import run_call

    sys.exit(run_call({folder!a}, {call!a}))
"""


def name_of(function: Callable[..., object]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def pack_call(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> bytes:
    """Pickle a call. What is defined in `__main__` is sent whole, and all else by its name."""
    if not callable(function):
        raise InputError(f"{function!r} cannot be called. Give a function, then its arguments.")
    if isinstance(args, str | bytes) or not isinstance(args, Sequence):
        raise InputError(f"The function's arguments must be a list. Give [{args!r}].")
    try:
        return bytes(cloudpickle.dumps((function, tuple(args), dict(kwargs))))
    except Exception as error:
        raise InputError(
            f"The call of {name_of(function)} cannot be sent to a job ({error}). Pass plain data "
            "or paths, and open files and connections inside the function."
        ) from error


def digest_of_data(value: object, depth: int = 6) -> str:
    """Digest plain data, the same way in any process. Other objects count by their type.

    A pickle would not do: equal objects need not have equal ones.
    """
    content: object = None
    if isinstance(value, _PLAIN):
        content = value
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        content = value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
    elif depth and isinstance(value, list | tuple):
        content = [digest_of_data(each, depth - 1) for each in value]
    elif depth and isinstance(value, Mapping | set | frozenset):
        items = value.items() if isinstance(value, Mapping) else value
        content = sorted(digest_of_data(each, depth - 1) for each in items)
    elif depth and dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, each.name, None) for each in dataclasses.fields(value)]
        content = digest_of_data(fields, depth)
    return digest(ascii((type(value).__name__, content)))


def write_call_script(record: Record, call: bytes) -> list[str]:
    """Write the Python script that makes a call, and return the command that runs it."""
    record.call_script.write_text(
        _TEMPLATE.format(
            name=record.description.name,
            search_path=[str(Path(entry).absolute()) for entry in sys.path],
            module=__name__,
            folder=str(record.folder),
            call=base64.b64encode(call),
        )
    )
    return [sys.executable, str(record.call_script)]


def run_call(folder: str, encoded_call: bytes) -> int:
    """Make the call inside the job, save its outcome, and return the job's exit code."""
    record = Record(Path(folder))
    try:
        function, args, kwargs = pickle.loads(base64.b64decode(encoded_call))
        outcome, succeeded = cloudpickle.dumps(function(*args, **kwargs)), True
    except Exception as error:
        traceback.print_exc()
        outcome, succeeded = _pack_exception(error), False
    write_atomically(record.call_result, outcome)
    tidy_call_script(record, succeeded=succeeded)
    return 0 if succeeded else 1


def _pack_exception(error: Exception) -> bytes:
    try:
        return bytes(cloudpickle.dumps(error))
    except Exception:
        return bytes(cloudpickle.dumps(None))  # The traceback in the log must do.


def tidy_call_script(record: Record, *, succeeded: bool) -> None:
    keep = record.description.keep_script
    if keep == "never" or (keep == "on_failure" and succeeded):
        record.call_script.unlink(missing_ok=True)


def returned_value(record: Record) -> Any:
    try:
        return pickle.loads(record.call_result.read_bytes())
    except FileNotFoundError:
        raise EnsembleError(
            f"{record.description.name} left Python without returning. Use return, not exit."
        ) from None


def raised_exception(record: Record) -> Exception | None:
    """Load the exception that a call raised, or None if it did not survive pickling."""
    try:
        error = pickle.loads(record.call_result.read_bytes())
    except Exception:
        return None
    return error if isinstance(error, Exception) else None
