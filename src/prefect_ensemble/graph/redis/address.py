"""A Redis URL, split into what may be shown and the password."""

import os
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote, urlsplit

from prefect_ensemble.errors import InputError

PASSWORD_VARIABLE = "PREFECT_ENSEMBLE_REDIS_PASSWORD"
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
# Up to the last @, because people leave /, # and @ in passwords unescaped.
_CREDENTIALS = re.compile(r"(?<=://)(?:([^:/]*):)?(.*)@", re.DOTALL)
_QUERY_PASSWORD = re.compile(r"(?<=password=)[^&]*")

Node = tuple[str, int]


def is_redis_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("redis://", "rediss://"))


def hide_password(source: str) -> str:
    """Blank the password in a graph's address. A path is returned unchanged."""
    if "://" not in source:
        return source
    source = _CREDENTIALS.sub(lambda at: at[0] if at[1] is None else f"{at[1]}:***@", source)
    return _QUERY_PASSWORD.sub("***", source)


@dataclass(frozen=True)
class RedisAddress:
    """A server's address without its password, so that it can be printed and pickled."""

    host: str
    port: int
    database: int
    username: str | None
    tls: bool
    tls_files: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        database = f"/{self.database}" if self.database else ""
        return f"{'rediss' if self.tls else 'redis'}://{host}:{self.port}{database}"

    def share_password(self, password: str) -> None:
        """Let handles find a URL's password, here and in processes started from now on."""
        os.environ[self._variable] = password

    def shared_password(self) -> str | None:
        return os.environ.get(self._variable) or os.environ.get(PASSWORD_VARIABLE)

    @property
    def _variable(self) -> str:
        server = re.sub(r"\W", "_", f"{self.username or ''}_{self.host}_{self.port}")
        return f"{PASSWORD_VARIABLE}_{server}"


def parse_url(url: str) -> tuple[RedisAddress, str | None]:
    """Split a URL into its address and its password, if it has one."""
    credentials = _CREDENTIALS.search(url)
    username, password = credentials.groups() if credentials else (None, None)
    if username is None:  # A name with no colon after it is a user's.
        username, password = password, None
    try:
        parts = urlsplit(_CREDENTIALS.sub("", url))
        port, database = parts.port or 6379, int(parts.path.strip("/") or 0)
    except ValueError:
        parts = None
    if parts is None or not parts.hostname:
        # Not even in part: where the @ is missing, nothing tells which part is the password.
        raise InputError("The Redis address is not of the form redis://[user:password@]host:port.")
    tls, files = parts.scheme == "rediss", parse_qsl(parts.query)
    for key, path in files:
        if not tls or key not in _TLS_FILES:
            raise InputError(
                f"'{key}' is not an option of a Redis address. Those that start with rediss:// "
                f"take {', '.join(_TLS_FILES)}; a password goes in {PASSWORD_VARIABLE}."
            )
        if not os.access(path, os.R_OK):
            raise InputError(f"Cannot read {path}, the {key} of the Redis address. Check the path.")
    tls_files = tuple((key, os.path.realpath(path)) for key, path in files)
    user = unquote(username) if username else None
    address = RedisAddress(parts.hostname, port, database, user, tls, tls_files)
    return address, unquote(password) if password else None
