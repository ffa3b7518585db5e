"""The log-likelihood of a store's members, under the errors of a study's validation sets."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.comparison import VALUES_AT_ONCE, Comparison, compare
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import MemberProgress, read_member_progress
from prefect_ensemble.study.observations.errors import ErrorModel
from prefect_ensemble.study.observations.matched import Floats, ObservedValues, Positions
from prefect_ensemble.study.observations.own_metrics import OwnMetric, load_likelihood
from prefect_ensemble.study.observations.sections import ValidationSet
from prefect_ensemble.study.observations.succession import Succession, succession_of
from prefect_ensemble.study.study import Study

Estimated = Mapping[str, Floats]
"""Each particle's values, among which are the scales that have a prior."""


@dataclass(frozen=True)
class Term:
    """One variable of one set."""

    comparison: Comparison
    error: ErrorModel
    own: OwnMetric | None = None
    """The user's function, where the error names one."""

    def log_likelihoods(self, values: Floats, estimated: Estimated) -> Floats:
        """Judge each row of values at the observations. One that lacks a number gets NaN."""
        is_whole, observed = np.isfinite(values).all(axis=1), self.observed
        if self.own:
            found = np.full(len(values), np.nan)
            found[is_whole] = [self.own(row, observed) for row in values[is_whole]]
            return np.where(found == np.inf, np.nan, found)
        settings = self._settings(estimated, self.scales)
        found = self.error.log_likelihood(observed, values, *settings).sum(axis=1)
        if self.error.ar1:
            scores = self.error.standardized(observed, values, *settings)
            fresh, left = self.succession.decorrelate(scores, _value(self.error.ar1, estimated))
            with np.errstate(all="ignore"):
                joint = found + ((scores**2 - fresh**2) / 2 - np.log(left)).sum(axis=1)
            found = np.where(np.isfinite(joint), joint, -np.inf)
        return np.where(is_whole, found, np.nan)

    def residuals(self, values: Floats, estimated: Estimated) -> Floats:
        """Scale the misfits so that they are independent with variance 1, if the errors are right.

        A likelihood of the user's own does not say how, and gives NaN.
        """
        if self.own:
            return np.full(values.shape, np.nan)
        settings = self._settings(estimated, self.scales)
        scores = self.error.standardized(self.observed, values, *settings)
        if not self.error.ar1:
            return scores
        return self.succession.decorrelate(scores, _value(self.error.ar1, estimated))[0]

    def can_draw(self, estimated: Collection[str]) -> bool:
        """Whether the size of the errors is known, given the values of these names."""
        scale = None if self.comparison.observations.scales else self.error.scale
        names = [each for each in (scale, self.error.relative) if isinstance(each, str)]
        return self.error.kind != "own" and all(name in estimated for name in names)

    def draw(self, values: Floats, estimated: Estimated, rng: np.random.Generator) -> Floats:
        """Add errors to each row of values at the observations."""
        return self.error.draw(values, rng, *self._settings(estimated, self.scales))

    def add_up(self, members: Positions, estimated: Estimated, some: Positions) -> Floats:
        """Judge each particle whose member is among `some`. `members`, one for each, rise."""
        is_joint = self.own or self.error.ar1
        stride = max(VALUES_AT_ONCE // self.comparison.observations.used, 1)
        totals = []
        for block in self.comparison.output.by_block(some):
            particles = np.flatnonzero(np.isin(members, block.members))
            step = stride if is_joint else len(particles)
            for part in np.split(particles, range(step, len(particles), step)):
                own = {name: column[part] for name, column in estimated.items()}
                if is_joint:
                    distinct, rows = np.unique(members[part], return_inverse=True)
                    values = self.comparison.at_observations(distinct)[rows]
                    totals.append(self.log_likelihoods(values, own))
                else:
                    totals.append(self._add_up_in_windows(block, members[part], own))
        return np.concatenate(totals)

    @cached_property
    def observed(self) -> Floats:
        return self._present(self.comparison.observations.source)

    @cached_property
    def succession(self) -> Succession:
        output = self.comparison.output
        dims = ["time" if dim == output.catalog.main_clock_dim else dim for dim in output.sizes]
        return succession_of(self.comparison.observations, output.catalog.clock, dims)

    def _add_up_in_windows(
        self, block: MemberProgress, members: Positions, estimated: Estimated
    ) -> Floats:
        """Independent errors need only part of the record at once, however long it is."""
        observations = self.comparison.observations
        own, total = np.searchsorted(block.members, members), np.zeros(len(members))
        for rows in self.comparison.output.windows(observations.snapshots):
            observed = observations.source.read(rows).ravel()
            simulated = self.comparison.simulated_at(block, rows)[own].reshape(len(own), -1)
            scales = observations.scales.read(rows).ravel() if observations.scales else None
            terms = self.error.log_likelihood(
                observed, simulated, *self._settings(estimated, scales)
            )
            terms[~np.isfinite(simulated) & ~np.isnan(observed)] = np.nan
            # One after another, so that the bits do not depend on where chunks end.
            total = np.cumsum(np.c_[total, terms], axis=1)[:, -1]
        return total

    def _settings(self, estimated: Estimated, column: Floats | None) -> tuple[Floats, Floats]:
        """Give the scale and `relative`, which broadcast to particle and observation."""
        scale = _value(self.error.scale, estimated) if column is None else column
        return scale, _value(self.error.relative, estimated)

    @cached_property
    def scales(self) -> Floats | None:
        """The scale of each present observation, if a column gives it."""
        column = self.comparison.observations.scales
        return self._present(column) if column else None

    def _present(self, source: ObservedValues) -> Floats:
        is_present = ~np.isnan(self.comparison.observations.source.read(slice(None)))
        return source.read(slice(None))[is_present]


def _value(setting: float | str | None, estimated: Estimated) -> Floats:
    return estimated[setting][:, None] if isinstance(setting, str) else np.asarray(setting, float)


def sets_with_errors(study: Study) -> list[ValidationSet]:
    """Those that the posterior is conditioned on. The others are only scored."""
    return [spec for spec in study.validation if spec.error and spec.rerun is None]


def describe_errors(spec: ValidationSet, folder: Path) -> tuple[object, ...]:
    """Give all that decides a set's likelihood, apart from its observations."""
    assert spec.error
    own = load_likelihood(spec, folder)
    return (own.digest,) if own else spec.error.describe()


def open_terms(study: Study, place: Place, catalog: Catalog) -> list[Term]:
    return [
        Term(comparison, spec.error, load_likelihood(spec, study.folder))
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
    order = order[read_member_progress(output.place, output.catalog).has_end[members[order]]]
    found = np.full(len(members), np.nan)
    found[order] = 0
    for term in terms if order.size else ():
        for site, rows in term.comparison.by_site(members[order]):
            some = order[rows]
            theirs = {name: column[some] for name, column in estimated.items()}
            add_up = partial(replace(term, comparison=site).add_up, members[some], theirs)
            distinct, block = np.unique(members[some]), output.catalog.block
            found[some] += np.concatenate(
                runner.map_members(add_up, distinct, block, site.block_bytes)
            )
    return found
