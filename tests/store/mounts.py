"""Real FUSE file systems that behave as those of clusters and laptops do."""

import contextlib
import os
import shutil
import subprocess

from tests.conftest import require, wait_until

# As NFS does: "no such file" is remembered, and a file that is opened is read afresh.
FORGETFUL = ["bindfs", "-o", "negative_timeout=3600,attr_timeout=0,entry_timeout=0"]


def require_fuse(*programs):
    for program in programs:
        require(shutil.which(program), program)
    require(os.geteuid() == 0 and os.access("/dev/fuse", os.W_OK), "FUSE for root")


@contextlib.contextmanager
def _mounted(command, folder):
    folder.mkdir()
    with subprocess.Popen([*command, folder], stderr=subprocess.DEVNULL) as daemon:
        try:
            wait_until(lambda: folder.is_mount() or daemon.poll() is not None, what="the mount")
            assert folder.is_mount()
            yield folder
        finally:
            subprocess.run(["umount", "--lazy", folder])
            daemon.kill()


def remembering_absences(source, folder):
    """Shows `source` at `folder`, as one machine of a cluster would see it."""
    require_fuse("bindfs")
    return _mounted([*FORGETFUL, "-f", source], folder)


def ignoring_case(folder):
    require_fuse("mkntfs", "lowntfs-3g")
    image = folder.with_suffix(".image")
    with image.open("wb") as file:
        file.truncate(16 * 2**20)
    subprocess.run(["mkntfs", "--force", "--quick", image], check=True, capture_output=True)
    return _mounted(["lowntfs-3g", "-o", "ignore_case,no_detach", image], folder)
