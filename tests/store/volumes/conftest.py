import os
import uuid

import pytest

from tests.conftest import require
from tests.store.volumes.minio import BUCKET, KEY, PROGRAM, SECRET, Minio
from tests.store.volumes.relay import Relay


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    require(PROGRAM, "MinIO (.ci/install-minio)")
    server = Minio(tmp_path_factory.mktemp("minio"))
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture(autouse=True)
def no_settings_of_the_developer(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))


@pytest.fixture
def folder():
    """A URL below which nothing lies yet."""
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def url(folder, minio, monkeypatch, no_settings_of_the_developer):
    """For a store, with the credentials in the environment."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
    return f"{folder}/store.zarr"


@pytest.fixture
def relay(url, minio, monkeypatch):
    """Stands between the store at `url` and MinIO."""
    with Relay(minio.endpoint) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.endpoint)
        yield relay
