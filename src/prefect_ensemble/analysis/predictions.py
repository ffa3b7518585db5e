"""What might be observed: a store's outputs with the observations' errors added.

A store records the error of an output as an attribute of a derived array, and keeps the values of
the names in it as arrays along `member`. A forecast inherits both from its posterior.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from prefect_ensemble.engine.start_from.lineage import Lineage, overridden, set_by, source_stores
from prefect_ensemble.errors import InputError
from prefect_ensemble.format import Rule
from prefect_ensemble.store.catalog import Catalog, read_catalog
from prefect_ensemble.store.derived import Derived, read_derived, replace_derived
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.posterior import OF_POSTERIOR, is_posterior, posterior_arrays
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.members import Ensemble
from prefect_ensemble.study.observations.errors import ErrorModel
from prefect_ensemble.study.observations.matched import Floats, Positions
from prefect_ensemble.study.study import Study

ERROR, ERROR_OF = "error", "error_of"
"""The attributes that give an error's settings, and the output that it belongs to."""
INCLUDES_ERROR = "includes_error"
"""The attribute, yes or no, of a score or a statistic over the members."""
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class MemberErrors:
    """An error, with every member's values of the names in it."""

    error: ErrorModel
    named: Mapping[str, Floats]

    def add(self, values: Floats, members: Positions, scales: Floats | None = None) -> Floats:
        """Add errors to values, whose first axis is that of the members. `scales` are a column's.

        Each member keeps one quantile of the error at every point. The quantiles are evenly spread
        and mixed, so a statistic over the members is right at each point and has no random part.
        """
        ranks = (np.arange(len(members)) * _GOLDEN % 1).argsort().argsort()
        shape = -1, *[1] * (values.ndim - 1)
        scale, relative = (
            self.named[str(name)][members].reshape(shape) if name in self.named else None
            for name in (self.error.scale, self.error.relative)
        )
        shares = ((ranks + 0.5) / len(members)).reshape(shape)
        return self.error.quantiles(values, shares, scale if scales is None else scales, relative)


def member_errors(
    place: Place, catalog: Catalog, error: ErrorModel, column: str | None = None
) -> MemberErrors | None:
    """Look up the names in an error, other than a column. None if its size is not known."""
    wanted = {each for each in (error.scale, error.relative) if isinstance(each, str)} - {column}
    known = {name: each.values for name, each in read_derived(place, catalog).items()}
    known |= read_members(place, catalog).columns if wanted - known.keys() else {}
    if error.kind == "own" or wanted - known.keys():
        return None
    return MemberErrors(error, {name: known[name] for name in wanted})


def recorded_error(catalog: Catalog, variable: str) -> ErrorModel | None:
    """Find an output's error: that of the first set that has one, or else an inherited one."""
    inherited = posterior_arrays(catalog)
    for name in sorted(catalog.derived, key=lambda name: name in inherited):
        if (attributes := catalog.arrays[name].attributes).get(ERROR_OF) == variable:
            return ErrorModel.model_validate_json(attributes[ERROR])
    return None


def stored_errors(place: Place, catalog: Catalog, variable: str) -> MemberErrors:
    """Give the errors that a store records for an output, or refuse."""
    error = recorded_error(catalog, variable)
    if found := error and member_errors(place, catalog, error):
        return found
    raise InputError(
        f"The store knows no error for '{variable}' whose size is a number or was estimated.",
        remedy="Choose outputs that a set with such an error compares, with --variables.",
    )


def error_attributes(error: ErrorModel | None, variable: str) -> dict[str, Any]:
    """Record an error, unless it is a function of the user's, which reading a store never runs."""
    if error is None or error.kind == "own":
        return {}
    return {ERROR_OF: variable, ERROR: error.model_dump_json(exclude_none=True)}


def inherit_errors(writer: Writer, study: Study) -> None:
    """Give the members of a forecast the errors that their posterior has estimated."""
    stores = (place for place in source_stores(study) if posterior_arrays(read_catalog(place)))
    if (there := next(stores, None)) is None:
        return
    theirs, catalog = read_catalog(there), read_catalog(writer.place)
    sources = _sources(study, there, theirs, writer.place, catalog)
    if sources is None:
        return
    before, arrays = read_derived(there, theirs), dict[str, Derived]()
    for variable in theirs.outputs:
        error = recorded_error(theirs, variable)
        if error and (errors := member_errors(there, theirs, error)):
            scale = errors.named.get(str(error.scale))
            values = np.full(len(sources), error.scale or 0.0) if scale is None else scale[sources]
            attributes = {
                OF_POSTERIOR: True,
                "description": f"the scale of the error of {variable}",
            }
            arrays[f"{variable}__error"] = Derived(
                values, attributes | error_attributes(error, variable)
            )
            for name in error.names.keys() & before.keys():
                arrays[name] = Derived(before[name].values[sources], {OF_POSTERIOR: True})
    taken = catalog.arrays.keys() - set(catalog.derived)
    inherited = {name: each for name, each in arrays.items() if name not in taken}
    replace_derived(writer, catalog, read_derived(writer.place, catalog) | inherited)


def _sources(
    study: Study, there: Place, theirs: Catalog, place: Place, catalog: Catalog
) -> Positions | None:
    """Find the member of the other store that each of a forecast's comes from."""
    if isinstance(study.cases, Ensemble) and study.cases.store == there.location:
        replaced, rules = sorted(set_by(study)), list(Rule)
    elif study.start_from and study.start_from.member is not None:
        return np.full(catalog.members, study.start_from.member)
    else:
        replaced, rules = overridden(study, theirs), catalog.rules
    lineage = Lineage(read_members(there, theirs), is_posterior(theirs), replaced, rules)
    members = read_members(place, catalog).with_constants(catalog.scalars)
    return lineage.sources(members.columns, catalog.members)
