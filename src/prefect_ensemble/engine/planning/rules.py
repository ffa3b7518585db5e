"""Which of the mended defaults a study runs under: all in a new store, and else the store's."""

from collections.abc import Mapping

from prefect_ensemble.format import Kind, Part, Rule
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.study.members import Ensemble, Members
from prefect_ensemble.study.study import Study


def rules_for(study: Study, members: Members | None, catalog: Catalog | None = None) -> list[Rule]:
    """List the rules that concern a study, less those that its store began without."""
    cases, stored = study.cases, catalog.fingerprint if catalog else {}
    takes_draws = isinstance(cases, Ensemble) or (isinstance(cases, Mapping) and "store" in cases)
    rules = set(catalog.rules if catalog else ())
    began_without = Part(Kind.ORIGIN) in stored or stored.get(Part(Kind.NOISE)) == "common"
    if (study.start_from or (takes_draws and study.noise == "common")) and not began_without:
        rules.add(Rule.OWN_PATHS)
    if study.assimilate and Part(Kind.FILTER) not in stored:
        rules |= {Rule.JOINT_JITTER, Rule.UPDATED_STATISTICS, Rule.AUTO_INFLATION}
    varies_arrays = members and any(each.ndim > 1 for each in members.columns.values())
    if varies_arrays and study.noise != "common" and not catalog:
        rules.add(Rule.ARRAY_NOISE)
    return sorted(rules)


def with_defaults(study: Study, rules: list[Rule]) -> Study:
    """Fill in the keys whose default depends on the rules."""
    if study.assimilate is None or study.assimilate.inflation:
        return study
    inflation = "auto" if Rule.AUTO_INFLATION in rules else 1.0
    return study.replace(assimilate=study.assimilate.model_copy(update={"inflation": inflation}))
