"""How well a filter has forecast its observations, worked out from the stored forecasts."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from prefect_ensemble.io.digests import digest
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.derived import OF_FILTER, Derived, read_derived, replace_derived
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.study.assimilation import Assimilation, Observed
from prefect_ensemble.study.observations.matched import Floats, Positions

_VALUES_AT_ONCE = 2**22


def record_assessment(
    writer: Writer, catalog: Catalog, assimilation: Assimilation, has_run: bool
) -> Catalog:
    """Store a finished filter's log likelihood and its skill, unless they are up to date."""
    stored, key = read_derived(writer.place, catalog), digest(repr(catalog.runs))
    keys = {each.attributes[OF_FILTER] for each in stored.values() if OF_FILTER in each.attributes}
    # The store of an earlier release stays as it is until it goes on.
    if key in keys or not (has_run or keys or catalog.rules):
        return catalog
    observed, total = assimilation.observed, 0.0
    means = [np.full(len(each.values), np.nan) for each in observed]
    readers = [_forecasts(writer.place, catalog, each, assimilation.steps) for each in observed]
    for step, *parts in zip(assimilation.steps.tolist(), *readers, strict=True):
        forecasts = np.hstack(parts)
        forecasts = forecasts[np.isfinite(forecasts).all(axis=1)]
        total += assimilation.method.log_likelihood(assimilation.compare(step, forecasts))
        for own, (_, entries, columns) in zip(means, assimilation.at(step), strict=True):
            own[entries] = forecasts[:, columns].mean(axis=0)
    found = {"log_likelihood": (total, "the log density of the observations under the forecasts")}
    for each, own in zip(observed, means, strict=True):
        found[f"{each.name}__skill_over_persistence"] = (
            _skill(each, own),
            "1 less the mean forecast's squared error over that of the last observation",
        )
    taken = catalog.arrays.keys() - stored.keys()
    wanted = {
        f"filter__{name}" if name in taken else name: Derived(
            np.array(value), {OF_FILTER: key, "description": description}
        )
        for name, (value, description) in found.items()
    }
    return replace_derived(writer, catalog, stored | wanted)


def _skill(observed: Observed, means: Floats) -> float:
    """Compare the forecasts with persistence, which repeats the last observation at each place."""
    order = np.argsort(observed.places, kind="stable")
    follows = np.diff(observed.places[order]) == 0
    before, now = order[:-1][follows], order[1:][follows]
    values = observed.values
    own, persistence = (np.sum((x - values[now]) ** 2) for x in (means[now], values[before]))
    return float(1 - own / persistence) if persistence else math.nan


def _forecasts(
    place: Place, catalog: Catalog, observed: Observed, steps: Positions
) -> Iterator[Floats]:
    """Yield, for each of these steps, every member's forecasts of what is observed then."""
    array, axes = catalog.arrays[observed.forecast], [np.unique(x) for x in observed.positions]
    saved = catalog.snapshot_steps[catalog.outputs[observed.forecast].clock or ""]
    stride = max(_VALUES_AT_ONCE // max(catalog.members * math.prod(map(len, axes)), 1), 1)
    for first in range(0, len(steps), stride):
        some = steps[first : first + stride]
        own = np.intersect1d(some, observed.steps)
        picks: list[range | Positions] = [
            range(catalog.members),
            np.searchsorted(saved, own),
            *axes,
        ]
        values = array.take(place, picks, on_fault="fill")
        for step in some.tolist():
            entries = observed.at(step)
            cells = map(np.searchsorted, axes, (axis[entries] for axis in observed.positions))
            index: tuple[Any, ...] = (np.searchsorted(own, observed.steps[entries]), *cells)
            yield values[:, *index]
