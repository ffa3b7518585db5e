"""Comparing a study with its store: what is new, what is a change, and what the store becomes."""

import datetime
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.changes.format1 import in_format_1
from prefect_ensemble.engine.planning.watching import compare, is_ignored, recorded
from prefect_ensemble.engine.simulation.kinds import can_continue
from prefect_ensemble.errors import ACCEPT_CHANGE, OVERWRITE, InputError, Wording
from prefect_ensemble.format import Fingerprint, Kind, Part, stored
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.values import cast_value
from prefect_ensemble.redaction.values import is_sealed, sealed
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.table import read_labels, read_members
from prefect_ensemble.study.experiment import Experiment, Outline
from prefect_ensemble.study.identity import find
from prefect_ensemble.study.members import MAX_MEMBERS, Members
from prefect_ensemble.study.schedules import steps_of

_WORDING = {
    Kind.MODULE: "the code in {name}",
    Kind.DEFINITION: "the code of {name}",
    Kind.VALUE: "the value of {name}",
    Kind.VERSION: "the version of {name}, from {old} to {new}",
    Kind.PARAMETER: "the parameter {name}",
    Kind.INPUT: "the input {name}{file}",
    Kind.PROGRAM: "the program {name}",
    Kind.TEMPLATE: "the template {name}",
    Kind.FILE: "the file {name}",
    Kind.HELPER: "the program or script {name}",
    Kind.DECLARATION: "the model's declaration",
    Kind.CHOICE: "the choice of model, from {old} to {new}",
    Kind.SEED: "the seed, from {old} to {new}",
    Kind.NOISE: "the noise, from {old} to {new}",
    Kind.PERTURBATION: "the noise that perturb gives {name}",
    Kind.HYPERCUBE: "the Latin hypercube, which cannot grow, as a larger one does not contain it "
    "(a sobol sample can)",
    Kind.ORIGIN: "the state that start_from names",
    Kind.FILTER: "the section assimilate",
    Kind.PATHS: "the random paths, which a posterior has fitted to its observations",
    Kind.ENSEMBLE: "the members, which a filter updates together, so that none can join or leave",
    Kind.OBSERVATIONS: "the observations {name} that have been taken in",
    Kind.UNKNOWN: "{name}, which a later release recorded",
}
_NEVER_HARMLESS = (Kind.HYPERCUBE, Kind.ENSEMBLE, Kind.PATHS)


class StudyChangedError(InputError):
    """The store holds the results of a study that differs from this one."""


@dataclass(frozen=True)
class Change:
    what: str
    can_be_harmless: bool = True
    """False where the store could not hold both the old results and the new."""
    part: Part | None = None


def find_changes(experiment: Experiment, catalog: Catalog, extra: Fingerprint) -> list[Change]:
    """`extra` is the part of the fingerprint that the experiment does not know."""
    if not experiment.clock.agrees_with(catalog.clock):
        return [Change("the clock, in more than its stop", can_be_harmless=False)]
    changes = _output_changes(experiment, catalog)
    old_order, new_order = [name for name, _ in catalog.states], list(experiment.model.processes)
    if old_order != new_order and sorted(old_order) == sorted(new_order):
        changes.append(Change("the order of the processes", can_be_harmless=False))
    if not can_continue(experiment.model, catalog):
        changes.append(
            Change("the model is no longer vectorized or compiled", can_be_harmless=False)
        )
    before, now = catalog.fingerprint, _comparable(experiment, catalog, extra)
    varied = {*catalog.columns, *experiment.members.columns}
    for part in sorted(before.keys() | now.keys(), key=stored):
        old, new = before.get(part), now.get(part)
        name = part.name if part.kind is Kind.PARAMETER else ""
        if old == new or (name in catalog.columns and part in now):
            continue
        may_ignore = part.kind in (Kind.VALUE, Kind.MODULE, Kind.HELPER)
        if may_ignore and is_ignored(experiment.study, part.name):
            continue
        if part.kind is Kind.HELPER and old is None:
            continue  # the release that made the store did not look for it
        if _former_array(experiment, catalog, name) is None:
            file = _where_from(experiment, part.name)
            what = _WORDING[part.kind].format(name=part.name, old=old, new=new, file=file)
            changes.append(
                Change(what, part.kind not in _NEVER_HARMLESS and name not in varied, part)
            )
    # An earlier release stored secrets as they were.
    recorded = {name: sealed(name, each, catalog.id) for name, each in catalog.scalars.items()}
    scalars = recorded_scalars(experiment, varied, catalog.id)
    for name in sorted((catalog.scalars.keys() | scalars.keys()) - varied):
        old, new = (repr(each.get(name)) for each in (recorded, scalars))
        if old != new:
            is_secret = is_sealed(recorded.get(name)) or is_sealed(scalars.get(name))
            changes.append(
                Change(f"the parameter {name}" + f", from {old} to {new}" * (not is_secret))
            )
    known = {*catalog.columns, *catalog.scalars}
    known |= {name for name in varied if _former_array(experiment, catalog, name) is not None}
    comparable = {*experiment.members.columns, *experiment.fixed}
    for name in sorted(
        (experiment.members.columns.keys() - known) | (catalog.columns.keys() - comparable)
    ):
        changes.append(Change(f"the varied parameter {name}", can_be_harmless=False))
    return changes


def file_changes(known: Outline, place: Place, catalog: Catalog) -> list[Change]:
    """Find the changes to a model's code and files, which show before its outputs are known."""
    before, kinds = (
        catalog.fingerprint,
        (Kind.MODULE, Kind.HELPER, Kind.PROGRAM, Kind.TEMPLATE, Kind.FILE),
    )
    changes = [
        _WORDING[part.kind].format(name=part.name)
        for part, now in known.loaded.fingerprint.items()
        if part.kind in kinds and before.get(part, now) != now
        if not is_ignored(known.study, part.name)
    ]
    changes += compare(known, place, recorded(known, place, catalog))[1]
    return list(map(Change, changes))


def refuse(changes: list[Change], place: Place) -> StudyChangedError:
    listed = "".join(f"\n  - {change.what}" for change in changes)
    remedy: list[str | Wording] = ["Undo that, choose another store, or start again with "]
    remedy += [OVERWRITE, "."]
    if all(change.can_be_harmless for change in changes):
        remedy += [" If it cannot affect the results, go on with ", ACCEPT_CHANGE, "."]
    return StudyChangedError(
        f"{place.location} holds the results of another study. What changed:{listed}", remedy=remedy
    )


def acceptance(changes: list[Change], catalog: Catalog) -> dict[str, Any]:
    return {
        "when": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "changes": [change.what for change in changes],
        "members_before": catalog.members,
        "steps_before": catalog.clock.steps,
    }


def _comparable(experiment: Experiment, catalog: Catalog, extra: Fingerprint) -> Fingerprint:
    """What a store of the first release did not record is no change. It is watched from now on."""
    now = fingerprint(experiment, catalog.clock.steps, extra)
    if catalog.watched:
        return now
    return in_format_1(now, experiment.loaded.declaration, experiment.fixed, catalog.fingerprint)


def fingerprint(experiment: Experiment, steps: int, extra: Fingerprint) -> Fingerprint:
    parts = experiment.fingerprint(steps) | extra
    sample = experiment.study.sample
    if sample and sample.method == "lhs":
        parts[Part(Kind.HYPERCUBE)] = repr((sample.n, sample.describe_ranges()))
    return parts


def recorded_scalars(experiment: Experiment, varied: Any, store_id: str) -> dict[str, Any]:
    """Fixed scalars as JSON can hold them, with a digest in place of a secret."""
    return {
        name: str(value) if isinstance(value, complex) else sealed(name, value, store_id)
        for name, value in experiment.scalars.items()
        if name not in varied
    }


def merge_members(
    experiment: Experiment, place: Place, catalog: Catalog
) -> tuple[Members, NDArray[np.bool_] | None]:
    """The store's members with the new ones appended, and which of them the study has."""
    wanted = experiment.members
    wanted = wanted.with_constants(
        {name: experiment.fixed[name] for name in catalog.columns if name not in wanted.columns}
    )
    if wanted.digest() == catalog.members_digest:
        return wanted, None
    parameters = experiment.model.parameters
    stored = read_members(place, catalog).with_constants(
        {
            name: cast_value(name, parameters[name], catalog.scalars[name])
            if name in catalog.scalars
            else _former_array(experiment, catalog, name)
            for name in wanted.columns
            if name not in catalog.columns
        }
    )
    positions = find(wanted.keys(), stored.keys())
    new = wanted.take(positions < 0)
    if len(stored) + len(new) > MAX_MEMBERS:
        raise InputError(f"A store may hold {MAX_MEMBERS:,} members. Put the new ones in another.")
    columns = {}
    for name, column in stored.columns.items():
        added = new.columns[name]
        is_mixed = (column if name in catalog.columns else added).dtype.kind == "O"
        fits = added.shape[1:] == column.shape[1:] and (
            is_mixed or (added.dtype.kind == "U") == (column.dtype.kind == "U")
        )
        if not fits or (
            name in catalog.columns
            and column.dtype.kind != "U"
            and not np.can_cast(added.dtype, column.dtype)
        ):
            raise refuse([Change(f"the type or shape of {name}", can_be_harmless=False)], place)
        columns[name] = np.concatenate([column, added])
    selected = np.arange(len(stored) + len(new)) >= len(stored)
    selected[positions[positions >= 0]] = True
    labels = read_labels(place, catalog)
    for name in {*labels, *wanted.labels}:
        names = np.full(len(selected), "", object)
        names[: len(stored)] = labels.get(name, "")
        if name in wanted.labels:
            names[len(stored) :] = new.labels[name]
            names[positions[positions >= 0]] = wanted.labels[name][positions >= 0]
        labels[name] = names.astype(str)
    return Members(columns, labels), None if selected.all() else selected


def _former_array(experiment: Experiment, catalog: Catalog, name: str) -> NDArray[Any] | None:
    """Of an array that was fixed and is now varied: the value that it had, if a member has it."""
    former = catalog.fingerprint.get(Part(Kind.PARAMETER, name))
    if former is None or name in catalog.columns:
        return None
    column = experiment.members.columns.get(name, ())
    return next((row for row in column if digest(np.asarray(row)) == former), None)


def _output_changes(experiment: Experiment, catalog: Catalog) -> list[Change]:
    before, now = catalog.output_fingerprint, experiment.output_fingerprint()
    names = [f"{name} is new" for name in now if name not in before]
    names += [f"{name} is no longer saved" for name in before if name not in now]
    names += [f"{n} is saved differently" for n in now if before.get(n, now[n]) != now[n]]
    longer = max(experiment.clock, catalog.clock, key=lambda clock: clock.steps)
    for dim, schedule in experiment.outputs.schedules.items():
        old = catalog.schedules.get(dim, schedule)
        if old != schedule and not _same_steps(old, schedule, longer):
            names.append(f"the times along {dim}")
    return [Change(f"the outputs: {', '.join(names)}", can_be_harmless=False)] if names else []


def _same_steps(first: Any, second: Any, clock: Any) -> bool:
    try:
        return np.array_equal(steps_of(first, clock), steps_of(second, clock))
    except InputError:
        return False


def _where_from(experiment: Experiment, name: str) -> str:
    given = experiment.study.parameters.get(name)
    return f" ({given['file']})" if isinstance(given, dict) and "file" in given else ""
