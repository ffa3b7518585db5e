"""Arrays that are worked out from a store's results, such as scores.

Guarantee: an array is withdrawn before its chunks change and published after, so wherever a writer
is killed, a reader finds it whole or not at all.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.store.arrays import Array, DamagedChunkError
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.letter_case import refuse_case_clash
from prefect_ensemble.store.place import Place, Writer

OF_FILTER = "of_filter"
"""An attribute of the arrays that a filter's run has worked out, which scoring leaves alone."""

_CHUNK_VALUES = 65_536
_WRITTEN = "members_written"


class Derived(NamedTuple):
    values: NDArray[np.float64]
    """One for each member, or a single one for them all."""
    attributes: dict[str, Any]


def read_derived(place: Place, catalog: Catalog) -> dict[str, Derived]:
    """Read the derived arrays that are intact, with NaN for members that were added since."""
    found = {}
    for name in catalog.derived:
        array = catalog.arrays[name]
        attributes = dict(array.attributes)
        written = attributes.pop(_WRITTEN, 0)
        try:
            values = array.read(place, stop=(written,) if array.dims else ())
        except DamagedChunkError:
            continue
        if array.dims:
            values = np.append(values, np.full(catalog.members - written, np.nan))
        found[name] = Derived(values, attributes)
    return found


def members_written(array: Array) -> int:
    """Return how many members the store had when this array was worked out."""
    return int(array.attributes.get(_WRITTEN, 0))


def replace_derived(writer: Writer, catalog: Catalog, wanted: Mapping[str, Derived]) -> Catalog:
    """Make these the store's derived arrays. One that is unchanged is not written again."""
    for name in wanted.keys() & catalog.arrays.keys() - set(catalog.derived):
        raise InputError(f"The store already has a variable '{name}'. Rename the validation set.")
    refuse_case_clash(writer.place, catalog.arrays.keys() - set(catalog.derived) | wanted.keys())
    stored = read_derived(writer.place, catalog)
    kept = [name for name in stored if name in wanted and _same(stored[name], wanted[name])]
    if withdrawn := [name for name in catalog.derived if name not in kept]:
        arrays = {name: array for name, array in catalog.arrays.items() if name not in withdrawn}
        catalog = catalog.but(arrays=arrays, derived=kept)
        catalog.publish(writer)
        for name in withdrawn:
            writer.delete_array(name)
    added = {name: _array(name, each) for name, each in wanted.items() if name not in kept}
    if added:
        for name, array in added.items():
            array.write(writer, wanted[name].values)
        catalog = catalog.but(arrays=catalog.arrays | added, derived=list(wanted))
        catalog.publish(writer)
    return catalog


def _same(one: Derived, other: Derived) -> bool:
    same_values = np.array_equal(one.values, other.values, equal_nan=True)
    return same_values and one.attributes == other.attributes


def _array(name: str, derived: Derived) -> Array:
    shape = derived.values.shape
    return Array(
        name=name,
        dims=("member",) if shape else (),
        shape=shape,
        chunks=(_CHUNK_VALUES,) if shape else (),
        data_type="float64",
        attributes=derived.attributes | ({_WRITTEN: shape[0]} if shape else {}),
    )
