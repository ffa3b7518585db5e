"""How to reach object storage: credentials, endpoint and region.

Secrets travel by pickle, which is how Dask brings them to workers. Whatever is pickled in order to
be stored must be so inside `withholding_secrets`.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.store.volumes.profiles import SignIn, profile_options

if TYPE_CHECKING:
    from obstore.store import S3Credential

CREDENTIALS = ("access_key_id", "secret_access_key", "session_token", "profile")
_VARIABLES = {
    "access_key_id": ["AWS_ACCESS_KEY_ID"],
    "secret_access_key": ["AWS_SECRET_ACCESS_KEY"],
    "session_token": ["AWS_SESSION_TOKEN"],
    "endpoint": ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"],
    "region": ["AWS_REGION", "AWS_DEFAULT_REGION"],
}
# With one of these, obstore needs no keys, and no help from the instance's metadata service.
_KEYLESS_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_SKIP_SIGNATURE",
)

_given: ContextVar[Mapping[str, str]] = ContextVar("storage_options")
_withholding = ContextVar("withholding_secrets", default=False)


@contextlib.contextmanager
def storage_options(**options: str | None) -> Iterator[None]:
    """Give credentials to every s3:// location that is opened inside a `with` block.

    Args:
        **options: Any of `access_key_id`, `secret_access_key`, `session_token`, `endpoint` and
            `region`. What is left out, or None, is looked for in the environment and then in the
            AWS profile.

    Example:
        >>> from prefect_ensemble import open_results, storage_options
        >>> keys = {"access_key_id": "my-key", "secret_access_key": "my-secret"}
        >>> with storage_options(**keys, endpoint="http://127.0.0.1:9000"):  # doctest: +SKIP
        ...     results = open_results("s3://science/sir.zarr")
    """
    for name, value in options.items():
        if name not in _VARIABLES:
            raise InputError(f"'{name}' is not a storage option. {suggest(name, _VARIABLES)}")
        if not isinstance(value, str | None):
            raise InputError(f"The storage option {name} is a {type(value).__name__}. Give text.")
    with Access({name: value for name, value in options.items() if value}).in_force():
        yield


@contextlib.contextmanager
def withholding_secrets() -> Iterator[None]:
    """Pickles made here hold no credentials. They take those given where they are loaded."""
    token = _withholding.set(True)
    try:
        yield
    finally:
        _withholding.reset(token)


class Access:
    """Storage options. It is not a dataclass, so that nothing prints or records its fields."""

    def __init__(self, options: Mapping[str, str] | None = None) -> None:
        """Take these options, or by default those of the enclosing `storage_options`."""
        self.options = dict(_given.get({}) if options is None else options)

    def __reduce__(self) -> tuple[Any, ...]:
        if _withholding.get():
            return Access, ()
        lent = {}
        if "profile" in self.options:
            # For a worker that lacks the profile. If the sign-in fails, the next request says so.
            with contextlib.suppress(InputError):
                keys = SignIn(self.options["profile"])()
                lent = {
                    "access_key_id": keys["access_key_id"],
                    "secret_access_key": keys["secret_access_key"],
                    "session_token": keys.get("token") or "",
                }
        return Access, (self.options | lent,)

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        """Locations that are opened, or unpickled, inside this block get these options."""
        token = _given.set(self.options)
        try:
            yield
        finally:
            _given.reset(token)

    def completed(self) -> "Access":
        """Fill the gaps from the environment, and then from the AWS profile."""
        options = _filled(self.options, _from_environment())
        if not ({"endpoint", "region"} <= options.keys() and _has_keys(options)):
            options = _filled(options, profile_options(must_exist=not _has_keys(options)))
        _check_keys(options)
        _check_spelling(options)
        return Access(options)

    def credential_provider(self) -> "Callable[[], S3Credential] | None":
        """Give the function that obstore asks for keys, or None for the machine's role."""
        if "profile" in self.options:
            sign_in = SignIn(self.options["profile"])
            if sign_in.is_possible or "access_key_id" not in self.options:
                sign_in()  # Through obstore, a first failure would pass for an outage.
                return sign_in
        return self._fixed_keys if "access_key_id" in self.options else None

    def _fixed_keys(self) -> "S3Credential":
        return {
            "access_key_id": self.options["access_key_id"],
            "secret_access_key": self.options["secret_access_key"],
            "token": self.options.get("session_token") or None,
            "expires_at": None,
        }


def _has_keys(options: Mapping[str, str]) -> bool:
    return any(name in options for name in CREDENTIALS)


def _filled(options: dict[str, str], fallback: dict[str, str]) -> dict[str, str]:
    """Fill in missing options. A key, its secret and its token all come from one source."""
    ignored = CREDENTIALS if _has_keys(options) else ()
    merged = {name: value for name, value in fallback.items() if name not in ignored} | options
    return {name: value.strip() for name, value in merged.items()}


def _from_environment() -> dict[str, str]:
    return {
        name: os.environ[variable]
        for name, variables in _VARIABLES.items()
        for variable in reversed(variables)
        if os.environ.get(variable)
    }


def _check_keys(options: dict[str, str]) -> None:
    if "profile" in options:
        return
    if _has_keys(options):
        for name in {"access_key_id", "secret_access_key"} - options.keys():
            raise InputError(f"The S3 credentials lack {name} ({_VARIABLES[name][0]}). Give it.")
    elif os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true" and not any(
        map(os.environ.get, _KEYLESS_VARIABLES)
    ):
        raise InputError(
            "No S3 credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or AWS_PROFILE."
        )


def _check_spelling(options: dict[str, str]) -> None:
    for name, value in options.items():
        if name != "profile" and not (value.isascii() and value.isprintable()):
            raise InputError(f"The S3 {name} holds a character that cannot be sent. Retype it.")
    if "endpoint" in options and not _is_plain_url(options["endpoint"]):
        raise InputError(
            "The S3 endpoint must look like https://host or http://host:9000, with no password."
        )


def _is_plain_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        has_address = bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return has_address and url.scheme in ("http", "https") and not set(text) & set("@?# ")
