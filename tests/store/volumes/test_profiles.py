"""Profiles that sign in: with MinIO's own token service, a program, and a stand-in for SSO."""

import datetime
import hashlib
import json
import pickle
import traceback

import botocore.credentials
import pytest

from prefect_ensemble import InputError, simulate
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.running.batch import execute
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.volumes.access import Access
from prefect_ensemble.store.volumes.volume import StorageError
from tests.store.volumes.minio import KEY, SECRET
from tests.store.volumes.relay import error
from tests.store.volumes.test_runs import everything, study
from tests.support import CHANNEL, assert_same_members, results

ROLE = f"""
role_arn = arn:aws:iam::123456789012:role/science
source_profile = keys
[profile keys]
aws_access_key_id = {KEY}
aws_secret_access_key = {SECRET}
"""


@pytest.fixture
def profile(url, relay, tmp_path, monkeypatch):
    """Writes the present profile. The relay stands for every service, by AWS_ENDPOINT_URL."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    heading = "[profile lab]\nregion = us-east-1\n"
    return lambda text: (tmp_path / "aws-config").write_text(heading + text)


def in_minutes(minutes):
    return datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=minutes)


def program(folder, minutes):
    keys = {"AccessKeyId": KEY, "SecretAccessKey": SECRET}
    printed = {"Version": 1, **keys, "Expiration": in_minutes(minutes).isoformat()}
    (folder / "keys").write_text(json.dumps(printed))
    return f"credential_process = sh -c 'echo >> {folder}/sign-ins; cat {folder}/keys'\n"


@pytest.mark.slow
def test_a_run_outlives_the_token_of_its_role(url, relay, minio, profile):
    profile(ROLE)
    role = {"RoleArn": "arn:aws:iam::123456789012:role/science", "RoleSessionName": "test"}
    first = minio.client("sts").assume_role(**role)["Credentials"]
    # MinIO gives no token for less than 15 minutes, so its first is passed on as a shorter one.
    first["Expiration"] = in_minutes(0.9).isoformat()
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in first.items())
    reply = f"<_><AssumeRoleResult><Credentials>{fields}</Credentials></AssumeRoleResult></_>"
    tokens, expired = [], set()

    def expire_at_the_first_checkpoint(request):
        token = request.headers.get("x-amz-security-token")
        if token in expired:
            return 400, error("ExpiredToken")
        if b"Action=AssumeRole" in request.body:
            return None if expired else (200, reply)
        tokens.append(token)
        if ".ckpt" in request.path:
            expired.add(first["SessionToken"])
        return None

    relay.answer = expire_at_the_first_checkpoint
    assert_same_members(simulate(study(), url).load(), simulate(study()))
    assert tokens[0] == first["SessionToken"] != tokens[-1]


def test_a_program_is_asked_once_while_its_keys_last(url, profile, tmp_path):
    profile(program(tmp_path, minutes=60))
    assert_same_members(simulate(study(), url).load(), simulate(study()))
    assert (tmp_path / "sign-ins").read_text() == "\n"


def test_single_sign_on(url, relay, minio, profile, tmp_path, monkeypatch):
    start = "http://127.0.0.1/start"
    profile(f"sso_start_url = {start}\nsso_region = x\nsso_account_id = 1\nsso_role_name = a\n")
    monkeypatch.setattr(botocore.credentials.SSOProvider, "_SSO_TOKEN_CACHE_DIR", str(tmp_path))
    with pytest.raises(InputError, match=r"'lab' could not sign in.*aws sso login"):
        simulate(study(), url)

    login = {"accessToken": "from the browser", "expiresAt": in_minutes(60).isoformat()}
    (tmp_path / f"{hashlib.sha1(start.encode()).hexdigest()}.json").write_text(json.dumps(login))
    keys = {"accessKeyId": KEY, "secretAccessKey": SECRET, "sessionToken": ""}
    reply = json.dumps({"roleCredentials": keys | {"expiration": in_minutes(60).timestamp() * 1e3}})
    relay.answer = lambda request: "x-amz-sso_bearer_token" in request.headers and (200, reply)
    assert locate(url).volume.is_vacant("store.zarr")


def test_a_worker_without_the_profile_is_lent_the_flows_keys(url, profile, tmp_path, monkeypatch):
    profile(program(tmp_path, minutes=60))
    with Run(Setup(study(), locate(url))) as owner:
        owner.share_plan()
        assert not any(SECRET.encode() in data for data in everything(owner.place).values())
        for batch in owner.batches():
            sent = pickle.dumps(batch)
            with monkeypatch.context() as worker:
                worker.setenv("AWS_CONFIG_FILE", str(tmp_path / "absent"))
                received = pickle.loads(sent)
                owner.write_results([execute(received, received.load_plan(), CHANNEL)])
    assert_same_members(results(url), simulate(study()))


def test_a_failed_sign_in_quotes_nothing(url, profile):
    profile(f"credential_process = sh -c 'echo {SECRET} >&2; exit 1'\n")
    with pytest.raises(InputError, match="'lab' could not sign in") as caught:
        simulate(study(), url)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_keys_that_cannot_be_renewed_are_named_as_the_cause(url, profile, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_ENSEMBLE_S3_DEADLINE", "0.1")
    profile(program(tmp_path, minutes=0.9))
    place = locate(url)
    assert place.get("zarr.json") is None
    (tmp_path / "keys").unlink()
    with pytest.raises(StorageError, match="could not be renewed"):
        place.get("zarr.json")


def test_an_endpoint_for_s3_alone(profile, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    services = "services = own\n[services own]\ns3 =\n  endpoint_url = http://127.0.0.1:9\n"
    profile(program(tmp_path, minutes=60) + services)
    assert Access().completed().options["endpoint"] == "http://127.0.0.1:9"
