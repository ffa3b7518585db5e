"""AWS profiles, as boto3 reads them and signs in with them.

boto3's errors may quote a line of a settings file or a program's output, either of which may hold
a secret. So only their kind is passed on, and they are not chained.
"""

import contextlib
import datetime
import os
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from prefect_ensemble.errors import InputError, import_extra

if TYPE_CHECKING:
    from obstore.store import S3Credential

SIGN_IN_FAILED = "could not sign in"
_SIGN_IN_KEYS = {"role_arn", "sso_session", "sso_start_url", "login_session", "credential_process"}


def profile_options(must_exist: bool) -> dict[str, str]:
    """Read the present profile's options. One that signs in has its name in place of keys."""
    session = _session(None)
    name = session.profile or "default"
    files = _settings(session)
    if must_exist and session.profile and name not in files["profiles"]:
        raise InputError(f"AWS_PROFILE names '{name}', but there is no such profile. Correct it.")
    profile = files["profiles"].get(name, {})
    for_s3 = files.get("services", {}).get(profile.get("services"), {}).get("s3", {})
    options = {"endpoint": (profile | for_s3).get("endpoint_url"), "region": profile.get("region")}
    if profile.keys() & _SIGN_IN_KEYS:
        options["profile"] = name
    else:
        keys = ("access_key_id", "secret_access_key", "session_token")
        options |= {key: profile.get(f"aws_{key}") for key in keys}
    return {option: value for option, value in options.items() if value}


class SignIn:
    """Gives a profile's keys when it is called, and renews them before they expire."""

    def __init__(self, profile: str) -> None:
        self._profile = profile
        files = _settings(_session(None))
        self.is_possible = bool(files["profiles"].get(profile, {}).keys() & _SIGN_IN_KEYS)
        self._settings = repr([files, [each for each in os.environ.items() if "AWS_" in each[0]]])

    def __call__(self) -> "S3Credential":
        try:
            keys: S3Credential = _provider(self._profile, self._settings)()
            return keys
        except Exception as error:  # A credential_process can fail in any way.
            reply = getattr(error, "response", None) or {}
            kind = reply.get("Error", {}).get("Code") or type(error).__name__
        _provider.cache_clear()  # boto3 would remember the failure past a new login.
        raise InputError(
            f"The AWS profile '{self._profile}' {SIGN_IN_FAILED} ({kind}). Try it with "
            f"`aws sts get-caller-identity --profile {self._profile}`; SSO needs `aws sso login`."
        )


@lru_cache(maxsize=4)
def _provider(profile: str, settings: str) -> Any:
    """Sign in once for every batch of a process, for as long as the settings are the same."""
    from obstore.auth.boto3 import Boto3CredentialProvider

    # By default obstore keeps keys for 30 minutes, however soon they expire. boto3 knows when.
    return Boto3CredentialProvider(_session(profile), ttl=datetime.timedelta(0))


def _session(profile: str | None) -> Any:
    return import_extra("botocore.session", "s3", "A store on s3://").Session(profile=profile)


def _settings(session: Any) -> dict[str, Any]:
    from botocore.exceptions import ConfigParseError

    with contextlib.suppress(ConfigParseError):
        return dict(session.full_config)
    files = [session.get_config_variable(each) for each in ("config_file", "credentials_file")]
    raise InputError(f"{' or '.join(files)} is not a valid AWS settings file. Correct it.")
