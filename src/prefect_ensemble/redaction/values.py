"""Parameters that are secrets: how they are shown, how they are compared, and where they recur."""

import functools
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from prefect_ensemble.redaction.text import HIDDEN, is_secret_name, redacted, redacted_prose

_SEAL = re.compile(r" \(scrypt [0-9a-f]{16}\)$")
_SHORTEST = 6
"""A shorter secret would be found in ordinary words and numbers."""
_remembered: set[str] = set()


def shown(name: str, value: Any) -> Any:
    """Return a parameter's value with any secret in it blanked."""
    if not (isinstance(value, str) and value):
        return value
    return HIDDEN if is_secret_name(name) else redacted(value)


def holds_secret(name: str, value: Any) -> bool:
    """Tell whether a value is a secret, or stands for one."""
    return isinstance(value, str) and (shown(name, value) != value or is_sealed(value))


def sealed(name: str, value: Any, salt: str) -> Any:
    """Blank a secret, and add a salted digest from which a change to it can be told.

    The digest is slow to compute, so that the secret is hard to guess from it.
    """
    if is_sealed(value) or not holds_secret(name, value):
        return value
    return f"{shown(name, value)} (scrypt {_slow_digest(value, f'{salt} {name}')})"


def is_sealed(value: Any) -> bool:
    return isinstance(value, str) and bool(_SEAL.search(value))


def remember_secrets(values: Mapping[str, Any]) -> None:
    """Have `redacted_message` blank the secrets among these values, wherever they turn up."""
    _remembered.update(_secrets_in(values))


def redacted_message(text: str) -> str:
    """Blank what looks like a secret, and the secrets of the parameters and the environment."""
    known = {*_remembered, *_of_environment(tuple(os.environ.items()))}
    for secret in sorted((each for each in known if each in text), key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", HIDDEN, text)
    return redacted_prose(text)


@functools.lru_cache(maxsize=1)
def _of_environment(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    return frozenset(_secrets_in(dict(variables)))


def _secrets_in(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, str):
            # A path names the file in which the secret lies.
            whole = [value] if is_secret_name(name) and not Path(value).is_absolute() else []
            in_urls = re.findall(r"://[^\s:/@]{0,200}:(\S{1,2000})@", value)
            yield from (each for each in whole + in_urls if len(each) >= _SHORTEST)


@functools.lru_cache(maxsize=64)
def _slow_digest(value: str, salt: str) -> str:
    data = value.encode(errors="surrogateescape")
    return hashlib.scrypt(data, salt=salt.encode(), n=2**14, r=8, p=1, dklen=8).hex()
