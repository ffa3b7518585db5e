"""Whether an ensemble's forecasts are as uncertain as they claim: error, spread and ranks."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.comparison import Comparison
from prefect_ensemble.analysis.scoring.likelihood import Term
from prefect_ensemble.store.reader import OutputReader
from prefect_ensemble.study.observations.errors import ErrorModel
from prefect_ensemble.study.observations.matched import Floats, Positions

MOST_MEMBERS = 200
MOST_VALUES = 20_000


@dataclass(frozen=True)
class Verification:
    """Some members at some of a set's observations. A member that had failed by then has NaN."""

    comparison: Comparison
    """With those observations alone."""
    observed: Floats
    """In order of time."""
    forecast: Floats
    """By member and observation, as are the next two."""
    analysis: Floats | None
    """None for a set that the filter did not take in."""
    predicted: Floats | None
    """The forecasts with the observations' error added, if the set says what that is."""

    def by_time(self, values: Floats) -> Floats:
        """The mean, along the last axis, over the points that are observed at each time."""
        counts = self.comparison.observations.present
        return np.asarray(np.add.reduceat(values, counts.cumsum() - counts, axis=-1) / counts)

    def variances(self) -> tuple[Floats, Floats, Floats]:
        """At each time: the mean's squared error, what it should be, and the members' variance."""
        assert self.predicted is not None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # where no two members have a value
            error = (np.nanmean(self.forecast, axis=0) - self.observed) ** 2
            own, total = (np.nanvar(x, axis=0, ddof=1) for x in (self.forecast, self.predicted))
        # The mean of a few members has an error of its own.
        expected = total + own / len(self.forecast)
        return self.by_time(error), self.by_time(expected), self.by_time(own)

    def ranks(self) -> Floats:
        """Where each observation falls among the members, from 0 to 1.

        Each lies at random within its rank and among its ties, so a reliable ensemble gives a
        uniform sample, whatever the number of members.
        """
        assert self.predicted is not None
        below = (self.predicted < self.observed).sum(axis=0)
        ties = (self.predicted == self.observed).sum(axis=0)
        members = np.isfinite(self.predicted).sum(axis=0)
        within = np.random.default_rng(0).random(len(below))
        return np.asarray(((below + within * (ties + 1)) / (members + 1))[members > 0])


def verify(
    comparison: Comparison, error: ErrorModel | None, members: Positions, runner: AnalysisRunner
) -> Verification:
    """Of a sample of these members, and of evenly spread observations, so memory is bounded."""
    rng, output = np.random.default_rng(0), comparison.output
    members = np.sort(rng.permutation(members)[:MOST_MEMBERS])
    observations = comparison.observations.thinned(MOST_VALUES)
    comparison = replace(comparison, observations=observations)

    def read(each: Comparison) -> Floats:
        block = output.catalog.block
        return np.concatenate(
            runner.map_members(each.at_observations, members, block, each.block_bytes)
        )

    observed = observations.source.read(slice(None))
    is_present = ~np.isnan(observed)
    forecast, analysis, predicted = read(comparison), None, None
    if output.name != comparison.variable:
        updated = OutputReader(output.place, output.catalog, comparison.variable)
        analysis = read(replace(comparison, output=updated))
    if error and (term := Term(comparison, error)).can_draw(()):
        predicted = term.draw(forecast, {}, rng)
    return Verification(comparison, observed[is_present], forecast, analysis, predicted)
