"""Which of the mended defaults a study runs under: all in a new store, and else the store's."""

from collections.abc import Mapping

from prefect_ensemble.format import Kind, Part, Rule
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.study.study import Study


def rules_for(study: Study, catalog: Catalog | None = None) -> list[Rule]:
    """List the rules that concern a study, less those that its store began without."""
    takes_draws = isinstance(study.cases, Mapping) and "store" in study.cases
    concerns = {
        Rule.OWN_PATHS: (
            study.start_from or (takes_draws and study.noise == "common"),
            Kind.ORIGIN,
        ),
    }
    return [
        rule
        for rule, (is_concerned, kind) in concerns.items()
        if is_concerned
        if catalog is None or rule in catalog.rules or Part(kind) not in catalog.fingerprint
    ]
