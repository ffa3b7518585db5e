"""Where credentials come from, and where they must never go."""

import pickle
import traceback
from pathlib import Path

import pytest

from prefect_ensemble import InputError, open_results, simulate, storage_options
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.running.batch import execute
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.volumes.access import Access
from tests.store.volumes.minio import KEY, SECRET
from tests.store.volumes.test_runs import everything, study
from tests.support import CHANNEL, assert_same_members, results, run


def is_reachable(folder):
    return locate(f"{folder}/store.zarr").volume.is_vacant("store.zarr")


def test_given_options_are_not_mixed_with_the_environments(url, folder, minio, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "of-another-account")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"{minio.endpoint}/elsewhere")
    with storage_options(**minio.options, session_token=None):
        assert is_reachable(folder)


def test_a_profile(folder, minio, tmp_path, monkeypatch):
    (tmp_path / "aws-config").write_text(f"[profile lab]\nendpoint_url = {minio.endpoint}\n")
    (tmp_path / "aws-credentials").write_text(
        "[default]\naws_access_key_id = other\naws_secret_access_key = other\n"
        f"[lab]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    )
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert Access().completed().options == minio.options
    assert is_reachable(folder)


@pytest.mark.parametrize(
    "config, options, message",
    [
        ("", {}, "No S3 credentials were found"),
        ("", {"access_key_id": KEY}, "lack secret_access_key"),
        ("", {"secret_key": SECRET}, "Did you mean 'secret_access_key'"),
        ("", {"secret_access_key": SECRET.encode()}, "is a bytes"),
        ("", {"access_key_id": KEY, "secret_access_key": f"{SECRET}\n."}, "cannot be sent"),
        (f"aws_secret_access_key = {SECRET}", {}, "not a valid AWS settings file"),
    ],
)
def test_unusable_credentials_are_refused_before_any_request(tmp_path, config, options, message):
    (tmp_path / "aws-config").write_text(config)
    with pytest.raises(InputError, match=message) as caught, storage_options(**options):
        Access().completed()
    assert SECRET not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize("endpoint", ["127.0.0.1:9", f"http://{KEY}:{SECRET}@127.0.0.1", "http://"])
def test_a_malformed_endpoint(endpoint):
    with pytest.raises(InputError, match="must look like") as caught:
        Access(
            {"access_key_id": KEY, "secret_access_key": SECRET, "endpoint": endpoint}
        ).completed()
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    "address, message",
    [
        ("s3://science", "a bucket and a folder"),
        (f"s3://{KEY}:{SECRET}@science/a.zarr", "holds no credentials"),
        ("s3://science/../a.zarr", "cannot hold"),
        (Path("s3://science/a.zarr"), "as text"),
        ("gs://science/a.zarr", "Give a path or s3://"),
    ],
)
def test_a_malformed_address(url, address, message):
    with pytest.raises(InputError, match=message) as caught:
        locate(address)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("wrong", ["access_key_id", "secret_access_key", "session_token"])
def test_a_refusal_quotes_no_credentials(folder, minio, wrong):
    options = minio.options | {wrong: "mistyped-" + wrong}
    with (
        storage_options(**options),
        pytest.raises(InputError, match="access was refused") as caught,
    ):
        simulate(study(), f"{folder}/store.zarr")
    shown = "".join(traceback.format_exception(caught.value))
    assert not any(text in shown for text in (KEY, SECRET, options[wrong]))


def test_a_bucket_that_does_not_exist(url):
    with pytest.raises(InputError, match="no such bucket"):
        open_results("s3://misspelt/store.zarr")


@pytest.mark.parametrize("store_is_local", [False, True])
def test_secrets_travel_in_the_batch_and_nowhere_else(
    url, folder, tmp_path, monkeypatch, store_is_local
):
    origin, store = f"{folder}/origin.zarr", tmp_path / "store.zarr" if store_is_local else url
    run(study(), origin)
    continued = study(
        start_from={"store": origin, "spin_up": True}, checkpoint={"archive": f"{folder}/archive"}
    )
    with Run(Setup(continued, locate(store))) as owner:
        owner.share_plan()
        stored = everything(locate(url)) | everything(owner.place)
        assert any(key.endswith("/plan") for key in stored)
        assert not any(SECRET.encode() in data or KEY.encode() in data for data in stored.values())
        for batch in owner.batches():
            assert SECRET not in repr([batch, vars(batch), open_results(origin)])
            sent = pickle.dumps(batch)
            with monkeypatch.context() as worker:
                worker.delenv("AWS_ACCESS_KEY_ID")
                worker.delenv("AWS_SECRET_ACCESS_KEY")
                received = pickle.loads(sent)
                owner.write_results([execute(received, received.load_plan(), CHANNEL)])
    assert_same_members(results(store), simulate(continued))


def test_a_local_study_sends_no_secrets_to_its_workers(url, tmp_path):
    with Run(Setup(study(), locate(tmp_path / "store.zarr"))) as owner:
        assert SECRET.encode() not in pickle.dumps(owner.backlog.next_batch(1))
