"""What marks a store as a posterior: derived arrays that are no scores, and outlive scoring."""

from prefect_ensemble.store.catalog import Catalog

LOG_LIKELIHOOD = "log_likelihood"
OF_POSTERIOR = "of_posterior"
"""An attribute of that array, and of each estimated scale of an error."""
ENDS_OBSERVED = "ends_observed"
"""An attribute of that array, if the posterior used an observation at its clock's last label."""


def posterior_arrays(catalog: Catalog) -> list[str]:
    return [name for name in catalog.derived if OF_POSTERIOR in catalog.arrays[name].attributes]


def is_posterior(catalog: Catalog) -> bool:
    return LOG_LIKELIHOOD in posterior_arrays(catalog)


def ends_observed(catalog: Catalog) -> bool:
    """Tell whether a posterior or a filter has used an observation at its last label."""
    if is_posterior(catalog):
        return ENDS_OBSERVED in catalog.arrays[LOG_LIKELIHOOD].attributes
    return catalog.is_filtered and not catalog.ends_unobserved
