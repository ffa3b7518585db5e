"""What marks a store as a posterior: derived arrays that are no scores, and outlive scoring."""

from prefect_ensemble.store.catalog import Catalog

LOG_LIKELIHOOD = "log_likelihood"
OF_POSTERIOR = "of_posterior"
"""An attribute of that array, and of each estimated scale of an error."""


def posterior_arrays(catalog: Catalog) -> list[str]:
    return [name for name in catalog.derived if OF_POSTERIOR in catalog.arrays[name].attributes]


def is_posterior(catalog: Catalog) -> bool:
    return LOG_LIKELIHOOD in posterior_arrays(catalog)
