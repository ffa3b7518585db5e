"""What a model depends on now, and how that differs from a record. Nothing here runs the model."""

import fnmatch
import glob
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from prefect_ensemble.changes import refusals
from prefect_ensemble.changes.constants import MACHINE, differing, released_constants
from prefect_ensemble.changes.contents import (
    ABSENT,
    PRESENT,
    content_of,
    files_being_written,
    folder_content,
    matches_of,
    presence_of,
    stamp_of,
    value_of,
)
from prefect_ensemble.changes.inspection import Inspection
from prefect_ensemble.changes.mentions import texts_met
from prefect_ensemble.changes.record import (
    MIXED,
    MOST_FILES,
    MOST_WRITTEN,
    Observed,
    Watched,
    family_of,
)
from prefect_ensemble.changes.scope import Scope
from prefect_ensemble.errors import InputError

RELEASED = "released "
"""Starts the machine of a record whose constants were kept with a model's first steps."""
_MOST_SHOWN = 10
_UNDESCRIBED = "undescribed "


@dataclass(frozen=True)
class Dependencies:
    """A loaded model, with all that is needed to tell what it takes from outside."""

    model: Inspection
    texts: Collection[str]
    """The texts among its parameters' values, which may name files."""
    study_files: Collection[str]
    """The study's own inputs, which are compared by the values that are taken from them."""
    undescribed: Mapping[str, str]
    at_import: Watched
    _found: dict[frozenset[str], dict[str, set[str]]] = field(default_factory=dict)

    @property
    def scope(self) -> Scope:
        return self.model.scope

    def record(self, *observed: Watched) -> Watched:
        """Return the record for a new store."""
        empty = Watched(folder=self.model.home, listed=self._listed(()))
        return self._completed(self.including(empty, self.at_import, *observed))

    def compare(self, before: Watched) -> tuple[Watched, list[str]]:
        """Return the record as it would be now, and what has changed since `before`."""
        before = self.relevant(before.moved_to(self.model.home))
        if before.machine.startswith(RELEASED):  # it left out the variables that were not set
            unset = dict.fromkeys(self.model.mentions.variables, ABSENT)
            before = self.relevant(before.but(variables=unset | before.variables))
        now = self._present(before)
        changes = list(_changes(before, now))
        if len(changes) > _MOST_SHOWN + 1:
            changes[_MOST_SHOWN:] = [f"{len(changes) - _MOST_SHOWN:,} more files or variables"]
        listed = {k: each for k, each in now.listed.items() if self._stays_listed(k, before, now)}
        now = self._completed(self.including(now.but(listed=listed), self.at_import))
        # Constants mostly follow from those files and variables, and would only repeat the news.
        return now, changes or list(self._changed_constants(before, now))

    def conclude(self, watched: Watched) -> tuple[Watched, list[str]]:
        """Return the record after a run, with what changed during it marked, and name those."""
        watched = self.relevant(watched)
        now, made = self._present(watched), set(map(family_of, watched.written))
        # A member's own temporary file, or one of a kind with those that the model writes.
        own = [name for name in watched.suspected if presence_of(watched.path_of(name)) == ABSENT]
        own += [
            k for k, was in watched.named.items() if was != now.named[k] and family_of(k) in made
        ]
        watched = watched.merged(now.but(written=own))
        listed = {k: was if was == now.listed[k] else MIXED for k, was in watched.listed.items()}
        watched = self._with_mentions(watched.but(listed=listed, suspected={}))
        return self.including(watched), watched.mixed

    def including(self, watched: Watched, *observed: Watched) -> Watched:
        """Add what runs have shown. Shared state is refused, and so are too many files."""
        for each in observed:
            refusals.refuse_shared(each.shared if isinstance(each, Observed) else (), self.scope)
            watched = watched.merged(each)
        watched = self.relevant(watched)
        if watched.size > MOST_FILES:
            watched = self._without_listed(watched)
        if watched.size > MOST_FILES:
            raise refusals.too_many_files(watched)
        return watched

    def relevant(self, watched: Watched) -> Watched:
        """Leave out what the study exempts, and what the fingerprint has already."""
        watched = self._counted(watched)
        visible = self._named(watched)[1] | set(self.study_files)
        named = {k: v for k, v in watched.named.items() if str(watched.path_of(k)) not in visible}
        return watched.but(named=named)

    def _counted(self, watched: Watched) -> Watched:
        modules = {Path(source.path) for source in self.model.code.modules.values()}

        def counts(name: str) -> bool:
            path = watched.path_of(name)
            return path not in modules and not self.scope.ignores_file(path)

        return watched.keeping(counts, lambda name: not self.scope.ignores_variable(name))

    def _without_listed(self, watched: Watched) -> Watched:
        return watched.keeping(
            lambda name: not self.scope.lists(watched.path_of(name)), lambda name: True
        )

    def _present(self, before: Watched) -> Watched:
        """Look again at all that a record holds."""
        path, made = before.path_of, set(before.written)
        # The list of what the model writes is cut short, and the others are like those on it.
        families = set(map(family_of, made)) if len(made) >= MOST_WRITTEN else set()
        ours = Path(self.scope.store or "/").parents

        def is_foreign(name: str) -> bool:
            return not (name in made or family_of(name) in families or path(name) in ours)

        searched = {
            pattern: [n for n in matches_of(pattern, before.folder) if n in old or is_foreign(n)]
            for pattern, old in ((k, set(v)) for k, v in before.searched.items())
        }
        now = before.but(
            files={name: content_of(path(name)) for name in before.files},
            named={name: content_of(path(name)) for name in before.named},
            sought={name: presence_of(path(name)) for name in before.sought},
            searched=searched,
            variables={name: value_of(name) for name in before.variables},
            listed=self._listed(before.listed),
        )
        return self._counted(now)

    def _completed(self, watched: Watched) -> Watched:
        """Add what the model names and holds now."""
        samples = {name: each.sample for name, each in self.model.constants.items()}
        # Only the same load of the model is known to have the same value.
        unknown = [name for name in self.undescribed if not self.scope.ignores(name)]
        samples |= {name: (f"{_UNDESCRIBED}{self.scope.since}", []) for name in unknown}
        watched = self._with_mentions(watched).but(constants=samples, machine=MACHINE)
        return self.including(watched)

    def _with_mentions(self, watched: Watched) -> Watched:
        known = {*watched.files, *watched.named, *watched.written}
        paths = (Path(each) for each in self._named(watched)[0] - set(self.study_files))
        new = {
            str(each): each
            for each in paths
            if watched.name_of(str(each)) not in known
            if not (self.scope.ignores_file(each) or self.scope.lists(each))
        }
        stamps = {name: stamp_of(name) for name in new}
        variables = self.model.mentions.variables - watched.variables.keys()
        logs = files_being_written() if new else set()
        mentioned = Watched(
            written=[name for name in new if os.path.realpath(name) in logs],
            named={name: content_of(path) for name, path in new.items()},
            suspected={k: each for k, each in stamps.items() if each > self.scope.since * 1e9},
            variables={name: value_of(name) for name in variables},
        )
        return self.relevant(watched.merged(mentioned))

    def _named(self, watched: Watched) -> tuple[set[str], set[str]]:
        """Return the files that the model may open unseen, and the others that it names.

        The use of a pattern is plain to see if it matches a file that Python opened or wrote.
        """
        read = (name for name, each in watched.files.items() if each != ABSENT)
        seen = [Path(name).name for name in (*read, *watched.written)]
        hidden, visible = set[str](), set[str]()
        for pattern, paths in self._mentioned(watched).items():
            (visible if fnmatch.filter(seen, Path(pattern).name) else hidden).update(paths)
        return hidden, visible - hidden

    def _mentioned(self, watched: Watched) -> dict[str, set[str]]:
        if (met := texts_met(watched)) not in self._found:
            homes = [self.model.home, str(Path.cwd())]
            self._found[met] = self.model.mentions.files(homes, [*self.texts, *met])
        return self._found[met]

    def _changed_constants(self, before: Watched, now: Watched) -> Iterator[str]:
        for name, kind in self.undescribed.items():
            if not self.scope.ignores(name) and before.constants.get(name) != now.constants[name]:
                yield refusals.undescribed(name, kind)
        is_released = before.machine.startswith(RELEASED)
        summaries = released_constants(self.model.reach) if is_released else self.model.constants
        for name in differing(before.constants, summaries, before.machine.removeprefix(RELEASED)):
            if not (self.scope.ignores(name) or name in self.undescribed):
                yield f"the value of {name}"

    def _listed(self, earlier: Collection[str]) -> dict[str, str]:
        """Digest each entry of `watch.files`, and those under which earlier members ran."""
        listed = {}
        for entry in dict.fromkeys([*self.scope.listed, *earlier]):
            given = Path(self.scope.locate(entry))
            found = glob.glob(os.path.expanduser(entry), root_dir=self.scope.folder, recursive=True)  # noqa: PTH111, PTH207
            is_there = presence_of(given) == PRESENT
            matches = [given] if is_there else [Path(self.scope.folder, each) for each in found]
            if not matches and entry in self.scope.listed:
                raise InputError(f"watch.files: nothing matches {given}. Correct it, or remove it.")
            listed[entry] = folder_content(matches, self.scope.ignores_file)
        return listed

    def _stays_listed(self, entry: str, before: Watched, now: Watched) -> bool:
        """Tell whether an entry of `watch.files` is still watched.

        One that the study has dropped is watched until a change to it is accepted.
        """
        return entry in self.scope.listed or before.listed[entry] == now.listed[entry]


def after_replays(watched: Watched, began: int) -> Watched:
    """Take the suspected files for outputs, if they changed again in the replays since `began`."""
    named = watched.suspected.keys() & watched.named.keys()
    stamps = {name: stamp_of(watched.path_of(name)) for name in named}
    recent = {name: when for name, when in stamps.items() if when > began}
    return watched.merged(Watched(folder=watched.folder, suspected=recent)) if recent else watched


def _changes(before: Watched, now: Watched) -> Iterator[str]:
    uses = {"files": "reads", "named": "names", "sought": "looks for"}
    for kind, use in uses.items():
        for name, was in getattr(before, kind).items():
            if was != (state := getattr(now, kind)[name]):
                yield f"the file {name}, which {_news(was, state, f'the model {use}')}"
    for pattern, old in before.searched.items():
        if names := sorted({*old} ^ {*now.searched[pattern]}):
            yield f"the files that match {pattern}, by {refusals.listing(names)}"
    for name, was in before.variables.items():
        if was != now.variables[name]:
            yield f"the environment variable {name}"
    for entry, was in before.listed.items():
        if was != now.listed[entry]:
            yield f"{entry}, which watch.files lists"


def _news(was: str, now: str, otherwise: str) -> str:
    if was == MIXED:
        return "changed while members were reading it"
    return "was not there" if was == ABSENT else "is gone" if now == ABSENT else otherwise
