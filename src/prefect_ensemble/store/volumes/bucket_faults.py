"""What a failed request to a bucket means, told without a secret."""

import re

from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.store.volumes.profiles import SIGN_IN_FAILED
from prefect_ensemble.store.volumes.volume import StorageError, StorageFullError

_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
# Amazon sends the last three also inside a reply of 200, to a copy or a delete.
_PASSING_CODES = {
    *("RequestTimeout", "IncompleteBody", "OperationAborted"),
    *("InternalError", "ServiceUnavailable", "SlowDown"),
}
_FULL_CODES = {"XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded"}


class UnreachableError(StorageError, InputError):
    """The very first request failed, so the address or the credentials are likely wrong."""


class CopyNotMadeError(OSError):
    """The server answered 200, and did nothing."""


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
        self._is_signed_out = SIGN_IN_FAILED in text
        self._is_unmade_copy = isinstance(error, CopyNotMadeError)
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
        if self._is_signed_out:
            return "the AWS profile's keys could not be renewed. Sign in, and run it again."
        if self._is_unmade_copy:
            return "the server accepts the copy, but does not make it. Run the command again later."
        if self._lacks_role:
            return "no credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        if self._status in (401, 403) or self._code in ("AccessDenied", "ExpiredToken"):
            return f"access was refused ({answer}). Check the credentials and what they may do."
        if self._status or self._code:
            return f"the server answered {answer}. Check the endpoint, and run the command again."
        return "the server does not answer. Check the endpoint, and run the command again."
