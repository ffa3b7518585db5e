"""A posterior's store as ArviZ's data."""

import os
from typing import Any

from prefect_ensemble.errors import InputError, import_extra
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.posterior import LOG_LIKELIHOOD, is_posterior, posterior_arrays
from prefect_ensemble.store.results import open_place


def to_arviz(store: str | os.PathLike[str]) -> Any:
    """Give the members of a posterior's store to ArviZ, as the draws of one chain.

    This needs the `arviz` extra.

    Args:
        store: The path or URL of a store that `posterior` has finished.

    Returns:
        ArviZ's data. The group `posterior` has the parameters, `predictions` has the model's
        outputs, which are read lazily, and `sample_stats` has each member's `total_log_likelihood`.

    Example:
        >>> import xarray as xr
        >>> from prefect_ensemble import Study, posterior, to_arviz
        >>> sick = xr.DataArray([2, 3], {"time": [2, 4]}, name="infected")
        >>> study = Study(
        ...     model="sir",
        ...     clock={"stop": 4, "step": 1},
        ...     validation=dict(name="ward", data=sick, compare="infected", error="poisson"),
        ...     posterior={"ranges": {"beta": [0, 1]}, "members": 100},
        ... )
        >>> to_arviz(posterior(study, "ward.zarr").store).posterior["beta"].shape
        (1, 100)
    """
    import xarray as xr

    arviz, place = import_extra("arviz", "arviz", "to_arviz"), locate(store)
    catalog = read_catalog(place)
    if not is_posterior(catalog):
        raise InputError(f"{place.location} holds no finished posterior. Run `posterior` first.")
    results = open_place(place, grid=False, mask=True).reset_coords()
    names = {*catalog.columns.values(), *posterior_arrays(catalog)} - {"replicate", LOG_LIKELIHOOD}
    groups = {
        "posterior": results[sorted(names)].load(),
        "predictions": results[list(catalog.outputs)],
        "sample_stats": results[[LOG_LIKELIHOOD]].rename({LOG_LIKELIHOOD: "total_log_likelihood"}),
    }
    tree = xr.DataTree.from_dict(
        {name: each.rename(member="draw").expand_dims(chain=[0]) for name, each in groups.items()}
    )
    # From version 1, which needs Python 3.12, ArviZ takes the tree itself.
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree
