"""What Amazon S3 does, by its documentation, and MinIO does not."""

import re
import uuid

import pytest

from prefect_ensemble import simulate
from prefect_ensemble.cli import main
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.volumes.volume import StorageError
from tests.store.volumes.minio import BUCKET
from tests.store.volumes.relay import error
from tests.store.volumes.test_runs import study
from tests.support import assert_same_members


def is_copy(request):
    return "x-amz-copy-source" in request.headers


def fail_once(relay, is_meant, body):
    """Answer the first such request with 200, and do nothing. Returns the requests so answered."""
    failed = []

    def answer(request):
        if is_meant(request) and not failed:
            failed.append(request)
            return 200, body(request)
        return None

    relay.answer = answer
    return failed


@pytest.fixture
def writer(url, relay):
    with Lease(locate(url)) as writer:
        yield writer


def test_a_run_whose_copies_fail_with_200_has_its_results(url, relay):
    failed = set()

    def fail_each_chunk_once(request):
        source = request.headers.get("x-amz-copy-source")
        if source and "/position/c" in request.path and source not in failed:
            failed.add(source)
            return 200, ""
        return None

    relay.answer = fail_each_chunk_once
    assert_same_members(simulate(study(), url).load(), simulate(study()))
    assert failed


@pytest.mark.parametrize("before", [None, b"old"])
@pytest.mark.parametrize("body", [" ", *map(error, ["SlowDown", "InternalError", "Unforeseen"])])
def test_a_copy_that_fails_with_200_is_made_again(writer, relay, before, body):
    if before:
        writer.put("chunk", before)
    failed = fail_once(relay, is_copy, lambda _: body)
    writer.put("chunk", b"new")
    assert failed
    assert writer.place.get("chunk") == b"new"


def test_a_copy_that_is_never_made_is_an_error(url, relay, monkeypatch):
    monkeypatch.setenv("PREFECT_ENSEMBLE_S3_DEADLINE", "0.1")
    relay.answer = lambda request: is_copy(request) and (200, "")
    with pytest.raises(StorageError, match="accepts the copy, but does not make it"):
        simulate(study(), url)


@pytest.mark.parametrize(
    "alter",
    [
        pytest.param(lambda headers: headers | {"etag": f'"{uuid.uuid4().hex}"'}, id="KMS"),
        pytest.param(lambda headers: headers | {"x-amz-meta-upload": ""}, id="no metadata"),
    ],
)
def test_a_copy_is_recognised_by_its_metadata_or_by_its_etag(writer, relay, alter):
    copies = []
    relay.answer, relay.alter = lambda request: copies.append(is_copy(request)), alter
    writer.put("chunk", b"new")
    assert sum(copies) == 1


@pytest.mark.parametrize("code", ["SlowDown", "InternalError"])
@pytest.mark.parametrize("of_one_key", [True, False])
def test_a_delete_that_fails_with_200_is_made_again(writer, relay, code, of_one_key):
    def body(request):
        key = re.search("<Key>.*?</Key>", request.body.decode())[0]
        entry = error(code).replace("<Code>", f"{key}<Code>")
        return f"<DeleteResult>{entry}</DeleteResult>" if of_one_key else error(code)

    writer.put("chunk", b"old")
    failed = fail_once(relay, lambda request: request.command == "POST", body)
    writer.delete("chunk")
    assert failed
    assert writer.place.get("chunk") is None


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "markers", [["/"], [".lock/"], [".lock/old/", ".checkpoints/"]], ids=" ".join
)
def test_folders_made_in_a_console_change_nothing(url, minio, markers):
    keys = [url.removeprefix(f"s3://{BUCKET}/") + marker for marker in markers]
    for key in keys:
        minio.client("s3").put_object(Bucket=BUCKET, Key=key)
    assert_same_members(simulate(study(), url).load(), simulate(study()))
    assert main(["verify", url]) == 0
