"""Members that a study takes from another store, without listing them."""

from collections.abc import Collection, Mapping

import numpy as np

from prefect_ensemble.engine.planning.growth import recorded_scalars
from prefect_ensemble.engine.start_from.lineage import set_by, source_stores
from prefect_ensemble.errors import InputError
from prefect_ensemble.format import Kind, Part, Rule
from prefect_ensemble.store.catalog import find_catalog, read_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.posterior import is_posterior
from prefect_ensemble.store.status import FAILED, PENDING, read_status
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.assimilation import estimate_name
from prefect_ensemble.study.cases import CasesStore
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.identity import first_of_each, keys_of
from prefect_ensemble.study.members import Columns, Draws, Ensemble, Members, as_rows
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study


def with_stored_cases(study: Study) -> Study:
    """List the members of the store that `cases` names, less the parameters that the study sets."""
    if not (isinstance(study.cases, Mapping) and "store" in study.cases):
        return study
    with under(study.file), under("cases"):
        place = locate(study.locate(CasesStore.model_validate(dict(study.cases)).store))
        catalog = read_catalog(place)
        members, status = read_members(place, catalog), read_status(place, catalog)
        if (status == PENDING).any():
            raise InputError(f"{place.location} is not finished. Run its study to the end first.")
        given = set_by(study)
        columns = {name: column for name, column in members.columns.items() if name not in given}
        rows = first_of_each(keys_of(columns, len(members)))
        if is_posterior(catalog):
            rows = np.flatnonzero(status != FAILED)  # those are no draws
        del columns["replicate"]
        estimated = [name for name in columns if estimate_name(name) in catalog.outputs]
        if estimated and catalog.is_filtered and not study.start_from:
            raise InputError(
                f"the filter in {place.location} has updated '{estimated[0]}', and this would take "
                "its first draws in place of the estimates.",
                remedy="Name that store in start_from instead.",
            )
        if not columns:
            raise InputError(
                f"the members of {place.location} differ in no parameter that this study leaves "
                "open. Remove those from parameters and sweep, or remove this key."
            )
    kept = slice(None) if rows is None else rows
    cases = as_rows({name: column[kept] for name, column in columns.items()})
    if not (is_posterior(catalog) or catalog.is_filtered):
        return study.replace(cases=Draws(cases))
    ensemble = Ensemble(cases)
    ensemble.store = place.location
    return study.replace(cases=ensemble)


def with_inherited_members(study: Study, rules: Collection[Rule] = tuple(Rule)) -> Study:
    """Give a forecast the members of the posterior or filter that it starts from.

    A study that lists its cases, or names a store for them, chooses for itself.
    """
    study = with_stored_cases(study)
    if not study.start_from or study.cases is not None:
        return study
    with under(study.file), under("start_from"):
        place = locate(study.locate(study.start_from.store))
        catalog = find_catalog(place)
    if catalog is None or not (is_posterior(catalog) or catalog.is_filtered):
        return study
    given, members = set_by(study), read_members(place, catalog)
    if is_posterior(catalog) and study.start_from.member is None:
        members = members.take(read_status(place, catalog) != FAILED)
    columns = {k: v for k, v in members.columns.items() if k not in {"replicate", *given}}
    if (member := study.start_from.member) is not None:
        # An estimate goes with the first draw that names its member.
        chosen = as_rows(columns)[member : member + 1] if catalog.is_filtered else []
        return study.replace(cases=chosen) if chosen else study
    if catalog.is_filtered and given & catalog.columns.keys():
        return study
    if catalog.is_filtered and Rule.OWN_PATHS in rules and _would_lose_states(study, members):
        return _crossed(study, members, columns)
    if not columns:
        is_listed = (
            study.replicates > 1 if catalog.is_filtered else not study.replicates % len(members)
        )
        return study if is_listed else study.replace(replicates=study.replicates * len(members))
    # A filter's replicates have states of their own, so a study's are matched with them.
    is_matched = catalog.is_filtered and study.replicates > 1
    return study.replace(cases=as_rows(columns) if is_matched else Draws(as_rows(columns)))


def refuse_forgotten_parameters(experiment: Experiment) -> None:
    """Refuse to fall back on a default, where a posterior or a filter had another value.

    Its estimates and states hold only together with the parameters that it had fixed.
    """
    study = experiment.study
    defaults = experiment.fixed.keys() - study.parameters.keys()
    for place in source_stores(study) if defaults else ():
        catalog = read_catalog(place)
        if not (is_posterior(catalog) or catalog.is_filtered):
            continue
        scalars, parts = recorded_scalars(experiment, (), catalog.id), experiment.fingerprint(0)
        forgotten = []
        for name in sorted(defaults):
            array = Part(Kind.PARAMETER, name)
            ours = scalars.get(name, parts.get(array))
            theirs = catalog.scalars.get(name, catalog.fingerprint.get(array, ours))
            if repr(ours) != repr(theirs) or Part(Kind.INPUT, name) in catalog.fingerprint:
                forgotten.append(name)
        if forgotten:
            raise InputError(
                f"parameters: {place.location} was made with values for {', '.join(forgotten)}, "
                "and this study would use the model's defaults in their place.",
                remedy="Add them to parameters, with the same values or with those that you mean.",
            )


def _would_lose_states(study: Study, members: Members) -> bool:
    """Tell whether the study's replicates cannot be dealt out evenly to those of a filter."""
    counts = np.bincount(members.columns["replicate"])
    return study.replicates > 1 and bool(study.replicates % len(counts) or np.ptp(counts))


def _crossed(study: Study, members: Members, columns: Columns) -> Study:
    """Give each of a filter's members all the study's replicates."""
    assert study.start_from is not None
    theirs, start_from = members.columns["replicate"], study.start_from.model_copy()
    states = start_from._crossed_states = int(theirs.max()) + 1
    if not columns:
        return study.replace(start_from=start_from, replicates=study.replicates * states)
    cases = Draws(as_rows(columns) * study.replicates)
    cases.replicates = np.add.outer(states * np.arange(study.replicates), theirs).ravel()
    return study.replace(start_from=start_from, cases=cases, replicates=1)
