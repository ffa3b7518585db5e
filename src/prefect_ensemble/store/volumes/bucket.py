"""Requests to an S3 bucket, repeated through an outage, with errors that hold no secret."""

import datetime
import logging
import math
import os
import re
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import S3Store

from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.store.volumes.access import CREDENTIALS, Access
from prefect_ensemble.store.volumes.volume import StorageError, StorageFullError

if TYPE_CHECKING:
    from obstore import PutMode
    from obstore.store import S3Credential

DEADLINE_VARIABLE = "PREFECT_ENSEMBLE_S3_DEADLINE"
DEADLINE_SECONDS = 300.0
# Storage that has never answered is more likely misspelt than away.
FIRST_CONTACT_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 5.0
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
_PASSING_CODES = {"RequestTimeout", "IncompleteBody", "OperationAborted"}
_FULL_CODES = {"XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded"}

Answer = TypeVar("Answer")
logger = logging.getLogger(__name__)


class UnreachableError(StorageError, InputError):
    """The very first request failed, so the address or the credentials are likely wrong."""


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
        """By the server's clock."""
        return self._send("read", key, lambda: self._client.head(self.path(key))["last_modified"])

    def sizes(self, folder: str) -> dict[str, int]:
        def request() -> dict[str, int]:
            path = self.path(folder)
            listed = self._client.list(path, chunk_size=1000)
            return {each["path"][len(path) + 1 :]: each["size"] for page in listed for each in page}

        return self._send("list", folder, request) or {}

    def has_below(self, folder: str) -> bool:
        path = self.path(folder)
        return bool(self._send("list", folder, lambda: any(self._client.list(path, chunk_size=1))))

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
        """False if the source is absent."""

        def request() -> bool:
            self._client.copy(self.path(source), self.path(key))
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
        options = self._access.completed().options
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
            credential_provider=partial(_keys, Access(options))
            if "access_key_id" in options
            else None,
        )

    def _put(self, key: str, data: bytes, mode: "PutMode") -> None:
        # A multipart upload that a crash cut short would be paid for, unseen, for ever.
        self._client.put(self.path(key), data, mode=mode, use_multipart=False)

    def _send(self, action: str, key: str, request: Callable[[], Answer]) -> Answer | None:
        """None if the key is absent. One deadline serves all the requests of an outage."""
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


class Fault:
    """What is safe to keep of obstore's error, whose text may quote a request with its token."""

    def __init__(self, error: Exception) -> None:
        text = str(error)
        status = re.search(r"status code: (\d{3})", text)
        code = re.search(r"<Code>(\w+)</Code>|\(code: (\w+)\)", text)
        self._status = int(status[1]) if status else None
        self._code = code[1] or code[2] if code else ""
        self._is_untrusted = "InvalidCertificate" in text
        self._is_misdirected = "redirect" in text.lower()
        self._lacks_role = "latest/api/token" in text
        self.is_absence = isinstance(error, FileNotFoundError) and self._code != "NoSuchBucket"

    @property
    def may_pass(self) -> bool:
        if self._code in _PASSING_CODES or self._status in _PASSING_STATUSES:
            return True
        return not (self._status or self._code or self._is_untrusted or self._is_misdirected)

    def explained(self, attempt: str, has_answered: bool = True) -> EnsembleError:
        if self._code in _FULL_CODES:
            return StorageFullError(
                f"Could not {attempt}: the storage is full. Make room and run the same command "
                "again: what was finished is kept."
            )
        kind = StorageError if has_answered else UnreachableError
        return kind(f"Could not {attempt}: {self._cause_and_remedy()}")

    def _cause_and_remedy(self) -> str:
        answer = self._code or f"HTTP {self._status}"
        if self._code == "NoSuchBucket":
            return "there is no such bucket. Create it, or correct its name."
        if self._is_untrusted:
            return "the server's certificate is not trusted. Name its authority in SSL_CERT_FILE."
        if self._is_misdirected or self._code == "AuthorizationHeaderMalformed":
            return "the bucket lies in another region. Name that in AWS_REGION."
        if self._lacks_role:
            return "no credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        if self._status in (401, 403) or self._code in ("AccessDenied", "ExpiredToken"):
            return f"access was refused ({answer}). Check the credentials and what they may do."
        if self._status or self._code:
            return f"the server answered {answer}. Check the endpoint, and run the command again."
        return "the server does not answer. Check the endpoint, and run the command again."


def _keys(access: Access) -> "S3Credential":
    return {
        "access_key_id": access.options["access_key_id"],
        "secret_access_key": access.options["secret_access_key"],
        "token": access.options.get("session_token"),
        "expires_at": None,
    }


def _deadline() -> float:
    text = os.environ.get(DEADLINE_VARIABLE) or str(DEADLINE_SECONDS)
    if not re.fullmatch(r"\d{1,6}(\.\d*)?", text):
        raise InputError(f"{DEADLINE_VARIABLE} is '{text}'. Give a number of seconds, such as 600.")
    return float(text)
