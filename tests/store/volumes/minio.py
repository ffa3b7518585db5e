"""A real MinIO server on loopback."""

import os
import shutil
import subprocess
import urllib.request

import boto3

from tests.conftest import ROOT, free_port, wait_until

BUCKET, KEY, SECRET = "science", "key-of-the-tests", "secret-of-the-tests"
_INSTALLED = ROOT / "build" / "minio" / "bin"
PROGRAM = shutil.which("minio", path=f"{_INSTALLED}{os.pathsep}{os.environ['PATH']}")


class Minio:
    def __init__(self, folder):
        self._folder, self._address = folder, f"127.0.0.1:{free_port()}"
        self.endpoint = f"http://{self._address}"
        self.options = {
            "access_key_id": KEY,
            "secret_access_key": SECRET,
            "endpoint": self.endpoint,
        }
        (folder / "data" / BUCKET).mkdir(parents=True)

    def start(self):
        places = [self._folder / "data", "--certs-dir", self._folder / "certificates"]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [PROGRAM, "server", *places, "--address", self._address, "--quiet"],
                env={
                    "HOME": str(self._folder),
                    "MINIO_ROOT_USER": KEY,
                    "MINIO_ROOT_PASSWORD": SECRET,
                    "MINIO_UPDATE": "off",
                    "MINIO_BROWSER": "off",
                    "MINIO_CALLHOME_ENABLE": "off",
                },
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_until(self._is_up, what="MinIO")

    def client(self, service):
        """As another program would reach the server."""
        session = boto3.Session(KEY, SECRET, region_name="us-east-1")
        return session.client(service, endpoint_url=self.endpoint)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _is_up(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            with urllib.request.urlopen(f"{self.endpoint}/minio/health/cluster", timeout=5):
                return True
        except OSError:
            return False
