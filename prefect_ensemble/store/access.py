"""How to reach object storage: credentials, endpoint and region."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from prefect_ensemble.errors import InputError, suggest

_NAMES = ("access_key_id", "secret_access_key", "session_token", "endpoint", "region")
_given: ContextVar[dict[str, str] | None] = ContextVar("storage_options", default=None)


@contextlib.contextmanager
def storage_options(**options: str | None) -> Iterator[None]:
    """Give credentials to every s3:// location that is opened inside this `with` block."""
    for name in options.keys() - set(_NAMES):
        raise InputError(f"'{name}' is not a storage option. {suggest(name, _NAMES)}")
    token = _given.set({name: value for name, value in options.items() if value})
    try:
        yield
    finally:
        _given.reset(token)
