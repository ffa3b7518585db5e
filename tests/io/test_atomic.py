import errno
import os

import pytest

from prefect_ensemble.io.atomic import publish, sync, write_atomically


def failing(number):
    def fsync(descriptor):
        raise OSError(number, os.strerror(number))

    return fsync


def test_a_write_that_fails_leaves_the_old_content_and_no_draft(tmp_path, monkeypatch):
    write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "file", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_a_folder_is_synced_whole_before_it_replaces_another(tmp_path, monkeypatch):
    draft, target = tmp_path / "staging" / "draft", tmp_path / "target"
    for file in (draft / "inner" / "new", target / "old"):
        file.parent.mkdir(parents=True)
        file.touch()
    was_in_place = {}
    monkeypatch.setattr(
        os, "fsync", lambda fd: was_in_place.update({os.fstat(fd).st_ino: not draft.exists()})
    )
    publish(draft, target)
    contents = [target, target / "inner", target / "inner" / "new"]
    assert sorted(target.rglob("*")) == contents[1:]
    expected = {path.stat().st_ino: False for path in contents} | {tmp_path.stat().st_ino: True}
    assert was_in_place == expected


def test_a_file_system_that_cannot_sync_is_borne_and_one_that_fails_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.EINVAL))
    sync(tmp_path)
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        sync(tmp_path)
