"""Which member of another store each member starts from: the one with the same labels."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.format import Rule
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place, locate
from prefect_ensemble.store.posterior import is_posterior
from prefect_ensemble.study.identity import keys_of
from prefect_ensemble.study.members import Draws, Ensemble, Members
from prefect_ensemble.study.study import Study


def set_by(study: Study) -> set[str]:
    """The parameters to which a study gives values, other than through its cases."""
    return {*study.parameters, *study.sweep, *(study.sample.ranges if study.sample else ())}


def source_stores(study: Study) -> list[Place]:
    """Find the posterior or filter whose members are a study's cases, and its `start_from`."""
    stores = [study.cases.store] if isinstance(study.cases, Ensemble) else []
    stores += [study.locate(study.start_from.store)] if study.start_from else []
    return [locate(each) for each in stores]


def overridden(study: Study, catalog: Catalog) -> list[str]:
    """Those of a posterior's parameters that a study which takes all its members sets itself."""
    takes_all = study.start_from and study.start_from.member is None
    if takes_all and is_posterior(catalog) and isinstance(study.cases, Draws | None):
        return sorted(set_by(study) & catalog.columns.keys())
    return []


class Lineage:
    def __init__(
        self, members: Members, are_draws: bool, overridden: list[str], rules: Collection[Rule]
    ) -> None:
        """`members` are the other store's. Its `overridden` parameters are not matched."""
        columns = dict(members.columns)
        self._replicates = int(columns["replicate"].max()) + 1
        # A posterior's replicates only repeat a draw, and are taken in turn.
        if are_draws or self._replicates == 1:
            del columns["replicate"]
        self.names = [name for name in columns if name not in overridden]
        keys = keys_of({name: columns[name] for name in self.names}, len(members))
        order = np.argsort(keys[0], kind="stable")
        self._keys, self._sources = keys[:, order], order
        if Rule.OWN_PATHS not in rules:  # the first of equal draws stood for them all
            whole = keys_of(columns, len(members))[0]
            _, firsts, draws = np.unique(whole, return_index=True, return_inverse=True)
            self._sources = firsts[draws][order]

    def sources(self, labels: Mapping[str, NDArray[Any]], count: int) -> NDArray[np.intp] | None:
        """None if some member has no match. Where several match, replicates take them in turn."""
        if not labels.keys() >= set(self.names):
            return None
        own = {**labels, "replicate": labels["replicate"] % self._replicates}
        keys = keys_of({name: own[name] for name in self.names}, count)
        first, stop = (np.searchsorted(self._keys[0], keys[0], side) for side in ("left", "right"))
        if (first == stop).any() or (self._keys[1, first] != keys[1]).any():
            return None
        return np.asarray(self._sources[first + labels["replicate"] % (stop - first)])
