"""Keeping account of what a running model uses, and of which files are its own work.

A file that Python writes is plainly the model's. One that compiled code or a program writes looks
like one that the user saves. Such a file is the model's only if it changes in two runs in a row.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect_ensemble.changes.contents import (
    ABSENT,
    content_of,
    matches_of,
    presence_of,
    stamp_of,
    value_of,
)
from prefect_ensemble.changes.record import VARIABLE, Watched, family_of

_TICK = 20_000_000
"""How far a file's time may lag behind the clock, in nanoseconds."""
_SKEW = 60
"""The same in seconds, for a file on a server with a clock of its own."""
_FIRST_MEMBERS = 2
_KINDS = ("files", "named", "sought", "searched", "variables", "suspected")


class Ledger:
    """All paths are absolute."""

    def __init__(self, known: Watched, since: float, on_claim: Callable[[str], None]) -> None:
        """`known` was true at the time `since`. `on_claim` hears of inputs that prove outputs."""
        known = known.named_from("/")
        self._known: dict[str, dict[str, Any]] = {k: dict(getattr(known, k)) for k in _KINDS}
        self._new: dict[str, dict[str, Any]] = {kind: {} for kind in _KINDS}
        self._own, self._written = set(known.written), set[str]()
        self._families = set(map(family_of, self._own))
        self._since, self._on_claim = int((since - _SKEW) * 1e9), on_claim
        self._checked: dict[str, int] = {}
        self._suspected_contents: dict[str, str] = {}
        self._folders: set[str] = set()
        self._members = 0
        self.changed: set[str] = set()
        """The files and variables that are no longer as the record has them."""
        self._begin_member()

    def _begin_member(self) -> None:
        self._began = time.time_ns() - _TICK
        self._young: set[str] = set()
        self._updatable: set[str] = set()
        self._awaited: set[str] = set()
        self._lacking: list[tuple[str, str]] = []

    def has(self, kind: str, name: str) -> bool:
        return name in self._known[kind]

    def owns(self, name: str) -> bool:
        return name in self._own

    def read(self, path: str, *, may_write: bool = False, is_sought: bool = True) -> None:
        if self._is_born_of_model(path):
            self.claim(path)
        elif self.has("files", path):
            self.check(path)
        elif os.path.isfile(path):  # noqa: PTH113
            # Its use is plain to see after all, so what counts is what it holds now.
            self._known["named"].pop(path, None)
            self._new["named"].pop(path, None)
            self.changed.discard(path)
            self._add_file("files", path)
            self._updatable.update([path] if may_write else [])
        elif may_write and presence_of(path) == ABSENT:
            self.claim(path)  # a database is made by opening it
        elif is_sought and presence_of(path) == ABSENT:
            self._add("files", path, ABSENT)

    def hand_over(self, path: str) -> None:
        """Note a word of a command that the model runs, which may name an input or an output."""
        if self._is_born_of_model(path):
            self.claim(path)
        elif self.has("files", path) or self.has("named", path):
            self.check(path)
        elif os.path.isfile(path):  # noqa: PTH113
            self._add_file("named", path)
        elif presence_of(path) == ABSENT:
            self._awaited.add(path)

    def look_for(self, path: str, *, is_awaited: bool) -> None:
        """Note whether a file is there. A model that waits for it goes on only once it is."""
        if is_awaited and presence_of(path) == ABSENT:
            return
        if not (self._is_born_of_model(path) or self._is_in_own_folder(path)):
            self._add("sought", path, presence_of(path))

    def search(self, pattern: str) -> None:
        if not self._is_in_own_folder(pattern):
            self._add("searched", pattern, matches_of(pattern))

    def read_variable(self, name: str) -> None:
        if self._known["variables"].get(name, now := value_of(name)) != now:
            self.changed.add(VARIABLE + name)
        self._add("variables", name, now)

    def make_folder(self, path: str) -> None:
        self._folders.add(path)

    def claim(self, name: str) -> None:
        """Note that a file or a variable is the model's own work."""
        if name in self._own:
            return
        self._own.add(name)
        self._families.add(family_of(name))
        self.changed.discard(name)
        key, was_recorded = name.removeprefix(VARIABLE), False
        for kind in _KINDS:
            was_recorded |= key in self._known[kind] and key not in self._new[kind]
            self._known[kind].pop(key, None)
            self._new[kind].pop(key, None)
        if was_recorded:
            self._on_claim(name)  # at once, as a kill would leave a change that nothing explains
        self._written.add(name)

    def check(self, path: str) -> None:
        """Look whether a file has changed, and if so, who changed it."""
        stamp = stamp_of(path)
        was = self._known["files"].get(path) or self._known["named"].get(path)
        if was is None or not stamp or stamp < self._since or stamp == self._checked.get(path):
            return
        if stamp < time.time_ns() - _TICK:
            self._checked[path] = stamp
        content = content_of(Path(path))
        if self._is_rewritten(path, stamp, content) or (content != was and self._is_output(path)):
            self.claim(path)
            return
        if content != was:
            self.changed.add(path)
        if path in self._young:
            self._known["suspected"][path], self._suspected_contents[path] = stamp, content

    def _is_rewritten(self, path: str, stamp: int, content: str) -> bool:
        """Tell whether a file that changed under an earlier run has changed under this member."""
        if not self.has("suspected", path) or path in self._young or stamp < self._began:
            return False
        earlier = self._known["suspected"][path], self._suspected_contents.get(path, content)
        return (stamp, content) != earlier

    def _is_output(self, path: str) -> bool:
        is_open_to_it = path in self._updatable or path in self._awaited
        return is_open_to_it or family_of(path) in self._families

    def end_member(self, *, failed: bool) -> None:
        """Close a member's account. What a failed member lacked is no input, but the cure."""
        for kind, name in self._lacking if failed else ():
            if self._new[kind].pop(name, None) is not None:
                del self._known[kind][name]
        for path in self._awaited:
            if os.path.isfile(path):  # noqa: PTH113
                self.claim(path)
        for path in [*self._updatable, *self._known["suspected"]]:
            self.check(path)
        # What the model writes, it writes for every member.
        if self._members >= _FIRST_MEMBERS and self._known["suspected"]:
            self._known["suspected"] = {
                path: stamp
                for path, stamp in self._known["suspected"].items()
                if path in self._young
            }
        self._members += 1
        self._begin_member()

    def take(self) -> Watched:
        """Check every file, and return what is new since the last call."""
        for path in [*self._known["files"], *self._known["named"]]:
            self.check(path)
        for path in list(self._new["suspected"]):
            if presence_of(path) == ABSENT:
                self.claim(path)  # a temporary file
        lasting = [n for n in self._written if n[0] == VARIABLE or presence_of(n) != ABSENT]
        new, self._new, self._written = self._new, {kind: {} for kind in _KINDS}, set()
        return Watched(**new, written=sorted(lasting))

    def _add(self, kind: str, name: str, state: object) -> None:
        if not self.has(kind, name):
            self._known[kind][name] = self._new[kind][name] = state
            if state in (ABSENT, []):
                self._lacking.append((kind, name))

    def _add_file(self, kind: str, path: str) -> None:
        if self.owns(path):
            return
        self._add(kind, path, content := content_of(Path(path)))
        if (stamp := stamp_of(path)) >= self._began:
            self._young.add(path)
            self._add("suspected", path, stamp)
            self._suspected_contents[path] = content

    def _is_born_of_model(self, path: str) -> bool:
        is_expected = path in self._awaited or self._is_in_own_folder(path)
        return is_expected and presence_of(path) != ABSENT

    def _is_in_own_folder(self, path: str) -> bool:
        return bool(self._folders) and not self._folders.isdisjoint(map(str, Path(path).parents))
