"""What a store records of its model besides the fingerprint: all that it takes from outside."""

import functools
import glob
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

MOST_FILES = 10_000
MOST_WRITTEN = 1000
MIXED = "changed during a run"
"""In place of the state of something of which members may have seen different versions."""
VARIABLE = "$"
"""Starts the name of an environment variable where it stands among files."""
_NUMBER = re.compile(r"[-.\da-f]*\d[\da-f]*")

Sample = tuple[str, list[float]]
"""Of one value: a digest of what must repeat exactly, and numbers that may be rounded."""


class Watched(BaseModel, frozen=True):
    """A file is named from `folder` if it lies inside, so that a project may move."""

    folder: str = "/"
    files: dict[str, str] = {}
    """The digest of each file that the model has read, or "absent" if it tried in vain."""
    listed: dict[str, str] = {}
    """A digest for each entry of the study's `watch.files`."""
    written: list[str] = []
    """The files and variables that the model makes, which are no inputs even if it reads them."""
    named: dict[str, str] = {}
    """The digest of each file that the model names, and that it may read unseen."""
    sought: dict[str, str] = {}
    """Whether each file was there, if the model has only asked that."""
    searched: dict[str, list[str]] = {}
    """What each pattern matched. A folder's listing is the pattern `folder/*`."""
    variables: dict[str, str] = {}
    suspected: dict[str, int] = {}
    """The time of change of each file that changed while the model ran, once.

    Either the user saved it, or compiled code of the model wrote it. It counts as an input unless
    the model's next run changes it too.
    """
    constants: dict[str, Sample] = {}
    machine: str = ""
    """Where the constants were computed."""

    def name_of(self, path: str) -> str:
        if self.folder == "/":
            return path
        return "." if path == self.folder else path.removeprefix(f"{self.folder}/")

    def path_of(self, name: str) -> Path:
        return Path(self.folder, name)

    @property
    def size(self) -> int:
        searched = sum(len(matches) + 1 for matches in self.searched.values())
        return len(self.files) + len(self.named) + len(self.sought) + searched

    @property
    def mixed(self) -> list[str]:
        """The files and variables of which members may have seen different versions."""
        variables = {VARIABLE + name: each for name, each in self.variables.items()}
        tables = self.files, self.named, self.sought, self.listed, variables
        return sorted({name for table in tables for name, each in table.items() if each == MIXED})

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def merged(self, other: "Watched") -> Self:
        """Add another record of the same run. Where they disagree, the state is mixed."""
        other = other.named_from(self.folder)
        files, sought = _union(self.files, other.files), _union(self.sought, other.sought)
        for pattern in self.searched.keys() & other.searched.keys():
            disputed = {*self.searched[pattern]} ^ {*other.searched[pattern]}
            sought |= dict.fromkeys(disputed, MIXED)
        rewritten = [
            k for k, when in other.suspected.items() if self.suspected.get(k, when) != when
        ]
        return self.but(
            files=files,
            named=_union(self.named, other.named),
            sought=sought,
            searched=dict(sorted((other.searched | self.searched).items())),
            variables=_union(self.variables, other.variables),
            suspected=self.suspected | other.suspected,
        )._with_written([*other.written, *rewritten])

    def keeping(self, file: Callable[[str], bool], variable: Callable[[str], bool]) -> Self:
        """Keep only the files and variables whose names pass these tests."""
        changes: dict[str, Any] = {
            field: {name: each for name, each in getattr(self, field).items() if file(name)}
            for field in ("files", "named", "sought", "suspected")
        }
        return self.but(
            searched={k: list(filter(file, v)) for k, v in self.searched.items() if file(k)},
            variables={name: each for name, each in self.variables.items() if variable(name)},
            **changes,
        )

    def named_from(self, folder: str) -> Self:
        """Name the same files from another folder."""
        if folder == self.folder:
            return self
        there, prefix = Watched(folder=folder), f"{glob.escape(folder)}/"

        def pattern(old: str) -> str:
            whole = str(Path(glob.escape(self.folder), old))
            return whole if folder == "/" else whole.removeprefix(prefix)

        return self._renamed(folder, lambda name: there.name_of(str(self.path_of(name))), pattern)

    def moved_to(self, folder: str) -> Self:
        """Follow a project that has moved. A file outside it went along if it is found there."""
        if folder == self.folder:
            return self

        def renamed(name: str) -> str:
            if not (old := Path(name)).is_absolute():
                return name
            new = Path(os.path.normpath(Path(folder, os.path.relpath(name, self.folder))))
            pairs = (old, new), (old.parent, new.parent)
            return (
                str(new) if any(now.exists() and not was.exists() for was, now in pairs) else name
            )

        return self._renamed(folder, renamed, renamed)

    def _renamed(
        self, folder: str, file: Callable[[str], str], pattern: Callable[[str], str]
    ) -> Self:
        changes: dict[str, Any] = {
            field: {file(name): each for name, each in getattr(self, field).items()}
            for field in ("files", "named", "sought", "suspected")
        }
        return self.but(
            folder=folder,
            written=[name if name.startswith(VARIABLE) else file(name) for name in self.written],
            searched={pattern(k): sorted(map(file, v)) for k, v in self.searched.items()},
            **changes,
        )

    def _with_written(self, more: list[str]) -> Self:
        made = {*self.written, *more}
        families = set(map(family_of, made))
        made |= {name for name in self.suspected if family_of(name) in families}
        # A model may well ask whether the folder for its output is there.
        folders = {str(each) for name in made for each in Path(name).parents}
        inputs = self.keeping(
            lambda name: name not in made, lambda name: VARIABLE + name not in made
        )
        # Those that would be taken for inputs come first, as the list is cut short.
        urgent = made & {*self.files, *self.named, *self.sought}
        kept = dict.fromkeys([*sorted(urgent), *self.written, *sorted(made)])
        return inputs.but(
            named={name: each for name, each in inputs.named.items() if name not in inputs.files},
            sought={name: each for name, each in inputs.sought.items() if name not in folders},
            written=list(kept)[:MOST_WRITTEN],
        )


class Observed(Watched, frozen=True):
    """What one trial of a model has shown."""

    shared: list[str] = []
    """The objects outside its member that it changed, other than by filling a cache."""


@functools.lru_cache(maxsize=4096)
def family_of(name: str) -> str:
    """Return a file's name without its numbers, which is the same for each member's output."""
    return _NUMBER.sub("#", name)


def _union(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    both = first | {k: each if first.get(k, each) == each else MIXED for k, each in second.items()}
    return dict(sorted(both.items()))
