"""How to reach object storage: credentials, endpoint and region.

Secrets travel by pickle, which is how Dask brings them to workers. Whatever is pickled in order to
be stored must be so inside `withholding_secrets`.
"""

import configparser
import contextlib
import os
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from prefect_ensemble.errors import InputError, suggest

CREDENTIALS = ("access_key_id", "secret_access_key", "session_token")
_VARIABLES = {
    "access_key_id": ["AWS_ACCESS_KEY_ID"],
    "secret_access_key": ["AWS_SECRET_ACCESS_KEY"],
    "session_token": ["AWS_SESSION_TOKEN"],
    "endpoint": ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"],
    "region": ["AWS_REGION", "AWS_DEFAULT_REGION"],
}
_PROFILE_KEYS = {name: f"aws_{name}" for name in CREDENTIALS} | {
    "endpoint": "endpoint_url",
    "region": "region",
}
_INDIRECT_PROFILE_KEYS = {"role_arn", "sso_session", "sso_start_url", "credential_process"}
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
    """Give credentials to every s3:// location that is opened inside this `with` block.

    The options are `access_key_id`, `secret_access_key`, `session_token`, `endpoint` and `region`.
    What is left out, or None, is looked for in the environment and in the AWS profile.
    """
    for name, value in options.items():
        if name not in _VARIABLES:
            raise InputError(f"'{name}' is not a storage option. {suggest(name, _VARIABLES)}")
        if not isinstance(value, str | None):
            raise InputError(f"The storage option {name} is a {type(value).__name__}. Give text.")
    token = _given.set({name: value for name, value in options.items() if value})
    try:
        yield
    finally:
        _given.reset(token)


@contextlib.contextmanager
def withholding_secrets() -> Iterator[None]:
    """Pickles made here hold no credentials. They take those given where they are loaded."""
    token = _withholding.set(True)
    try:
        yield
    finally:
        _withholding.reset(token)


class Access:
    """Storage options. No dataclass, so that nothing prints or records its fields."""

    def __init__(self, options: Mapping[str, str] | None = None) -> None:
        """By default, those of the enclosing `storage_options`."""
        self.options = dict(_given.get({}) if options is None else options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Access, () if _withholding.get() else (self.options,)

    def completed(self) -> "Access":
        """With the gaps filled from the environment, then from the AWS profile."""
        options = _filled(self.options, _from_environment())
        if not ({"endpoint", "region"} <= options.keys() and _has_keys(options)):
            options = _filled(options, _from_profile(must_have_keys=not _has_keys(options)))
        _check(options)
        return Access(options)


def _has_keys(options: Mapping[str, str]) -> bool:
    return any(name in options for name in CREDENTIALS)


def _filled(options: dict[str, str], fallback: dict[str, str]) -> dict[str, str]:
    """A key, its secret and its token belong together, so they come from one source."""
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


def _from_profile(must_have_keys: bool) -> dict[str, str]:
    chosen = os.environ.get("AWS_PROFILE")
    name = chosen or "default"
    heading = name if name == "default" else f"profile {name}"
    profile = _section(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"), heading)
    profile |= _section(os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"), name)
    if must_have_keys and chosen and not profile:
        raise InputError(f"AWS_PROFILE names '{name}', but there is no such profile. Correct it.")
    if must_have_keys and profile.keys() & _INDIRECT_PROFILE_KEYS:
        raise InputError(
            f"The AWS profile '{name}' signs in by a role, SSO or a program, which is not "
            "supported. Set the variables that `aws configure export-credentials --format env` "
            "prints."
        )
    return {option: profile[key] for option, key in _PROFILE_KEYS.items() if profile.get(key)}


def _section(file: str, heading: str) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    # The parser's own message would quote the line, which may hold a secret.
    with contextlib.suppress(configparser.Error, UnicodeError):
        parser.read(Path(file).expanduser(), encoding="utf-8-sig")
        return dict(parser[heading]) if parser.has_section(heading) else {}
    raise InputError(f"{file} is not a valid AWS settings file. Correct it.")


def _check(options: dict[str, str]) -> None:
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
    for name, value in options.items():
        if not (value.isascii() and value.isprintable()):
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
