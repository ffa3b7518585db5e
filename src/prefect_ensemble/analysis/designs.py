"""Running members that an analysis chose, in a store of their own beside the study's."""

import dataclasses

import numpy as np

from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.engine.planning.destination import place_of
from prefect_ensemble.engine.planning.inherited_members import with_stored_cases
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.summary import MembersFailedError
from prefect_ensemble.errors import InputError
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.status import PENDING, is_whole, read_status
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.identity import find
from prefect_ensemble.study.loading import load_model
from prefect_ensemble.study.members import (
    Columns,
    Draws,
    Members,
    Parameters,
    as_rows,
    build_members,
    space_of,
)
from prefect_ensemble.study.observations.matched import Positions
from prefect_ensemble.study.ranges.space import Space
from prefect_ensemble.study.searches import Search
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study


def beside(place: Place, ending: str) -> Place:
    """results/flu.zarr has results/flu-`ending` beside it."""
    location, name = (
        f"{text.removesuffix('.zarr')}-{ending}" for text in (place.location, place.name)
    )
    return dataclasses.replace(place, location=location, name=name)


def search_place(study: Study, search: Search, purpose: str) -> Place:
    """Return where a search keeps its members.

    That is not the study's own store, whose sweep would then no longer be a grid.
    """
    if search.store:
        return place_of(study.replace(store=search.store))
    return beside(place_of(study), f"{purpose}.zarr")


def search_space(study: Study, search: Search, parameters: Parameters) -> Space:
    """Return the ranges of a search, which replace the study's sweep, cases and sample."""
    with under("ranges"):
        varied = build_members(with_stored_cases(study), parameters).columns.keys() - {
            "replicate",
            *search.ranges,
        }
    space = space_of(study, search, parameters, varied)
    if varied:
        raise InputError(
            f"ranges: the study varies '{min(varied)}', which has no range here. Give it one, or "
            "fix it under parameters. For a search at each of its values, run the command with "
            f"--set {min(varied)}=VALUE and another --store each time."
        )
    return space


def model_parameters(study: Study) -> Parameters:
    with under("model"):
        return load_model(study.model, study.folder).model.parameters


def with_cases(study: Study, cases: Columns, *, keeps_repeats: bool = False) -> Study:
    """Give the study with these members in place of its own. Repeats may name their replicate."""
    rows = as_rows({name: column for name, column in cases.items() if name != "replicate"})
    if keeps_repeats:
        rows = Draws(rows)
        rows.replicates = cases.get("replicate")
    return study.replace(
        parameters={name: value for name, value in study.parameters.items() if name not in cases},
        cases=rows or None,
        sweep={},
        sample=None,
        assimilate=None,  # a search judges each member by itself
    )


def with_replicates(cases: Columns, replicates: int) -> Members:
    columns = {name: np.repeat(column, replicates, axis=0) for name, column in cases.items()}
    count = len(next(iter(cases.values())))
    return Members(columns | {"replicate": np.tile(np.arange(replicates), count)})


def ensure_members(
    setup: Setup, members: Members, runner: AnalysisRunner, *, retry_failed: bool
) -> Positions:
    """Run these members of a study, and give their positions in its store.

    A store that has them all is not touched, unless failed ones are to be tried again.
    A store in use is waited for: an analysis that has begun can no longer be refused.
    """
    is_current = runner.confirm(setup)
    positions = _settled(setup, members) if is_current and not retry_failed else None
    if positions is None:
        summary = runner.run(setup)
        positions = _settled(setup, members)
        if positions is None:
            raise MembersFailedError(summary)
    return positions


def _settled(setup: Setup, members: Members) -> Positions | None:
    """Find members in their store. Return None if any is yet to run, or if all have failed."""
    place, experiment = setup.place, setup.experiment
    catalog = find_catalog(place)
    if catalog is None or catalog.clock.steps < experiment.clock.steps:
        return None
    fixed = {name: value for name, value in experiment.fixed.items() if name in catalog.columns}
    positions = find(members.with_constants(fixed).keys(), read_members(place, catalog).keys())
    status = read_status(place, catalog)[positions]
    is_settled = (positions >= 0).all() and (status != PENDING).all() and is_whole(status).any()
    return positions if is_settled else None
