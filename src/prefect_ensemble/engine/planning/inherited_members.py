"""A forecast from a posterior or from a filter's store has its members, without listing them."""

from prefect_ensemble.engine.start_from.lineage import set_by
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.posterior import is_posterior
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.members import Draws, as_rows
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study


def with_inherited_members(study: Study) -> Study:
    """As it is, unless it starts from such a store and does not choose among the members itself."""
    if not study.start_from or study.cases is not None:
        return study
    with under(study.file), under("start_from"):
        place = locate(study.locate(study.start_from.store))
        catalog = find_catalog(place)
    if catalog is None or not (is_posterior(catalog) or catalog.is_filtered):
        return study
    given, members = set_by(study), read_members(place, catalog)
    columns = {k: v for k, v in members.columns.items() if k not in {"replicate", *given}}
    if (member := study.start_from.member) is not None:
        # An estimate goes with the first draw that names its member.
        chosen = as_rows(columns)[member : member + 1] if catalog.is_filtered else []
        return study.replace(cases=chosen) if chosen else study
    if catalog.is_filtered and given & catalog.columns.keys():
        return study
    if not columns:
        is_listed = (
            study.replicates > 1 if catalog.is_filtered else not study.replicates % len(members)
        )
        return study if is_listed else study.replace(replicates=study.replicates * len(members))
    # A filter's replicates have states of their own, so a study's are matched with them.
    is_matched = catalog.is_filtered and study.replicates > 1
    return study.replace(cases=as_rows(columns) if is_matched else Draws(as_rows(columns)))
