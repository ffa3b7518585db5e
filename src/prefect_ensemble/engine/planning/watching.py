"""Holding what a study's model depends on against its store's record. Nothing here runs it."""

import os
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from prefect_ensemble.changes.comparison import RELEASED, Dependencies, after_replays
from prefect_ensemble.changes.inspection import Inspection
from prefect_ensemble.changes.mentions import texts_in
from prefect_ensemble.changes.reach import Reach
from prefect_ensemble.changes.record import VARIABLE, Watched
from prefect_ensemble.changes.refusals import changed_in_run
from prefect_ensemble.changes.scope import Scope
from prefect_ensemble.store.behaviour import Behaviour
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.opened_notes import delete_notes, read_notes
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.study.experiment import Outline
from prefect_ensemble.study.study import Study


def is_ignored(study: Study, name: str) -> bool:
    """Tell whether the study exempts a variable or a value."""
    return any(fnmatchcase(name, pattern) for pattern in study.watch.ignore)


def dependencies(experiment: Outline, place: Place, *observed: Watched) -> Watched:
    """Return what the model depends on now, as the record of a new store."""
    return _dependencies(experiment, place).record(*observed)


def recorded(experiment: Outline, place: Place, catalog: Catalog) -> Watched:
    """Return the store's record, with what its workers have noted since."""
    home = _home(experiment)
    watched = (catalog.watched or Watched(folder=home)).moved_to(home)
    for note in read_notes(place, catalog):
        watched = watched.merged(note.moved_to(home))
    if catalog.behaviour and not watched.machine:
        watched = _with_released(watched, catalog.behaviour)
    return watched


def compare(experiment: Outline, place: Place, before: Watched) -> tuple[Watched, list[str]]:
    """Return the record as it would be now, and what has changed."""
    return _dependencies(experiment, place).compare(before)


def including(experiment: Outline, place: Place, watched: Watched, *more: Watched) -> Watched:
    """Add what trials or other runs have shown. This may refuse the model."""
    return _dependencies(experiment, place).including(watched.moved_to(_home(experiment)), *more)


def scope_of(experiment: Outline, place: Place) -> Scope:
    return _inspection_of(experiment, place).scope


def record_replays(writer: Writer, catalog: Catalog, began: int) -> Catalog:
    """Note the files that replays since the time `began` have shown to be the model's outputs."""
    if catalog.watched and (watched := after_replays(catalog.watched, began)) != catalog.watched:
        catalog = catalog.but(watched=watched)
        catalog.publish(writer)
    return catalog


def record_run(writer: Writer, experiment: Outline, catalog: Catalog) -> Catalog:
    """Take in the batches' notes, and refuse the run if something has changed under it."""
    before = recorded(experiment, writer.place, catalog)
    watched, mixed = _dependencies(experiment, writer.place).conclude(before)
    if watched != catalog.watched:
        catalog = catalog.but(watched=watched)
        catalog.publish(writer)
    delete_notes(writer)
    if mixed:
        raise changed_in_run(mixed, is_mixed=True)
    return catalog


def _dependencies(experiment: Outline, place: Place) -> Dependencies:
    columns = (each for each in experiment.members.columns.values() if each.dtype.kind in "UO")
    varied = {each for column in columns for each in column.ravel().tolist() if type(each) is str}
    return Dependencies(
        _inspection_of(experiment, place),
        varied | texts_in(Reach(experiment.fixed.values())),
        set(_study_files(experiment.study)),
        experiment.unwatched(),
        experiment.loaded.at_import,
    )


def _inspection_of(experiment: Outline, place: Place) -> Inspection:
    study, loaded = experiment.study, experiment.loaded
    watch = tuple(study.watch.files), tuple(study.watch.ignore)
    scope = Scope(str(study.folder), *watch, place.location, loaded.loaded_at)
    classes = tuple(loaded.model.processes.values())
    if (classes, scope) not in loaded.inspections:
        loaded.inspections[classes, scope] = Inspection(
            loaded.code, classes, _home(experiment), scope
        )
    return loaded.inspections[classes, scope]


def _home(experiment: Outline) -> str:
    return os.path.normpath(experiment.loaded.home)


def _study_files(study: Study) -> Iterator[str]:
    inputs = [each.get("file") for each in study.parameters.values() if isinstance(each, Mapping)]
    origin = study.start_from and study.start_from.store
    for each in (study.file, study.cases, origin, *inputs, *(s.file for s in study.validation)):
        if isinstance(each, str | os.PathLike):
            yield os.path.normpath(study.locate(os.fspath(each)))


def _with_released(watched: Watched, behaviour: Behaviour) -> Watched:
    """Add the evidence that the last release kept with a model's first steps."""
    named, variables = {}, {}
    for text, content in behaviour.mentioned.items():
        if text.startswith(VARIABLE):
            variables[text.removeprefix(VARIABLE)] = content
        else:
            places = [watched.path_of(text), Path(text).absolute()]
            found = next((each for each in places if each.exists()), places[0])
            named[os.path.normpath(found)] = content
    watched = watched.merged(Watched(named=named, variables=variables))
    return watched.but(constants=behaviour.constants, machine=RELEASED + behaviour.machine)
