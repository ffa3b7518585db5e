"""The folder of one member, which is temporary or else kept under the names of store and member."""

import contextlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from prefect_ensemble.model.context import Context
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.processes.scratch import process_folder

RECORD = "member.json"
_MOST_VALUES = 10_000

Status = Literal["running", "done", "failed", "interrupted"]


class MemberFolder:
    def __init__(
        self, keep_in: Path | None, ctx: Context, values: Mapping[str, Any], *, empty: bool = True
    ) -> None:
        """`values` are for the record. Unless `empty`, what an earlier try kept there stays."""
        site, member = ctx._site, ctx._site.member(ctx._row)
        self.is_kept, self._has_failed = keep_in is not None, False
        if keep_in is None:
            self.path = Path(tempfile.mkdtemp(prefix="member-", dir=process_folder()))
            return
        keep_in.mkdir(parents=True, exist_ok=True)
        if member is None:
            self.path = Path(tempfile.mkdtemp(prefix="trial-", dir=keep_in))
        else:
            # With the id, as a store may be written over, or share its name with another.
            name = re.sub(r"[^\w.-]", "_", site.store.rpartition("/")[2].removesuffix(".zarr"))
            self.path = keep_in / f"{name}-{site.store_id[:8]}-member-{member}"
        if empty:
            shutil.rmtree(self.path, ignore_errors=True)
        self.path.mkdir(exist_ok=True)
        self._facts = {"store": site.store, "member": member, **values}
        self._record("running")

    @contextlib.contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self._record("failed", error=user_traceback(error))
            self._has_failed = True
            raise

    def release(self, *, is_done: bool) -> None:
        if not self.is_kept:
            shutil.rmtree(self.path, ignore_errors=True)
        elif not self._has_failed:
            self._record("done" if is_done else "interrupted")

    def _record(self, status: Status, **more: str) -> None:
        if self.is_kept:
            facts = {"status": status, **more, **self._facts}
            (self.path / RECORD).write_text(json.dumps(facts, indent=1, default=_as_json))


def kept_folder(home: Path, keep_in: str | Path | None) -> Path | None:
    return None if keep_in is None else home / Path(keep_in).expanduser()


def _as_json(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        return str(value)
    return value.tolist() if value.size <= _MOST_VALUES else f"<{value.size} values>"
