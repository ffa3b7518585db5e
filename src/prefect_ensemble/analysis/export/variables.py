"""Choosing the variables of an export."""

import json
from dataclasses import replace
from typing import Any

from prefect_ensemble.analysis.export.source import ExportSource, ExportVariable
from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.redaction.text import redacted
from prefect_ensemble.store import provenance
from prefect_ensemble.store.catalog import (
    CATALOG_ATTRIBUTE,
    FORMAT_ATTRIBUTE,
    Catalog,
    root_attributes,
)
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import MemberProgress, OutputReader

FORMAT_VERSION = 1
EXPORT_ATTRIBUTE = "prefect_ensemble_export_format"
# With these, a Zarr export would pass for a store that a run may continue.
_MARKS_OF_A_STORE = (CATALOG_ATTRIBUTE, FORMAT_ATTRIBUTE)


def choose_variables(
    place: Place,
    catalog: Catalog,
    members: MemberProgress,
    names: list[str] | None,
    mask: bool,
    source: bool,
) -> ExportSource:
    """Return the named variables, with the coordinates that label them."""
    attributes = root_attributes(place) or {}
    labels = str(attributes.pop("coordinates", "")).split()
    coordinates = {
        name for name, array in catalog.arrays.items() if name in labels or array.dims == (name,)
    }
    fields = [_field(place, catalog, name, name in coordinates, members) for name in catalog.arrays]
    if names is not None:
        kept = _with_labels(catalog, names, coordinates)
        fields = [field for field in fields if field.name in kept]
        fields.sort(key=lambda field: names.index(field.name) if field.name in names else -1)
    if not mask:
        fields = [replace(field, has_gaps=False) for field in fields]
    attributes = redacted({k: v for k, v in attributes.items() if k not in _MARKS_OF_A_STORE})
    attributes |= export_attributes(place, catalog, source)
    return ExportSource(place, fields, members, attributes).with_given_types()


def export_attributes(place: Place, catalog: Catalog, source: bool) -> dict[str, Any]:
    """Say what made the results. No redaction is complete, so `source` must be asked for."""
    report = json.dumps(provenance.report(place, catalog, source=source))
    return {provenance.EXPORT_ATTRIBUTE: report, EXPORT_ATTRIBUTE: FORMAT_VERSION}


def _with_labels(catalog: Catalog, names: list[str], coordinates: set[str]) -> set[str]:
    if not names:
        raise InputError("variables: the list is empty. Name some, or leave it out for all.")
    for name in names:
        if name not in catalog.arrays:
            known = catalog.arrays.keys() - coordinates
            raise InputError(f"variables: the store has no '{name}'. {suggest(name, known)}")
    dims = {"member", *(dim for name in names for dim in catalog.arrays[name].dims)}
    of_others = {
        lengths.name
        for name in catalog.outputs.keys() - set(names)
        for lengths in catalog.lengths_of(name)
    }
    fitting = {name for name in coordinates if dims.issuperset(catalog.arrays[name].dims)}
    return {*names, *(fitting - of_others)}


def _field(
    place: Place, catalog: Catalog, name: str, is_coordinate: bool, members: MemberProgress
) -> ExportVariable:
    array = catalog.arrays[name]
    axes = zip(array.dims, array.shape, strict=True)
    shape = tuple(len(members) if dim == "member" else size for dim, size in axes)
    if name in catalog.outputs:
        output = OutputReader(place, catalog, name)
        has_gaps = output.ends_early(members) or bool(output.lengths)
        return ExportVariable(name, array, shape, is_coordinate, True, output, has_gaps)
    is_always_written = name in (
        *catalog.labels,
        *catalog.index_digests,
        *catalog.derived,
        "end_time",
    )
    has_gaps = name == "end_time" and not members.has_results.all()
    return ExportVariable(name, array, shape, is_coordinate, is_always_written, has_gaps=has_gaps)
