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
        Rule.JOINT_JITTER: (study.assimilate, Kind.FILTER),
        Rule.UPDATED_STATISTICS: (study.assimilate, Kind.FILTER),
        Rule.AUTO_INFLATION: (study.assimilate, Kind.FILTER),
    }
    return [
        rule
        for rule, (is_concerned, kind) in concerns.items()
        if is_concerned
        if catalog is None or rule in catalog.rules or Part(kind) not in catalog.fingerprint
    ]


def with_defaults(study: Study, rules: list[Rule]) -> Study:
    """Fill in the keys whose default depends on the rules."""
    if study.assimilate is None or study.assimilate.inflation:
        return study
    inflation = "auto" if Rule.AUTO_INFLATION in rules else 1.0
    return study.replace(assimilate=study.assimilate.model_copy(update={"inflation": inflation}))
