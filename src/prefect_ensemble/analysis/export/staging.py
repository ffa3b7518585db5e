"""Making a file or folder appear only when it is whole."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from prefect_ensemble.errors import OVERWRITE, InputError
from prefect_ensemble.io.atomic import publish
from prefect_ensemble.store.catalog import FORMAT_ATTRIBUTE, root_attributes
from prefect_ensemble.store.place import locate


def check_destination(out: Path, is_folder: bool, overwrite: bool) -> None:
    for folder in (out, *out.parents):
        if _is_zarr(folder) and FORMAT_ATTRIBUTE in (root_attributes(locate(folder)) or {}):
            raise InputError(
                f"{folder} is a study's store, which an export never writes. Choose another path."
            )
    if not out.exists():
        return
    if not (_is_zarr(out) if is_folder else out.is_file()):
        kind = "a Zarr store" if is_folder else "a file"
        raise InputError(f"{out} exists and is not {kind}, so it is kept. Choose another path.")
    if not overwrite:
        raise InputError(
            f"{out} exists.", remedy=("Choose another path, or replace it with ", OVERWRITE, ".")
        )


@contextlib.contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `out` if the block succeeds."""
    folder = out.with_name(f".{out.name}.partial")
    # A name of its own, which the workers of an export that was killed do not know.
    draft = folder / uuid.uuid4().hex / "draft"
    with _claimed(folder, out):
        try:
            for left_by_a_crash in filter(Path.is_dir, list(folder.iterdir())):
                shutil.rmtree(left_by_a_crash, ignore_errors=True)
            draft.parent.mkdir()
            yield draft
            publish(draft, out)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _claimed(folder: Path, out: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another export is writing {out}. Let it end first.") from None
    except OSError as error:
        raise InputError(
            f"{out} cannot be written: {error.strerror}. Check its folder and the permissions."
        ) from None
    with held:
        yield


def _is_zarr(folder: Path) -> bool:
    return any(os.access(folder / marker, os.F_OK) for marker in ("zarr.json", ".zgroup"))
