"""What a store records of its model besides the fingerprint: the files that it opens."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from pydantic import BaseModel

MOST_FILES = 10_000
MOST_WRITTEN = 1000
MIXED = "changed during a run"
"""In place of the digest of a file of which members saw different versions."""


class Watched(BaseModel, frozen=True):
    """A file is named from `folder` if it lies inside, so that a project may move."""

    folder: str
    files: dict[str, str] = {}
    """The digest of each file that the model has read, or "absent" if it looked in vain."""
    listed: dict[str, str] = {}
    """A digest for each entry of the study's `watch.files`."""
    written: list[str] = []
    """Files that the model makes, and which are no inputs even when it reads them."""

    def name_of(self, path: str) -> str:
        return path.removeprefix(f"{self.folder.rstrip('/')}/") if self.folder != "/" else path

    def path_of(self, name: str) -> Path:
        return Path(self.folder, name)

    def with_opened(self, read: Mapping[str, str], written: Iterable[str]) -> Self:
        """With more files, by path or by name."""
        made, files = {*self.written, *map(self.name_of, written)}, dict(self.files)
        for path, content in read.items():
            if files.setdefault(self.name_of(path), content) != content:
                files[self.name_of(path)] = MIXED
        inputs = [name for name in files if name not in made][:MOST_FILES]
        kept = dict.fromkeys([*self.written, *sorted(made & files.keys()), *sorted(made)])
        return self.model_copy(
            update={
                "files": {name: files[name] for name in sorted(inputs)},
                "written": list(kept)[:MOST_WRITTEN],
            }
        )

    def moved_to(self, folder: str) -> Self:
        """A file outside the folder has moved along with it if it is no longer where it was."""

        def renamed(name: str) -> str:
            there = Path(os.path.normpath(Path(folder, os.path.relpath(name, self.folder))))
            has_moved = Path(name).is_absolute() and not Path(name).exists() and there.exists()
            return str(there) if has_moved else name

        files = {renamed(name): content for name, content in self.files.items()}
        return self.model_copy(update={"folder": folder, "files": files})
