"""Observations that are labelled by a parameter, such as a gauge for each value of `site`."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.digests import digest
from prefect_ensemble.study.inputs.labels import LabelIndex
from prefect_ensemble.study.observations.matched import (
    Floats,
    Observations,
    ObservedValues,
    Positions,
)
from prefect_ensemble.study.section import under


@dataclass(frozen=True, kw_only=True)
class Sites(ObservedValues):
    """Takes the place of the values where each member has observations of its own."""

    indexes: list[LabelIndex]
    parts: dict[tuple[int, ...], Observations | InputError]
    """By their positions in the indexes. A refusal counts only if a member lies at that site."""

    @property
    def names(self) -> list[str]:
        return [index.dim for index in self.indexes]

    def read(self, rows: slice | Positions) -> Floats:
        raise InputError(
            f"the observations differ by '{self.names[0]}', and here all members must have the "
            "same ones.",
            remedy=f"Give '{self.names[0]}' one value under parameters.",
        )

    def split(
        self, columns: Mapping[str, NDArray[Any]]
    ) -> Iterator[tuple[Observations, Positions]]:
        """Yield each site's observations, with the rows of the members that lie there."""
        found = [index.find_all(columns[index.dim].tolist()) for index in self.indexes]
        sites, numbers = np.unique(np.array(found, int).T, axis=0, return_inverse=True)
        for number, site in enumerate(sites.tolist()):
            if isinstance(part := self.parts[tuple(site)], InputError):
                pairs = zip(self.indexes, site, strict=True)
                where = ", ".join(f"{index.dim} = {index.keys[at]}" for index, at in pairs)
                raise InputError(f"for {where}: {part}")
            yield part, np.flatnonzero(numbers == number)


def by_site(
    labels: Mapping[str, NDArray[Any]],
    parameters: Mapping[str, Any],
    at_site: Callable[[dict[str, int]], Observations],
    file: object,
) -> Observations:
    """Open the part for each label of the parameters that vary, at those of the fixed ones."""
    with under(file):
        indexes = [LabelIndex(name, labels[name]) for name in sorted(labels)]
        fixed = {
            each.dim: each.find(parameters[each.dim]) if each.keys[1:] else 0
            for each in indexes
            if parameters[each.dim] is not None
        }
    if not (indexes := [each for each in indexes if each.dim not in fixed]):
        return at_site(fixed)
    parts: dict[tuple[int, ...], Observations | InputError] = {}
    for site in itertools.product(*(each.sorted_positions() for each in indexes)):
        try:
            parts[site] = at_site(fixed | {i.dim: at for i, at in zip(indexes, site, strict=True)})
        except InputError as refusal:
            parts[site] = refusal
    opened = {site: each for site, each in parts.items() if isinstance(each, Observations)}
    if not opened:
        raise next(each for each in parts.values() if isinstance(each, InputError))
    contents = [
        ([index.keys[at] for index, at in zip(indexes, site, strict=True)], each.digest)
        for site, each in opened.items()
    ]
    first, used = next(iter(opened.values())), sum(each.used for each in opened.values())
    missing = sum(each.missing for each in opened.values())
    spans = [end for each in opened.values() for end in each.reading.range or ()]
    return replace(
        first,
        source=Sites(np.empty(0), indexes=indexes, parts=parts),
        present=np.array([used]),
        missing=missing,
        unmatched=sum(each.unmatched for each in opened.values()),
        digest=digest(repr(contents)),
        reading=replace(first.reading, rows=used, missing=missing, range=(min(spans), max(spans))),
    )
