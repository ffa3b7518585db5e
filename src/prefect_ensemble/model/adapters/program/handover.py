"""What one try of a program that runs in one go leaves for the next: its restart files."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from prefect_ensemble.model.adapters.program import restart
from prefect_ensemble.model.site import Interrupted, Site, bundles_in, member_key
from prefect_ensemble.processes.command import files_being_written

_QUIET_SECONDS = 0.05
_SHARE_OF_TIME = 0.1
"""The most of a program's time during which its files are being copied."""

logger = logging.getLogger(__name__)


class Handover:
    """Keeps a member's restart files on the shelf while its program runs, and afterwards."""

    def __init__(
        self, site: Site, member: int | None, start: str, folder: Path, patterns: Sequence[str]
    ) -> None:
        """`start` is a digest of what the program is given. Files from another start are unused."""
        self._site, self._folder = site, folder
        self._patterns = () if member is None else patterns  # a trial has no next try
        self._key, self._start = member_key(member or 0, "restart"), start.encode() + b"\n"
        self._saved, self._due = b"", 0.0
        self._first_stamps = self._saved_stamps = dict[str, tuple[int, int]]()

    def restore(self) -> list[str]:
        """Put the last try's files into the folder, and return their names."""
        names: list[str] = []
        if self._patterns:
            self._saved = self._site.shelf.get(f"{self._key}/files") or b""
        if self._saved.startswith(self._start):
            # Beside the folder's own files only once they are all there.
            staging = self._folder / ".restart"
            try:
                names = restart.unpack(self._saved[len(self._start) :], staging, self._site)
            except ValueError as reason:
                logger.warning("A program starts from its beginning, because %s.", reason)
            restart.carry(staging, names, self._folder, keep=False)
        return names

    @contextlib.contextmanager
    def during_run(self) -> Iterator[None]:
        """Keep the newest files if the program ends early, and none if it comes to its end."""
        self._first_stamps = self._saved_stamps = self._stamps()
        try:
            yield
        except BaseException:
            if (stamps := self._stamps()) != self._saved_stamps:
                self._save(stamps, is_running=False)
            raise
        # Even if a reader now rejects the run: from its last files, the next try would do nothing.
        if self._saved:
            self._site.shelf.clear(self._key)
            self._drop(self._saved)
        self._saved_stamps = self._first_stamps

    def has_advanced(self) -> bool:
        """Tell whether the next try will find other files than this one did."""
        return self._saved_stamps != self._first_stamps

    def attend(self, pid: int) -> None:
        """Copy new files while the program runs, if it has finished writing them."""
        began = time.monotonic()
        if began < self._due:
            return
        with contextlib.suppress(FileNotFoundError):  # it has replaced one just now
            if (stamps := self._stamps()) != self._saved_stamps:
                time.sleep(_QUIET_SECONDS)
                paths = {(self._folder / name).resolve() for name in stamps}
                if paths.isdisjoint(files_being_written(pid)):
                    self._save(stamps, is_running=True)
        self._due = began + (time.monotonic() - began) / _SHARE_OF_TIME

    def _save(self, stamps: dict[str, tuple[int, int]], *, is_running: bool) -> None:
        def heed_stop() -> None:
            if is_running and self._site.must_stop():
                raise Interrupted

        if not stamps:
            return
        packed = self._start + restart.pack(self._folder, list(stamps), self._site.shelf, heed_stop)
        if self._stamps() == stamps:
            self._site.shelf.put(f"{self._key}/files", packed)
            packed, self._saved, self._saved_stamps = self._saved, packed, stamps
        self._drop(packed)

    def _drop(self, packed: bytes) -> None:
        for bundle in bundles_in(packed):
            self._site.shelf.clear(bundle)

    def _stamps(self) -> dict[str, tuple[int, int]]:
        names = restart.find(self._folder, self._patterns)
        statuses = {name: (self._folder / name).stat() for name in names}
        return {name: (each.st_size, each.st_mtime_ns) for name, each in statuses.items()}
