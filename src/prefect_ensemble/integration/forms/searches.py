"""The Run form of a deployed search, which has its size and its seed."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from prefect_ensemble.analysis.designs import beside, search_place
from prefect_ensemble.analysis.searches import SEARCHES
from prefect_ensemble.methods.table import load_method
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study

_BUDGET = "budget", "Budget", "The most runs of the model."
_SIZES = {"sensitivity": ("n", "Samples", "The base samples or trajectories of the design.")}
_SEED = "seed", "Seed", "A search with another seed than the study's gets a store of its own."


def search_signature(study: Study, section: str) -> inspect.Signature:
    """Give the parameters of a search's flow, with the study's values as their defaults."""
    spec = SEARCHES[section][0].section_of(study)
    fields = [_field(spec, *_SIZES.get(section, _BUDGET)), _field(study, *_SEED)]
    return inspect.Signature(fields)


def _field(owner: object, key: str, title: str, description: str) -> inspect.Parameter:
    default = getattr(owner, key)
    kind: Any = int | None if default is None else int
    annotation = Annotated[kind, Field(title=title, description=description)]
    return inspect.Parameter(
        key, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def with_entered(study: Study, section: str, entered: Mapping[str, Any]) -> Study:
    """Apply the values of the form to the study."""
    kind, size = SEARCHES[section][0], _SIZES.get(section, _BUDGET)[0]
    given = {key: entered[key] for key in (size, "seed") if entered.get(key) not in (None, "")}
    spec, seed = kind.section_of(study), study.replace(seed=given.pop("seed", study.seed)).seed
    with under(None):
        changed = getattr(study.replace(**{section: dict(spec) | given}), section)
    endings = [f"seed-{seed}"] * (seed != study.seed)
    # Such a posterior plans all its rounds by its budget, so it would replace the study's own.
    if section == "posterior" and load_method(spec.method).needs_values:
        endings += [f"budget-{changed.budget}"] * (changed.budget != spec.budget)
    if endings:
        place = beside(search_place(study, spec, kind.ending), f"{'-'.join(endings)}.zarr")
        changed = changed.model_copy(update={"store": place.location})
    return study.replace(seed=seed, **{section: changed})


def departures(usual: Study, varied: Study, section: str) -> list[str]:
    """Say how a search from the form differs from the study's own, as in `seed=3`."""
    size = _SIZES.get(section, _BUDGET)[0]
    before, after = (
        {size: getattr(getattr(each, section), size), "seed": each.seed} for each in (usual, varied)
    )
    return [f"{key}={value}" for key, value in after.items() if value != before[key]]
