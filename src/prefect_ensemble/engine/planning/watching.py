"""The files that a store watches, and saying by name what it cannot vouch for."""

import glob
import json
import logging
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from prefect_ensemble.changes.files import ABSENT, Opened, content_of
from prefect_ensemble.changes.mentions import VARIABLE
from prefect_ensemble.changes.record import MIXED, MOST_FILES, Watched
from prefect_ensemble.errors import InputError
from prefect_ensemble.io.digests import digest
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.opened_notes import delete_notes, read_notes
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.watched import Behaviour
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.study import Study

SHARED_REMEDY = "Give each member its own copy in initialize, as in self.u = U0.copy()."
UNSEEDED_REMEDY = "Draw from ctx.rng, and let nothing depend on the time of day."
_NAMES_SHOWN = 5
logger = logging.getLogger(__name__)


def is_ignored(study: Study, name: str) -> bool:
    """Of a variable or a value."""
    return any(fnmatchcase(name, pattern) for pattern in study.watch.ignore)


def _is_ignored_file(study: Study, path: Path) -> bool:
    """By its name alone, by its path, or by a folder that it lies in."""
    patterns = [os.path.normpath(study.locate(each)) for each in study.watch.ignore]
    return is_ignored(study, path.name) or any(
        str(place) == pattern or fnmatchcase(str(place), pattern)
        for place in (path, *path.parents)
        for pattern in patterns
    )


def dependencies(experiment: Experiment, place: Place, *observed: Opened) -> Watched:
    """What the model depends on now, as the record of a new store."""
    watched = as_they_are(experiment.study, recorded_files(experiment, place, None))
    return including(experiment, place, watched, experiment.loaded.opened, *observed)


def compare(experiment: Experiment, place: Place, before: Watched) -> tuple[Watched, list[str]]:
    """The record as it would be now, and what has changed. Nothing of the model runs."""
    before = including(
        experiment, place, before.moved_to(os.path.normpath(experiment.loaded.home)), Opened()
    )
    now = as_they_are(experiment.study, before)
    changes = list(file_changes(before, now))
    return including(experiment, place, now, experiment.loaded.opened), changes


def including(experiment: Experiment, place: Place, watched: Watched, *observed: Opened) -> Watched:
    """The record with what trial runs have shown."""
    for each in observed:
        watched = with_opened(experiment, watched, each)
    return watched


def recorded(experiment: Experiment, place: Place, catalog: Catalog) -> Watched:
    """The store's record, with what its workers have noted since."""
    return recorded_files(experiment, place, catalog)


def recorded_files(experiment: Experiment, place: Place, catalog: Catalog | None) -> Watched:
    """What the store's members have read, with the digests of that time."""
    home = os.path.normpath(experiment.loaded.home)
    if catalog is None or catalog.watched is None:
        return Watched(folder=home)
    watched = catalog.watched.moved_to(home)
    for note in read_notes(place, catalog):
        note = note.moved_to(home)
        watched = watched.with_opened(_visible(experiment.study, note), note.written)
    return with_opened(experiment, watched, Opened())


def _visible(study: Study, note: Watched) -> dict[str, str]:
    lost = [name for name, was in note.files.items() if was != ABSENT]
    lost = [name for name in lost if not note.path_of(name).exists()]
    if named := [name for name in lost if not _is_ignored_file(study, note.path_of(name))]:
        logger.warning("A worker read %s, which is not here, and so unwatched.", listing(named))
    return {name: content for name, content in note.files.items() if name not in lost}


def with_opened(experiment: Experiment, watched: Watched, opened: Opened) -> Watched:
    """Less what the study exempts, and what the fingerprint has already."""
    modules = {source.path for source in experiment.loaded.code.modules.values()}
    watched = watched.with_opened(opened.read, opened.written)
    paths = {name: watched.path_of(name) for name in watched.files}
    files = {
        name: watched.files[name]
        for name, path in paths.items()
        if str(path) not in modules and not _is_ignored_file(experiment.study, path)
    }
    return watched.model_copy(update={"files": files})


def as_they_are(study: Study, watched: Watched) -> Watched:
    files = {name: content_of(watched.path_of(name)) for name in watched.files}
    listed = {entry: _listed_digest(study, entry) for entry in study.watch.files}
    return watched.model_copy(update={"files": files, "listed": listed})


def _listed_digest(study: Study, entry: str) -> str:
    given = Path(study.locate(entry))
    pattern = os.path.expanduser(entry)  # noqa: PTH111
    found = glob.glob(pattern, root_dir=study.folder, recursive=True)  # noqa: PTH207
    matches = [given] if given.exists() else [study.folder / each for each in found]
    if not matches:
        raise InputError(f"watch.files: nothing matches {given}. Correct it, or remove it.")
    contents = {
        str(file.relative_to(match.parent)): content_of(file)
        for match in sorted(matches)
        for file in ([match] if match.is_file() else sorted(match.rglob("*")))
        if file.is_file() and "__pycache__" not in file.parts and not _is_ignored_file(study, file)
    }
    return digest(json.dumps(contents))


def file_changes(before: Watched, now: Watched) -> Iterator[str]:
    for name, was in before.files.items():
        if was == MIXED:
            yield f"the file {name}, which changed while members were reading it"
        elif was != now.files[name]:
            news = "is gone" if now.files[name] == ABSENT else "the model reads"
            yield f"the file {name}, which {'was not there' if was == ABSENT else news}"
    for entry, content in now.listed.items():
        if before.listed.get(entry, content) != content:
            yield f"{entry}, which watch.files lists"


def record_run(writer: Writer, experiment: Experiment, catalog: Catalog) -> Catalog:
    """After the batches: take in their notes, and mark the files that changed under them."""
    watched = recorded_files(experiment, writer.place, catalog)
    now = {name: content_of(watched.path_of(name)) for name in watched.files}
    watched = watched.with_opened(now, ())
    if mixed := [name for name, content in watched.files.items() if content == MIXED]:
        logger.warning(
            "%s changed while members were reading it, so the store may hold results of both "
            "versions. Run again with --overwrite, or list it under watch.ignore.",
            listing(mixed),
        )
    if watched != catalog.watched:
        catalog = catalog.but(watched=watched)
        catalog.publish(writer)
    delete_notes(writer)
    return catalog


def warnings(experiment: Experiment, catalog: Catalog) -> Iterator[str]:
    """All that could change without the store being refused, as far as that is known."""
    study = experiment.study
    for name, kind in experiment.unwatched().items():
        if not is_ignored(study, name):
            yield (
                f"{name} holds a {kind}, which cannot be described, and so is unwatched: a change "
                "to it is noticed only if it shows in the first steps. Make it in initialize, or "
                "list it under watch.ignore."
            )
    if catalog.watched and len(catalog.watched.files) >= MOST_FILES:
        yield (
            f"The model reads more than {MOST_FILES:,} files, and the others are unwatched. List "
            "their folder under watch.files."
        )
    if catalog.behaviour:
        yield from _warnings_of_behaviour(study, catalog.behaviour, vectorized=catalog.piece > 0)


def _warnings_of_behaviour(
    study: Study, behaviour: Behaviour, *, vectorized: bool
) -> Iterator[str]:
    if behaviour.seconds > study.watch.repeat_within > 0:
        yield (
            f"The model is too costly to check by repeating: its first steps took "
            f"{behaviour.seconds:.2g} s. A change that is not in its code or its files, as to an "
            "environment variable, goes unnoticed. To check it all the same, raise "
            "watch.repeat_within."
        )
    if unsteady := [name for name in behaviour.unsteady if not is_ignored(study, name)]:
        cause = f"Members share state or draw unseeded numbers. {UNSEEDED_REMEDY} {SHARED_REMEDY}"
        if behaviour.shared:
            cause = f"Members share state, in {listing(behaviour.shared)}. {SHARED_REMEDY}"
        yield (
            f"One member, run twice, differs in {listing(unsteady)}, so its numbers cannot be "
            f"reproduced. {cause}"
        )
    if vectorized and behaviour.draws_globally:
        yield (
            "This vectorized model draws from a global generator, so a member's numbers depend on "
            "its companions. Draw from ctx.rng."
        )


def warn_of_mentions(study: Study, watched: Watched, before: Behaviour, now: Behaviour) -> None:
    """No refusal, as a model may well mention its log, or a variable that only tunes its speed."""
    observed = {Path(name).name for name in (*watched.files, *watched.written)}
    changed = [
        f"the environment variable {name[1:]}" if name.startswith(VARIABLE) else f"the file {name}"
        for name in sorted(before.mentioned.keys() | now.mentioned.keys())
        if before.mentioned.get(name) != now.mentioned.get(name)
        and Path(name).name not in observed
        and not _is_ignored_file(study, watched.path_of(name.removeprefix(VARIABLE)))
    ]
    if changed:
        logger.warning(
            "The model mentions %s, which changed since the store was made. Its first steps are "
            "the same, but if later ones depend on that, the store is stale: start again with "
            "--overwrite. If they do not, list the name under watch.ignore.",
            listing(changed),
        )


def listing(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
