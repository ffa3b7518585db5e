"""The likelihood of a noisy model's parameters, by a bootstrap particle filter for each set.

The estimate is unbiased (Del Moral 2004), and follows from the set and the study's seed alone. The
particles are never stored. What is kept of one is its path, which a member can retrace.
"""

import contextlib
import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.assimilation.particles import Apart, Particles, Together
from prefect_ensemble.engine.simulation.accumulators import result_of
from prefect_ensemble.engine.simulation.casting import Caster
from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.global_generators import GlobalGenerators, UnseededDrawError
from prefect_ensemble.engine.simulation.kinds import kind_of
from prefect_ensemble.engine.simulation.records import UnsuitableModelError
from prefect_ensemble.engine.simulation.simulation import Simulation
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.engine.simulation.streams import GOLDEN, uniform
from prefect_ensemble.io.digests import mix
from prefect_ensemble.methods.filters.particle import systematic_donors
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.study.identity import keys_of
from prefect_ensemble.study.members import Columns, Members, take_rows
from prefect_ensemble.study.observations.errors import ErrorModel
from prefect_ensemble.study.observations.matched import Floats, Positions
from prefect_ensemble.study.paths import Seeds

_INSTANCE_PARTICLES, _INSTANCE_BYTES = 2**14, 64_000_000


class Reading(NamedTuple):
    """The observations of one variable at one step."""

    variable: str
    error: ErrorModel
    cells: tuple[Positions, ...]
    """Along each of the variable's dimensions."""
    values: Floats
    scales: Floats | None
    """If a column gives them."""

    def log_likelihoods(self, simulated: Floats, cases: Columns) -> Floats:
        """Judge values by case, particle and observation."""
        scale, relative = (
            cases[each][:, None, None] if isinstance(each, str) and each in cases else None
            for each in (self.error.scale, self.error.relative)
        )
        scale = scale if self.scales is None else self.scales
        each = self.error.log_likelihood(self.values, simulated, scale, relative)
        return np.asarray(each.sum(axis=2))


class Estimates(NamedTuple):
    """What the filters of some cases came to, with a row for each."""

    log_likelihoods: Floats
    """NaN where all particles have failed or stopped."""
    replicates: Positions
    """Of the particle that the drawn path began as."""
    paths: Seeds
    """The first step and the seed of each of its legs. There are none unless they were wanted."""
    of_paths: Floats
    """The log likelihood of that one path."""


@dataclass(frozen=True)
class LikelihoodFilter:
    spec: SimulationSpec
    catalog: Catalog
    """Of a store with the compared outputs."""
    readings: dict[int, list[Reading]]
    """By step."""
    scales: frozenset[str]
    """The names among the cases that belong to the errors."""

    @cached_property
    def barriers(self) -> list[int]:
        """The end is one too, as a path that fails before it has no likelihood."""
        return sorted({*self.readings, self.spec.clock.steps})

    def run(self, cases: Columns, particles: int, keeps_paths: bool) -> Estimates:
        """Filter each case. Its `replicate` is that of its first particle."""
        count, size = len(cases["replicate"]), 1
        if kind_of(self.spec.model).runs.has_member_axis:
            most = min(_INSTANCE_PARTICLES, _INSTANCE_BYTES // max(self.catalog.state_bytes, 1))
            size = max(most // particles, 1)
        pieces = Cohort(self.spec, self._members(cases)).pieces(list(range(count)), size)
        groups = [take_rows(cases, list(rows)) for rows in pieces]
        with GlobalGenerators(seeds=self.catalog.draws_globally is not False) as generators:
            while True:
                parts = [self._run(each, particles, keeps_paths) for each in groups]
                with contextlib.suppress(UnseededDrawError):
                    generators.require_no_unseeded_draws()
                    return joined(parts, np.argsort(np.concatenate(pieces)))

    def _members(self, cases: Columns) -> Members:
        return Members({name: each for name, each in cases.items() if name not in self.scales})

    def _run(self, cases: Columns, particles: int, keeps_paths: bool) -> Estimates:
        """Filter cases in one instance if possible, and close in on any particle that fails."""
        count = len(cases["replicate"])
        columns = {name: each.repeat(particles, axis=0) for name, each in cases.items()}
        columns["replicate"] = (cases["replicate"][:, None] + np.arange(particles)).ravel()
        cohort = Cohort(self.spec, self._members(columns))
        if kind_of(self.spec.model).runs.has_member_axis:
            try:
                with contextlib.closing(Together(cohort)) as together:
                    return self._filter(together, cases, particles, keeps_paths)
            except (Exception, SystemExit) as error:
                if isinstance(error, UnsuitableModelError):
                    raise
        if count > 1:
            halves = np.array_split(np.arange(count), 2)
            return joined([self._run(take_rows(cases, h), particles, keeps_paths) for h in halves])
        with contextlib.closing(Apart(cohort)) as each:
            return self._filter(each, cases, particles, keeps_paths)

    def _filter(self, run: Particles, cases: Columns, size: int, keeps_paths: bool) -> Estimates:
        count, last = len(cases["replicate"]), max(self.readings)
        own = keys_of(cases | {"the seed": np.array([self.spec.seed])}, count)
        slots = mix(own[0][:, None] + np.arange(size, dtype=np.uint64) * GOLDEN).ravel()
        shares = uniform(own[1], len(self.barriers) + 1)
        totals, lines = np.zeros(count), np.zeros(count * size)
        logs, history = np.zeros((count, size)), list[Positions]()
        for leg, step in enumerate(self.barriers):
            found = self._weigh(run, _seeds(slots, leg), step, cases, last)
            is_out = np.isnan(found).all(axis=1) & np.isfinite(totals)
            totals[is_out] = np.nan
            logs += np.where(np.isnan(found), -np.inf, found)
            lines += found.ravel()
            donors = np.arange(count * size)
            if step < last:
                donors = systematic_donors(_weights(logs, totals), shares[:, leg])
                run.resample(donors)
                logs[:], lines = 0, lines[donors]
            history += [donors] * keeps_paths
        edges = _weights(logs, totals).cumsum(axis=1)
        drawn = (edges < shares[:, -1:] * edges[:, -1:]).sum(axis=1) + size * np.arange(count)
        of_paths, paths = lines[drawn], np.empty((count, len(history), 2), np.uint64)
        for leg in reversed(range(len(history))):
            drawn = history[leg][drawn]
            paths[:, leg, 0] = self.barriers[leg - 1] if leg else 0
            paths[:, leg, 1] = _seeds(slots[drawn], leg)
        return Estimates(totals, cases["replicate"] + drawn % size, paths, of_paths)

    def _weigh(self, run: Particles, seeds: Seeds, step: int, cases: Columns, last: int) -> Floats:
        """Take a leg, and give the log likelihoods by case and particle. NaN is a failure."""
        readings, count = self.readings.get(step, []), len(cases["replicate"])
        ends = np.cumsum([1, *(len(each.values) for each in readings)])
        # The first column tells whether a particle has got there.
        values = np.full((len(seeds), ends[-1]), np.nan)
        run.advance(seeds, step, partial(self._read, readings), values)
        # One that stops at a barrier would miss the next observation.
        values[run.stopped_before(min(step + 1, last))] = np.nan
        parts = np.split(values.reshape(count, -1, ends[-1]), ends[:-1], axis=2)
        found = parts[0][:, :, 0].copy()
        for reading, simulated in zip(readings, parts[1:], strict=True):
            found += reading.log_likelihoods(simulated, cases)
        return found

    @cached_property
    def _casters(self) -> dict[str, Caster]:
        return {name: Caster(self.catalog, name) for name in self.catalog.outputs}

    def _read(self, readings: list[Reading], simulation: Simulation) -> NDArray[Any]:
        """Give the observed values just as a store would hold them."""
        count, statistics = len(simulation.rows), self.spec.outputs.statistics
        columns = [np.zeros((count, 1))]
        for name, _, cells, *_ in readings:
            if name in statistics:
                value = result_of(statistics[name], simulation.statistics[name], self.spec.clock)
            else:
                value = simulation.reader(name)()
            values = simulation.cast(self._casters[name], value)
            values = values if simulation.has_member_axis else values[None]
            index: tuple[Any, ...] = (slice(None), *cells)
            columns.append(values[index].reshape(count, -1))
        return np.concatenate(columns, axis=1)


def joined(parts: list[Estimates], order: Positions | slice = slice(None)) -> Estimates:
    return Estimates(*(np.concatenate(each)[order] for each in zip(*parts, strict=True)))


def _seeds(slots: Seeds, leg: int) -> Seeds:
    return mix(slots + np.uint64((leg + 1) * GOLDEN % 2**64))


def _weights(logs: Floats, totals: Floats) -> Floats:
    """Add each case's mean likelihood to its total. A case that is lost gets equal weights."""
    best = logs.max(axis=1)
    is_lost = np.isinf(best)
    weights = np.exp(logs - np.where(is_lost, 0, best)[:, None])
    weights[is_lost] = 1
    totals += best + np.log(weights.sum(axis=1)) - math.log(logs.shape[1])
    return np.asarray(weights)
