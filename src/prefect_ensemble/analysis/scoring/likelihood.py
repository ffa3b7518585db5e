"""The log-likelihood of a store's members, under the errors of a study's validation sets."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.comparison import Comparison, compare
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import read_reach
from prefect_ensemble.study.observations.errors import ErrorModel
from prefect_ensemble.study.observations.matched import Floats, Positions
from prefect_ensemble.study.observations.sections import ValidationSet
from prefect_ensemble.study.study import Study

Estimated = Mapping[str, Floats]
"""Each particle's values, among which are the scales that have a prior."""


@dataclass(frozen=True)
class Term:
    """One variable of one set."""

    comparison: Comparison
    error: ErrorModel

    def scale(self, rows: slice, estimated: Estimated, particles: Positions) -> Floats | None:
        """It broadcasts to particle, row and column. None where the study gives a number."""
        if column := self.comparison.observations.scales:
            return column.read(rows)
        name = self.error.scale
        return estimated[name][particles, None, None] if isinstance(name, str) else None

    def add_up(self, members: Positions, estimated: Estimated, some: Positions) -> Floats:
        """For each particle whose member is among `some`. `members`, one for each, rise."""
        output, observations = self.comparison.output, self.comparison.observations
        totals = []
        for block in output.by_block(some):
            particles = np.flatnonzero(np.isin(members, block.members))
            own, total = (
                np.searchsorted(block.members, members[particles]),
                np.zeros(len(particles)),
            )
            for rows in output.windows(observations.snapshots):
                observed = observations.source.read(rows)
                simulated = self.comparison.simulated_at(block, rows)[own]
                scale = self.scale(rows, estimated, particles)
                terms = self.error.log_likelihood(observed, simulated, scale)
                terms[~np.isfinite(simulated) & ~np.isnan(observed)] = np.nan
                # One after another, so that the bits do not depend on where chunks end.
                total = np.cumsum(np.c_[total, terms.reshape(len(total), -1)], axis=1)[:, -1]
            totals.append(total)
        return np.concatenate(totals)


def sets_with_errors(study: Study) -> list[ValidationSet]:
    """Those that the posterior is conditioned on. The others are only scored."""
    return [spec for spec in study.validation if spec.error and spec.rerun is None]


def open_terms(study: Study, place: Place, catalog: Catalog) -> list[Term]:
    return [
        Term(comparison, spec.error)
        for spec in sets_with_errors(study)
        if spec.error
        for comparison in compare(place, catalog, spec, study.folder, study.scale_column(spec))
    ]


def log_likelihood(
    terms: list[Term], members: Positions, estimated: Estimated, runner: AnalysisRunner
) -> Floats:
    """Of each particle, given its member, which several may share.

    NaN where that has failed, or has no number for some observation.
    """
    output, order = terms[0].comparison.output, np.argsort(members, kind="stable")
    order = order[read_reach(output.place, output.catalog).has_end[members[order]]]
    found = np.full(len(members), np.nan)
    found[order] = 0
    in_order = {name: column[order] for name, column in estimated.items()}
    for term in terms if order.size else ():
        add_up = functools.partial(term.add_up, members[order], in_order)
        size = term.comparison.block_bytes
        parts = runner.map_members(add_up, np.unique(members[order]), output.catalog.block, size)
        found[order] += np.concatenate(parts)
    return found
