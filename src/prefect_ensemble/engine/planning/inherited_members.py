"""A forecast from a posterior has that posterior's members, without listing them."""

from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.posterior import is_posterior
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.members import Draws, as_rows
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study


def with_inherited_members(study: Study) -> Study:
    """As it is, unless it starts from a posterior and sets none of that one's parameters."""
    if not study.start_from or study.start_from.member is not None or study.cases is not None:
        return study
    with under(study.file), under("start_from"):
        place = locate(study.locate(study.start_from.store))
        catalog = find_catalog(place)
    given = {*study.parameters, *study.sweep, *(study.sample.ranges if study.sample else ())}
    if catalog is None or not is_posterior(catalog) or given & catalog.columns.keys():
        return study
    columns = read_members(place, catalog).columns
    del columns["replicate"]
    return study.replace(cases=Draws(as_rows(columns)))
