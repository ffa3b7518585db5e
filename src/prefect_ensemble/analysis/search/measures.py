"""Reading what a search needs of each member: scores, reduced outputs and log likelihoods."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.comparison import Comparison, compare
from prefect_ensemble.analysis.scoring.likelihood import Term, log_likelihood, open_terms
from prefect_ensemble.analysis.scoring.metrics import Moments
from prefect_ensemble.analysis.search.reductions import reduce_output
from prefect_ensemble.store.catalog import Catalog, find_catalog, read_catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import OutputReader, read_member_progress
from prefect_ensemble.study.members import Columns
from prefect_ensemble.study.objectives import LIKELIHOOD, Quantity
from prefect_ensemble.study.observations.matched import Floats, Observations, Positions
from prefect_ensemble.study.observations.sections import LOG_NSE, ScoreName
from prefect_ensemble.study.observations.sites import Sites
from prefect_ensemble.study.study import Study

Measure = ScoreName | Quantity | Literal["likelihood"]


@dataclass
class Measures:
    """Some numbers for each member, which may lie in any store that has the same outputs."""

    study: Study
    wanted: Sequence[Measure]
    home: Place
    """The store against which the observations are matched, once a round has run there."""
    keeps_values: bool = False
    """Whether the method is given the values at the observations too."""
    site: Columns | None = None
    """One case, whose observations are those against which predicted values are judged."""

    def read(
        self, place: Place, members: Positions, cases: Columns, runner: AnalysisRunner
    ) -> Floats:
        """Measure members, which are given by case and replicate. A failed member has NaN.

        The result is by case, replicate and measure.
        """
        catalog, flat = read_catalog(place), members.ravel()
        if place != self.home and find_catalog(self.home) is None:
            self.home = place  # the rounds are over, and their store has been deleted
        found = np.full((catalog.members, len(self.wanted)), np.nan)
        # A member that failed has no score, even if it got past the last observation.
        whole = np.unique(flat[read_member_progress(place, catalog).has_end[flat]])
        for column, measure in enumerate(self.wanted if whole.size else ()):
            if not isinstance(measure, str):
                found[whole, column] = self._read_one(measure, place, catalog, whole, runner)
        found = found[flat]
        if LIKELIHOOD in self.wanted:
            terms = [replace(t, comparison=t.comparison.on(place, catalog)) for t in self._terms]
            scales = {k: v.repeat(members.shape[1]) for k, v in cases.items() if v.ndim == 1}
            found[:, self.wanted.index(LIKELIHOOD)] = log_likelihood(terms, flat, scales, runner)
        return found.reshape(*members.shape, -1)

    def average(self, measured: Floats) -> Floats:
        """Average over the replicates. Of likelihoods it is the mean, not that of their logs."""
        means = measured.mean(axis=1)
        if LIKELIHOOD in self.wanted:
            column = self.wanted.index(LIKELIHOOD)
            means[:, column] = mean_likelihood(measured[:, :, column])
        return np.asarray(means)

    def values(self, place: Place, members: Positions, runner: AnalysisRunner) -> Floats:
        """Read the members' values at their observations, with a row for each.

        Where a member's site has fewer observations than another, NaN fills the end of its row.
        """
        catalog, (distinct, repeats) = read_catalog(place), np.unique(members, return_inverse=True)
        found = np.full((len(distinct), self.most_values), np.nan)
        filled = np.zeros((len(distinct), 1), np.intp)
        for comparison in self._compared.values():
            for site, rows in comparison.on(place, catalog).by_site(distinct):
                read, size = site.at_observations, site.block_bytes
                parts = runner.map_members(read, distinct[rows], catalog.block, size)
                columns = filled[rows] + np.arange(site.observations.used)
                found[rows[:, None], columns] = np.concatenate(parts)
                filled[rows] += site.observations.used
        return found[repeats]

    @cached_property
    def most_values(self) -> int:
        return sum(most_used(each.observations) for each in self._compared.values())

    @cached_property
    def observed(self) -> Floats:
        rows = [each.observations.source.read(slice(None)) for each in self._compared.values()]
        return np.concatenate([each[~np.isnan(each)] for each in rows])

    def predict(self, values: Floats, cases: Columns) -> Floats:
        """Work out the measures from any values at the observations. No metric is the user's."""
        simulated, observed = self._split(values), self._split(self.observed)
        columns = []
        for measure in self.wanted:
            if isinstance(measure, ScoreName):
                moments = Moments(len(values), measure.metric == LOG_NSE)
                moments.add(simulated[measure[:2]], observed[measure[:2]])
                columns.append(moments.metrics()[measure.metric])
            else:
                columns.append(self.log_likelihoods(values, cases))
        return np.column_stack(columns)

    def log_likelihoods(self, values: Floats, cases: Columns) -> Floats:
        parts = self._split(values)
        terms = [term.log_likelihoods(parts[_key(term.comparison)], cases) for term in self._terms]
        return np.asarray(np.sum(terms, axis=0))

    def residuals(self, values: Floats, cases: Columns) -> dict[tuple[str, str], Floats]:
        """Give the residuals of each set and variable, scaled by their errors if they have any."""
        parts, observed = self._split(values), self._split(self.observed)
        terms = {_key(term.comparison): term for term in self._terms}
        return {
            key: terms[key].residuals(part, cases) if key in terms else observed[key] - part
            for key, part in parts.items()
        }

    def _read_one(
        self,
        measure: ScoreName | Quantity,
        place: Place,
        catalog: Catalog,
        members: Positions,
        runner: AnalysisRunner,
    ) -> Floats:
        if isinstance(measure, ScoreName):
            comparison = self._compared[measure[:2]].on(place, catalog)
            return comparison.score_members(members, runner)[measure.metric]
        output = OutputReader.of_numbers(place, catalog, measure.variable)
        reduce = functools.partial(reduce_output, output, measure.reduce)
        size = output.block_bytes(np.arange(len(output.steps)))
        return np.concatenate(runner.map_members(reduce, members, catalog.block, size))

    def _split(self, values: Floats) -> dict[tuple[str, str], Floats]:
        ends = np.cumsum([each.observations.used for each in self._compared.values()])
        return dict(zip(self._compared, np.split(values, ends[:-1], axis=-1), strict=True))

    @cached_property
    def _terms(self) -> list[Term]:
        is_wanted = LIKELIHOOD in self.wanted
        terms = open_terms(self.study, self.home, read_catalog(self.home)) if is_wanted else []
        return [replace(term, comparison=self._at_site(term.comparison)) for term in terms]

    @cached_property
    def _compared(self) -> dict[tuple[str, str], Comparison]:
        """Open each set and variable that counts."""
        scored = {each[:2] for each in self.wanted if isinstance(each, ScoreName)}
        found = {_key(term.comparison): term.comparison for term in self._terms}
        for spec in self.study.validation:
            if any((spec.name, name) in scored - found.keys() for name in spec.compare):
                opened = compare(self.home, read_catalog(self.home), spec, self.study.folder)
                found |= {
                    _key(each): self._at_site(each) for each in opened if _key(each) in scored
                }
        return found

    def _at_site(self, comparison: Comparison) -> Comparison:
        if not (self.site and isinstance(sites := comparison.observations.source, Sites)):
            return comparison
        [(observations, _)] = sites.split(self.site)
        return replace(comparison, observations=observations)


def most_used(observations: Observations) -> int:
    """Count the observations of the member that has most."""
    if not isinstance(sites := observations.source, Sites):
        return observations.used
    return max(each.used for each in sites.parts.values() if isinstance(each, Observations))


def mean_likelihood(logs: Floats) -> Floats:
    """Give the log of each row's mean likelihood. A failed path has none, and all give NaN."""
    total = np.logaddexp.reduce(np.where(np.isnan(logs), -np.inf, logs), axis=1)
    return np.where(np.isnan(logs).all(axis=1), np.nan, total - np.log(logs.shape[1]))


def _key(comparison: Comparison) -> tuple[str, str]:
    return comparison.set_name, comparison.variable
