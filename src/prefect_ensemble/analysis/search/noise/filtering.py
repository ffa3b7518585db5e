"""Likelihoods by particle filters, which run on the workers and store nothing.

A sampler that is given such unbiased estimates still finds the exact posterior (Andrieu, Doucet and
Holenstein 2010), but it moves only if they are steady.
"""

import functools
import logging
import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from prefect_ensemble.analysis.scoring.likelihood import Term, open_terms
from prefect_ensemble.analysis.search.evaluator import PATH, PATH_LIKELIHOOD
from prefect_ensemble.analysis.search.noise.trials import Trials
from prefect_ensemble.engine.assimilation.likelihood import (
    Estimates,
    LikelihoodFilter,
    Reading,
    joined,
)
from prefect_ensemble.errors import InputError
from prefect_ensemble.methods.places import places_of
from prefect_ensemble.model.code import unpack
from prefect_ensemble.model.composition import STEP_STAGES
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.members import Columns, take_rows
from prefect_ensemble.study.observations.matched import Floats, Observations, Positions
from prefect_ensemble.study.observations.sections import ValidationSet
from prefect_ensemble.study.observations.sites import Sites
from prefect_ensemble.study.ranges.space import Space

FEWEST_PARTICLES, MOST_PARTICLES = 16, 20_000
_MOST_BYTES = 1_000_000_000
_MOST_VARIANCE = 3.0
"""Of a log likelihood. With more, a sampler hardly ever moves (Doucet and others 2015)."""
_PILOT_PARTICLES, _PILOT_CASES, _PILOT_ROUNDS, _ELITE = 64, 96, 4, 12
_MEASURED_CASES, _REPEATS = 5, 16
_PARTS_A_WORKER, _PATH_ATTEMPTS = 4, 16

logger = logging.getLogger(__name__)


def can_filter(experiment: Experiment, sets: Iterable[ValidationSet]) -> bool:
    """Tell whether particles can be stepped side by side, and weighed at each time alone."""
    model, adapter, sets = experiment.model, experiment.loaded.adapter, list(sets)
    return (
        model._overrides(*STEP_STAGES)
        and not (adapter or model._overrides("save_state"))
        and all(process.checkpointable for process in model.processes.values())
        and not any(variable.varies for variable in model.variables.values())
        and not any("replicate" in each.selectors for each in experiment.inputs.values())
        and all(experiment.outputs.clock_of[name] for spec in sets for name in spec.compare)
        and not any(spec.error.forms().keys() & {"own", "ar1"} for spec in sets if spec.error)
    )


@dataclass
class Filtering:
    trials: Trials
    trial_cases: Columns
    particles: int = 0

    def log_likelihoods(self, cases: Columns, *, repeats: bool = False) -> Floats:
        """Give one for each case. With `repeats`, equal cases get other particles."""
        return self._estimate(cases, self.particles, repeats).log_likelihoods

    def with_paths(self, cases: Columns) -> Columns:
        """Give each case the path of one particle, drawn by how well it fits the observations."""
        found = self._estimate(cases, self.particles, repeats=True, keeps_paths=True)
        # A case that repeats another has a new filter, which may lose all its particles by chance.
        for attempt in range(1, _PATH_ATTEMPTS):
            if (lost := np.flatnonzero(~np.isfinite(found.log_likelihoods))).size:
                skipped = attempt * len(found.replicates)
                again = self._estimate(take_rows(cases, lost), self.particles, True, True, skipped)
                for whole, part in zip(found, again, strict=True):
                    whole[lost] = part
        is_found = np.isfinite(found.log_likelihoods)
        return cases | {
            "replicate": found.replicates,
            PATH: found.paths,
            PATH_LIKELIHOOD: np.where(is_found, found.of_paths, np.nan),
        }

    def choose_particles(
        self,
        space: Space,
        rng: np.random.Generator,
        variance: float,
        given: int | None,
        for_each: int | None = None,
    ) -> int:
        """Choose as many as give log likelihoods this variance, where the model fits well.

        `for_each` is a side of the cube with a choice of sites, of which the neediest decides.
        """
        logger.info("The model draws random numbers, so a particle filter gives its likelihood.")
        sites: list[dict[int, float]] = [{}]
        if for_each is not None:
            count = space.choices[for_each]
            sites = [{for_each: (site + 0.5) / count} for site in range(count)]
        good = [self._good_cases(space, rng, fixed) for fixed in sites]
        if given and max(self._variance(cases, given) for cases in good) <= _MOST_VARIANCE:
            return given
        chosen = max(self._enough_for(cases, variance) for cases in good)
        if given:
            raise InputError(
                f"particles: a filter of {given:,} gives too unsteady a likelihood.",
                remedy=f"Raise it to {max(chosen, 2 * given):,}, or remove it.",
            )
        logger.info("Trial runs have chosen %s particles.", f"{chosen:,}")
        return chosen

    def _good_cases(
        self, space: Space, rng: np.random.Generator, fixed: dict[int, float]
    ) -> Columns:
        """Close in on the best parameters, by drawing again and again like the best so far."""
        points, logs = np.empty((0, space.dimensions)), np.empty(0)
        new, particles = space.random(_PILOT_CASES, rng), _PILOT_PARTICLES
        for _ in range(_PILOT_ROUNDS):
            new[:, list(fixed)] = list(fixed.values())
            if (new := new[space.allows(new)]).size:
                found = self._estimate(space.cases(new), particles, False).log_likelihoods
                points, logs = np.r_[points, new], np.r_[logs, found]
            best = np.argsort(-logs)[: min(np.isfinite(logs).sum(), _ELITE)]
            if len(best) < _ELITE:
                new, particles = space.random(_PILOT_CASES, rng), 2 * particles
                continue
            places = places_of(points[best])
            centre, mixes = places.mean(axis=0), rng.standard_normal((_PILOT_CASES, _ELITE))
            new = ndtr(centre + np.einsum("ne,ed->nd", mixes, places - centre) / _ELITE**0.5)
        if not best.size:
            raise InputError(
                "The model draws random numbers, and no path that was tried could have given the "
                "observations. The paths fail, stop early, give NaN, or give 0 where the errors "
                "forbid that.",
                remedy="Check the ranges, the window and the kind of error.",
            )
        return space.cases(points[best[:_MEASURED_CASES]])

    def _enough_for(self, cases: Columns, wanted: float) -> int:
        state_bytes = max(self._bare[0].catalog.state_bytes, 1)
        most = max(min(MOST_PARTICLES, _MOST_BYTES // state_bytes), FEWEST_PARTICLES)
        particles = min(_PILOT_PARTICLES, most)
        # A small variance falls as one over the particles, so the rest of the way needs no trial.
        while (variance := self._variance(cases, particles)) > 1 and particles < most:
            particles = min(int(particles * min(max(variance, 2), 8)), most)
        if variance > _MOST_VARIANCE:
            raise InputError(
                f"The model draws random numbers, and even a filter of {most:,} particles gives an "
                "unsteady likelihood, as few of them come near the observations.",
                remedy="Widen the errors or estimate their scale, add noise with perturb, or use a "
                "shorter window.",
            )
        return min(max(math.ceil(particles * variance / wanted), FEWEST_PARTICLES), most)

    def _variance(self, cases: Columns, particles: int) -> float:
        """Give that of the median case's log likelihood."""
        again = {name: column.repeat(_REPEATS, axis=0) for name, column in cases.items()}
        logs = self._estimate(again, particles, True).log_likelihoods.reshape(-1, _REPEATS)
        own = [row.var(ddof=1) if np.isfinite(row).all() else math.inf for row in logs]
        return float(np.median(own))

    def _estimate(
        self,
        cases: Columns,
        particles: int,
        repeats: bool,
        keeps_paths: bool = False,
        skipped: int = 0,
    ) -> Estimates:
        """Filter each case, with the particles that follow those of `skipped` other filters."""
        runner, copies = self.trials.runner, self.trials.scratch(1).earlier_copies(cases)
        cases = cases | {"replicate": (skipped + copies * repeats) * particles}
        workers = runner.capacity(len(copies))
        parts, order = [], []
        for job, rows in self._by_site(cases):
            sent = job.spec.code.pack(job) if runner.executor.is_isolated else job
            for some in np.array_split(rows, min(len(rows), _PARTS_A_WORKER * workers)):
                parts.append((sent, take_rows(cases, some), particles, keeps_paths))
                order.append(some)
        return joined(runner.map(_run_part, parts, sys.maxsize), np.concatenate(order).argsort())

    def _by_site(self, cases: Columns) -> Iterator[tuple[LikelihoodFilter, Positions]]:
        """Split cases by the observations that are theirs."""
        bare, terms = self._bare
        count = len(cases["replicate"])
        sites, observations = np.zeros((count, len(terms)), int), []
        for column, term in enumerate(terms):
            whole = term.comparison.observations
            parts = [(whole, np.arange(count))]
            if isinstance(whole.source, Sites):
                parts = list(whole.source.split(cases))
            for number, (_, rows) in enumerate(parts):
                sites[rows, column] = number
            observations.append([own for own, _ in parts])
        for site in np.unique(sites, axis=0):
            readings: dict[int, list[Reading]] = {}
            for term, each, number in zip(terms, observations, site, strict=True):
                for step, reading in _readings(term, each[number]):
                    readings.setdefault(step, []).append(reading)
            yield replace(bare, readings=readings), np.flatnonzero((sites == site).all(axis=1))

    @cached_property
    def _bare(self) -> tuple[LikelihoodFilter, list[Term]]:
        """Give a filter that lacks its readings, and the terms that those come from.

        A few ordinary members are run for it, whose store shows how outputs and observations match.
        """
        with self.trials.store_of(self.trial_cases, 1) as (evaluator, _):
            catalog, setup = read_catalog(evaluator.place), evaluator.setup
            terms = open_terms(self.trials.study, evaluator.place, catalog)
        spec = setup.spec()
        spec.record_fields = setup.memo.compilation.fields if setup.memo.compilation else None
        return LikelihoodFilter(spec, catalog, {}, frozenset(evaluator.scales)), terms


def _readings(term: Term, observations: Observations) -> Iterator[tuple[int, Reading]]:
    values, positions = observations.source.read(slice(None)), observations.positions
    scales = observations.scales.read(slice(None)) if observations.scales else None
    for row, step in enumerate(observations.steps.tolist()):
        if (columns := np.flatnonzero(~np.isnan(values[row]))).size:
            own = np.unravel_index(columns, [len(each) for each in positions]) if positions else ()
            cells = tuple(each[at] for each, at in zip(positions, own, strict=True))
            scale = None if scales is None else scales[row, columns]
            variable = term.comparison.variable
            yield step, Reading(variable, term.error, cells, values[row, columns], scale)


# A worker that unpacked each part anew would load the model's machine code each time.
_unpacked = functools.lru_cache(maxsize=1)(unpack)


def _run_part(part: tuple[LikelihoodFilter | bytes, Columns, int, bool]) -> Estimates:
    sent, *arguments = part
    job: Any = _unpacked(sent) if isinstance(sent, bytes) else sent
    job.spec.code.activate()
    estimates: Estimates = job.run(*arguments)
    return estimates
