"""Requests to an S3 bucket, repeated through an outage, with errors that hold no secret."""

import contextlib
import datetime
import logging
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import S3Store

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.store.volumes.access import CREDENTIALS, Access
from prefect_ensemble.store.volumes.bucket_faults import CopyNotMadeError, Fault

if TYPE_CHECKING:
    from obstore import PutMode

DEADLINE_VARIABLE = "PREFECT_ENSEMBLE_S3_DEADLINE"
DEADLINE_SECONDS = 300.0
# Storage that has never answered is more likely misspelt than away.
FIRST_CONTACT_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 5.0
# Metadata that names the key under which an object was uploaded. A copy keeps it.
_UPLOAD = "upload"

Answer = TypeVar("Answer")
logger = logging.getLogger(__name__)


class Bucket:
    """The keys below one prefix. Every request here may safely be sent twice."""

    def __init__(self, name: str, prefix: str, access: Access, has_answered: bool = False) -> None:
        self._name, self._prefix, self._access = name, prefix, access
        self._has_answered = has_answered
        self._deadline = _deadline()
        self._failing_since: float | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._name, self._prefix, self._access, self._has_answered
        return Bucket, arguments, {"_deadline": self._deadline}

    def url(self, key: str) -> str:
        return f"s3://{self._name}/{self.path(key)}"

    def path(self, key: str) -> str:
        return f"{self._prefix}/{key}".strip("/")

    def get(self, key: str) -> bytes | None:
        found = self.get_tagged(key)
        return found[0] if found else None

    def get_tagged(self, key: str) -> tuple[bytes, str | None] | None:
        """The content, and the ETag with which to `swap` it."""

        def request() -> tuple[bytes, str | None]:
            response = self._client.get(self.path(key))
            tag = response.meta["e_tag"]
            return bytes(response.bytes()), tag

        return self._send("read", key, request)

    def modified(self, key: str) -> datetime.datetime | None:
        """Give the time of a key's last change, by the server's clock."""
        return self._send("read", key, lambda: self._client.head(self.path(key))["last_modified"])

    def sizes(self, folder: str) -> dict[str, int]:
        return self._send("list", folder, lambda: dict(self._below(folder, 1000))) or {}

    def has_below(self, folder: str) -> bool:
        return bool(self._send("list", folder, lambda: any(self._below(folder, 1))))

    def put(self, key: str, data: bytes) -> None:
        self._send("write", key, partial(self._put, key, data, "overwrite"))

    def swap(self, key: str, data: bytes, tag: str | None) -> bool:
        """Write only if the key still has this ETag or, with None, is absent."""

        def request() -> bool:
            try:
                self._put(key, data, {"e_tag": tag} if tag else "create")
            except (AlreadyExistsError, PreconditionError):
                return False
            return True

        return bool(self._send("write", key, request))

    def copy(self, source: str, key: str) -> bool:
        """Have the server copy a key, and see that it has. Returns False if the source is absent.

        Amazon answers 200 when a copy begins, and puts a later failure into the reply's body.
        """

        def request() -> bool:
            self._client.copy(self.path(source), self.path(key))
            if not self._is_copy(source, key):
                raise CopyNotMadeError
            return True

        return bool(self._send("write", key, request))

    def delete(self, *keys: str) -> None:
        paths = [self.path(key) for key in keys]
        self._send("delete", keys[0], lambda: self._client.delete(paths))

    def reader(self, folder: str) -> S3Store:
        """A client for one folder that waits out an outage by itself."""
        pause = datetime.timedelta(seconds=_LONGEST_PAUSE_SECONDS)
        patience = datetime.timedelta(seconds=self._deadline)
        retries = {"max_retries": 10**6, "retry_timeout": patience}
        return self._connect(self.path(folder), retries | {"backoff": {"max_backoff": pause}})

    @cached_property
    def _client(self) -> S3Store:
        # obstore's own retries cannot be interrupted, and leave out writes that timed out.
        return self._connect(None, {"max_retries": 0})

    def _connect(self, prefix: str | None, retries: Any) -> S3Store:
        access = self._access.completed()
        options = access.options
        config: Any = {name: value for name, value in options.items() if name not in CREDENTIALS}
        if endpoint := options.get("endpoint"):
            # Under both names, or a worker's own environment would override it.
            config["endpoint"] = config["aws_endpoint_url_s3"] = endpoint.rstrip("/")
        return S3Store(
            self._name,
            prefix=prefix,
            config=config,
            client_options={
                "allow_http": options.get("endpoint", "").startswith("http:"),
                # The default, 30 s for a whole request, is too short for a large checkpoint.
                "timeout": datetime.timedelta(seconds=max(self._deadline / 2, 30)),
            },
            retry_config=retries,
            # Keys in the config would be mixed with a session token from the environment.
            credential_provider=access.credential_provider(),
        )

    def _put(self, key: str, data: bytes, mode: "PutMode") -> None:
        # A multipart upload that a crash cut short would be paid for, unseen, for ever.
        label = {_UPLOAD: _label(key)}
        self._client.put(self.path(key), data, mode=mode, use_multipart=False, attributes=label)

    def _is_copy(self, source: str, key: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            found = self._client.get(self.path(key), options={"head": True})
            # Where a bucket is encrypted with KMS, the same bytes have another ETag.
            return (
                found.attributes.get(_UPLOAD) == _label(source)
                or found.meta["e_tag"] == self._client.head(self.path(source))["e_tag"]
            )
        return False

    def _below(self, folder: str, page_size: int) -> Iterator[tuple[str, int]]:
        """Yield each key below a folder with its size, apart from the folder's own marker."""
        path = self.path(folder)
        for page in self._client.list(path, chunk_size=page_size):
            for each in page:
                if each["path"] != path:
                    yield each["path"][len(path) + 1 :], each["size"]

    def _send(self, action: str, key: str, request: Callable[[], Answer]) -> Answer | None:
        """Make a request, and repeat it through an outage.

        Returns None if the key is absent. One deadline serves all the requests of an outage.
        """
        backoff = Backoff(0.05, _LONGEST_PAUSE_SECONDS, jitter=True)
        while True:
            started, answer, fault = time.monotonic(), None, None
            try:
                answer = request()
            except (BaseError, OSError) as error:
                fault = Fault(error)
            if fault is None or fault.is_absence:
                self._has_answered, self._failing_since = True, None
                return answer
            since = self._failing_since
            if fault.may_pass and since is None:
                since = self._failing_since = started
                if self._has_answered:
                    logger.warning("s3://%s does not answer. Trying again.", self._name)
            patience = min(
                self._deadline, math.inf if self._has_answered else FIRST_CONTACT_SECONDS
            )
            if since is None or not fault.may_pass or not backoff.wait(since + patience):
                raise fault.explained(f"{action} {self.url(key)}", self._has_answered)


def _label(key: str) -> str:
    return quote(key.rpartition("/")[2])


def _deadline() -> float:
    text = os.environ.get(DEADLINE_VARIABLE) or str(DEADLINE_SECONDS)
    if not re.fullmatch(r"\d{1,6}(\.\d*)?", text):
        raise InputError(f"{DEADLINE_VARIABLE} is '{text}'. Give a number of seconds, such as 600.")
    return float(text)
