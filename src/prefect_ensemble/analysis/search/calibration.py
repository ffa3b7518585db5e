"""The search for the best parameters, in rounds that grow one store."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from prefect_ensemble.analysis.designs import model_parameters
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.likelihood import sets_with_errors
from prefect_ensemble.analysis.scoring.live import final_reading
from prefect_ensemble.analysis.scoring.scorecard import Scorecard, brief
from prefect_ensemble.analysis.scoring.scores import member_scores_only, update_scores
from prefect_ensemble.analysis.scoring.tensorboard import Board
from prefect_ensemble.analysis.search.choice import (
    EXHAUSTIVE,
    choose_optimiser,
    load_optimiser,
    one_round,
)
from prefect_ensemble.analysis.search.coordinates import every_point, points_of
from prefect_ensemble.analysis.search.driver import ArrayFit, Driver
from prefect_ensemble.analysis.search.journal import KNOWN, RECOUNT, Entry, Evaluation, Journal
from prefect_ensemble.analysis.search.measures import Measures, mean_likelihood
from prefect_ensemble.analysis.search.noise.filtering import Filtering, can_filter
from prefect_ensemble.analysis.search.noise.trials import Trials, may_be_noisy
from prefect_ensemble.analysis.search.objectives import Objectives
from prefect_ensemble.analysis.search.result import SearchResult, Table
from prefect_ensemble.analysis.search.search import MODEL, MOST_VALUES, Search
from prefect_ensemble.engine.planning.inherited_members import with_stored_cases
from prefect_ensemble.errors import EnsembleError, InputError, suggest
from prefect_ensemble.io.digests import digest
from prefect_ensemble.io.wording import counted, with_units
from prefect_ensemble.methods.pareto import front
from prefect_ensemble.methods.protocol import Floats, Problem, Rounds
from prefect_ensemble.methods.side_by_side import side_by_side
from prefect_ensemble.methods.table import load_method
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.status import FAILED, read_status
from prefect_ensemble.study.members import Columns, as_rows, build_members, take_rows
from prefect_ensemble.study.objectives import LIKELIHOOD
from prefect_ensemble.study.observations.matched import Positions, evenly
from prefect_ensemble.study.searches import Calibration
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study

_MOST_KNOWN = 400
_ROWS_SHOWN = 30
_VARIANCE = 0.2
"""Of a filter's log likelihood. Unlike a sampler, an optimiser is misled by noise."""
_FINALISTS, _RECOUNTS = 16, 16
_ADD_REPLICATES = "Add replicates, as in replicates: 100. Each likelihood is then their mean."
_ADD_PARTICLES = "Add particles: 200 to calibrate. A particle filter then gives each likelihood."
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    """A member that a calibration puts forward."""

    member: int
    parameters: dict[str, Any]
    scores: dict[str, float]
    """By objective."""


@dataclass(frozen=True, kw_only=True)
class CalibrationResult(SearchResult):
    objective: str
    """The first, if there are several. `parameters`, `member` and `score` go by it."""
    parameters: dict[str, Any]
    member: int
    """The one that has these parameters; with replicates, the first."""
    score: float
    """With replicates, their mean."""
    converged: bool
    front: list[int]
    """The members that no other beats. With `for_each`, those of each value."""
    cases: list[dict[str, Any]]
    """Their parameters, as a study's `cases` takes them."""
    choices: list[Choice] = field(repr=False)
    """Those members again, with their scores."""
    particles: int = 1
    """Of the filter that gave each likelihood, if the model draws random numbers."""
    scores: Scorecard | None = None
    """Of every member in the store, on every set."""

    def findings(self) -> list[Table]:
        first = self.choices[0]
        header = ["member", *(with_units(n, self.units.get(n)) for n in first.parameters)]
        shown = [self.choices[row] for row in evenly(len(self.choices), _ROWS_SHOWN)]
        rows = [
            [c.member, *map(brief, [*c.parameters.values(), *c.scores.values()])] for c in shown
        ]
        caption = "The members that no other beats" if len(first.scores) > 1 else "The best members"
        caption += f" ({len(shown)} of {len(self.choices):,})" * (len(shown) < len(self.choices))
        return [Table(caption, [[*header, *first.scores], *rows], len(self.choices) == 1)]

    def __str__(self) -> str:
        ending = "converged, and ended" if self.converged else "spent its budget"
        ending = "tried every possible member," if self.method == EXHAUSTIVE else ending
        text = (
            f"The search {ending} after {counted(self.rounds, 'round')} and {self.members:,} "
            f"members ({self.computed:,} computed, {self.failed:,} failed)."
        )
        if self.particles > 1:
            text += f" The model is noisy, so each likelihood took {self.particles:,} particles."
        if len(self.choices) > 1:
            return text
        best = ", ".join(f"{name}={brief(value)}" for name, value in self.parameters.items())
        own = [m for m in (self.scores.best if self.scores else ()) if m.member == self.member]
        lines = own[0].lines() if own else []
        return "\n".join(
            [text, f"Best: {best}, with {self.objective} = {brief(self.score)}", *lines]
        )


class Calibrator(Search[CalibrationResult]):
    section, ending, request = "calibrate", "calibration", "say what to search"

    def __init__(
        self, study: Study, *, overwrite: bool = False, accept_change: bool = False
    ) -> None:
        written = self.section_of(study)
        with under(study.file):
            self._spec = spec = _with_range_for_each(study, written)
        with_errors = sets_with_errors(study)
        super().__init__(study, spec, with_errors, overwrite=overwrite, accept_change=accept_change)
        self._prepare(study)
        self._axis = self._space.axes[spec.for_each].start if spec.for_each else None
        self._searches = 1 if self._axis is None else self._space.choices[self._axis]
        self._points = spec.budget // study.replicates
        with under(study.file), under("calibrate.objective"):
            self.objectives = Objectives(study, self.experiment)
        with under(study.file), under("calibrate"):
            self._check_scales()
            self._choose_method()
        self.tried: tuple[Positions, Floats] = np.empty(0, int), np.empty((0, 0))
        """Once it has run: each member, and its score on each objective."""

    def _choose_method(self) -> None:
        spec, objectives = self._spec, self.objectives
        more = {
            "the objective": objectives.describe(),
            "the rounds": (spec.population, spec.tolerance),
            "the replicates": self.study.replicates,
        }
        if spec.particles:
            more["the number of particles"] = spec.particles
        self._subject = self._describe(objectives.sets, **more)
        is_own = bool(spec.method and ":" in spec.method)
        self._all = None if is_own else every_point(self._space, self._points * self._searches)
        if self._all is not None:
            self.method, self.expected_runs = EXHAUSTIVE, len(self._all) * self.study.replicates
            self._method = one_round(self._all)
            return
        self.method = choose_optimiser(
            spec,
            self._space.dimensions - bool(spec.for_each),
            len(objectives.names),
            self.study.replicates,
            None if spec.method else self._begun_method(),
        )
        self._method, code = load_optimiser(self.method, self.study.folder)
        self._subject |= {"the method's code": code} if code else {}
        self.expected_runs = spec.budget * self._searches

    def _begun_method(self) -> str | None:
        """Name the method with which this very search was begun, if it was."""
        if self._header:
            before = dict(self._header.subject, **{MODEL: self._subject[MODEL]})
            return self._header.method if before == self._subject else None
        # Before there were journals, a store shows it by holding the first point of CMA-ES.
        if self._spec.for_each or not (stored := self._evaluator.stored_cases(self._space.names)):
            return None
        try:
            problem = self._problem(budget=2**31, size=self._spec.population)
            first = next(load_method("cmaes").run(problem, self._generator(1))).points[:1]
        except InputError:  # its library is not installed
            return None
        return "cmaes" if as_rows(self._space.cases(first))[0] in as_rows(stored[0]) else None

    def _run(self, journal: Journal, runner: AnalysisRunner) -> CalibrationResult:
        objectives, computed_before = self.objectives, runner.computed
        is_current = self._resume(journal, self._subject, runner)
        filtering = self._filtering(journal, runner)
        gives_values = self._gives_values() and not filtering
        measures = Measures(self.study, objectives.measures, self.place, gives_values)
        if self._header is None and self._method.needs_known and is_current:
            self._note_known(journal, measures, runner)
        self._declare(journal, self._subject, particles=filtering.particles if filtering else 1)
        tried = self._known(journal)
        hopeless = (
            f"No member of the first round has a value for {' and '.join(objectives.names)}: they "
            "stop before the last observation, or give NaN. Narrow the ranges or the window."
        )
        driver = Driver(
            self._space,
            journal,
            runner,
            self._evaluator,
            measures,
            objectives.losses,
            self.expected_runs,
            hopeless="" if tried else hopeless,
            budget=self._spec.budget * self._searches,
            history=digest(tried[0][0].points) if tried else "",
            measures_again=int(self._accept_change),
        )
        problem = self._problem(
            budget=self._points,
            size=self._spec.population,
            objectives=len(objectives.names),
            tolerance=self._spec.tolerance,
            known=driver.answers(*tried[0]) if tried else None,
        )
        for entry, evaluation in driver.run(self._rounds_of(problem, driver.fit)):
            tried.append((entry, replace(evaluation, values=None)))
            if driver.rounds == 1 and LIKELIHOOD in objectives.measures and not filtering:
                remedy = _ADD_PARTICLES if self._can_filter else _ADD_REPLICATES
                self._refuse_one_path(entry, evaluation, driver, remedy)
            if runner.computed > computed_before and not self._spec.for_each:
                self._log_best(driver.rounds, np.concatenate([each.measured for _, each in tried]))
            if self.study.tensorboard:
                self._store_scores(runner)
        self._store_scores(runner)
        return self._result(tried, driver, filtering, computed_before)

    @property
    def may_take_particles(self) -> bool:
        return self._can_filter and bool(self._spec.particles or may_be_noisy(self.experiment))

    @property
    def _can_filter(self) -> bool:
        is_wanted = LIKELIHOOD in self.objectives.measures
        return is_wanted and can_filter(self.experiment, sets_with_errors(self.study))

    def _filtering(self, journal: Journal, runner: AnalysisRunner) -> Filtering | None:
        """Let particle filters give the likelihoods, if the model is noisy and allows that."""
        given, header = self._spec.particles, self._header
        filtering = Filtering(self._trials(journal, runner), self.trial_cases)
        if header:
            filtering.particles = header.particles
        elif self._can_filter and (given or self._is_noisy(filtering.trials)):
            with under(self.study.file), under("calibrate"):
                filtering.particles = filtering.choose_particles(
                    self._space, self._generator(5), _VARIANCE, given, self._axis
                )
        if filtering.particles <= 1:
            return None
        self._evaluator.likelihood = filtering.log_likelihoods
        return filtering

    def _is_noisy(self, trials: Trials) -> bool:
        return may_be_noisy(self.experiment) and trials.are_noisy(self.trial_cases)

    def _known(self, journal: Journal) -> list[tuple[Entry, Evaluation]]:
        """Give the journal's round of members from before the search, if it has one."""
        known = journal.read(KNOWN)
        if known and known.evaluation and known.evaluation.store == self._evaluator.store_id():
            return [(known, known.evaluation)]
        return []

    def _log_best(self, number: int, measured: Floats) -> None:
        objectives = self.objectives
        best = objectives.scores(measured)[objectives.losses(measured)[:, 0].argmin(), 0]
        logger.info("Round %d: the best %s is %.6g.", number, objectives.names[0], best)

    def _rounds_of(self, problem: Problem, fit: ArrayFit | None) -> Rounds:
        if self._axis is None or self._all is not None:
            return self._method.run(replace(problem, fit=fit), self._generator(1))
        middles = (np.arange(self._searches)[:, None] + 0.5) / self._searches
        sites = self._space.cases(middles.repeat(self._space.dimensions, axis=1))
        fits = [
            fit and replace(fit, measures=replace(fit.measures, site=take_rows(sites, row)))
            for row in np.arange(self._searches)[:, None]
        ]
        return side_by_side(self._method.run, self._axis, fits, problem, self._generator(1))

    def _gives_values(self) -> bool:
        """Tell whether the method can learn from the values at the observations."""
        is_wanted = self._method.needs_values and self.objectives.follow_from_values
        if not is_wanted or self.study.replicates > 1:
            return False
        count = self._count_observations(self.objectives.sets)
        return count * (self.expected_runs + _MOST_KNOWN * self._searches) <= MOST_VALUES

    def _note_known(self, journal: Journal, measures: Measures, runner: AnalysisRunner) -> None:
        """Put the members that the store holds already into the journal, or the best of many."""
        space, evaluator = self._space, self._evaluator
        stored = None if any(space.shapes.values()) else evaluator.stored_cases(space.names)
        if stored is None:
            return
        (cases, members), points = stored, points_of(space, stored[0])
        rows = np.flatnonzero(~np.isnan(points).any(axis=1))
        if len(rows) > (most := _MOST_KNOWN * self._searches):
            measured = measures.read(self.place, members[rows], take_rows(cases, rows), runner)
            losses = self.objectives.losses(measures.average(measured))
            rows = rows[losses.argsort(axis=0).argsort(axis=0).min(axis=1).argsort(kind="stable")]
            rows = np.union1d(rows[: most // 2], rows[evenly(len(rows), most // 2)])
        if rows.size:
            cases, allowed = take_rows(cases, rows), np.ones(len(rows), bool)
            evaluation = evaluator.measure(cases, members[rows], measures, runner)
            journal.write(KNOWN, Entry(cases, points[rows], allowed, evaluation=evaluation))

    def _result(
        self,
        tried: list[tuple[Entry, Evaluation]],
        driver: Driver,
        filtering: Filtering | None,
        computed_before: int,
    ) -> CalibrationResult:
        objectives, names = self.objectives, self.objectives.names
        cases = {n: np.concatenate([e.cases[n] for e, _ in tried]) for n in self._spec.ranges}
        measured = np.concatenate([each.measured for _, each in tried])
        members = np.concatenate([each.members for _, each in tried if each.members is not None])
        losses, scores = objectives.losses(measured), objectives.scores(measured)
        self.tried = members[:, 0], np.where(np.isfinite(losses), scores, np.nan)
        if filtering:
            rows = self._unbeaten(cases, losses, members[:, 0], _FINALISTS)
            finalists, measured = measured[rows], np.full_like(measured, np.nan)
            again = _recount(filtering, take_rows(cases, rows), driver)
            finalists[:, objectives.measures.index("likelihood")] = again
            measured[rows] = finalists
            losses, scores = objectives.losses(measured), objectives.scores(measured)
        rows = self._unbeaten(cases, losses, members[:, 0])
        choices = [
            Choice(
                int(members[row, 0]), values, dict(zip(names, scores[row].tolist(), strict=True))
            )
            for row, values in zip(rows, as_rows(take_rows(cases, rows)), strict=True)
        ]
        status = read_status(self.place, read_catalog(self.place))[np.unique(members)]
        warnings = list(driver.report.warnings)
        if failed := int((status == FAILED).sum()):
            hint = f"See why with prefect-ensemble status {self.place.location}"
            warnings.append(f"{counted(failed, 'member')} failed, and ranked last. {hint}")
        return CalibrationResult(
            **self._outcome(driver, computed_before),
            members=len(status),
            failed=failed,
            warnings=warnings,
            objective=names[0],
            parameters=choices[0].parameters,
            member=choices[0].member,
            score=choices[0].scores[names[0]],
            converged=driver.report.converged,
            front=[each.member for each in choices],
            cases=as_rows({n: cases[n][rows] for n in cases if n not in self._scales}),
            choices=choices,
            particles=filtering.particles if filtering else 1,
        )

    def _unbeaten(
        self, cases: Columns, losses: Floats, members: Positions, most: int = 1
    ) -> Positions:
        """Find the best rows of each search, or its Pareto front in the order of the first loss."""
        name, found = self._spec.for_each, list[int]()
        groups = cases[name] if name else np.zeros(len(losses))
        for group in dict.fromkeys(groups.tolist()):
            rows = np.flatnonzero((groups == group) & np.isfinite(losses[:, 0]))
            if not rows.size:
                raise EnsembleError(
                    f"No member{f' with {name}={group}' * bool(name)} has a value for the "
                    f"objective. `prefect-ensemble status {self.place.location}` says why members "
                    "failed."
                )
            rows = rows[np.argsort(losses[rows, 0], kind="stable")]
            rows = rows[:most] if losses.shape[1] == 1 else rows[front(losses[rows])]
            found += rows[np.sort(np.unique(members[rows], return_index=True)[1])].tolist()
        return np.array(found)

    def _check_scales(self) -> None:
        if self._spec.particles and not self._can_filter:
            raise InputError(
                "particles: a filter needs objective: likelihood, a Process that steps, and "
                "independent errors.",
                remedy="Remove it. With replicates, each score is their mean.",
            )
        if LIKELIHOOD in self.objectives.measures:
            self._require_ranges_of_errors()
        elif self._scales:
            raise InputError(
                f"ranges: '{self._scales[0]}' belongs to an error, and the objective uses none.",
                remedy="Remove its range, or set objective: likelihood.",
            )

    def _store_scores(self, runner: AnalysisRunner) -> None:
        if self.study.validation:
            with Lease(self.place, wait=True) as writer:
                catalog = update_scores(writer, member_scores_only(self.study), runner)
            Board(self.study, catalog.id).record(final_reading(self.place, self.study))


def _recount(filtering: Filtering, cases: Columns, driver: Driver) -> Floats:
    """Estimate the likelihoods of the best cases anew, as luck has helped them to be the best."""
    entry = driver.journal.read(RECOUNT)
    if entry and entry.evaluation and entry.after == driver.history and not driver.measures_again:
        return entry.evaluation.measured[:, 0]
    again = {name: column.repeat(1 + _RECOUNTS, axis=0) for name, column in cases.items()}
    logs = filtering.log_likelihoods(again, repeats=True).reshape(-1, 1 + _RECOUNTS)
    found = Evaluation(mean_likelihood(logs[:, 1:])[:, None])
    nothing = np.empty((0, 0)), np.empty(0, bool)
    driver.journal.write(RECOUNT, Entry(cases, *nothing, driver.history, evaluation=found))
    return found.measured[:, 0]


def _with_range_for_each(study: Study, spec: Calibration) -> Calibration:
    """Make the parameter of `for_each` a choice among its swept values."""
    if (name := spec.for_each) is None:
        return spec
    parameters = model_parameters(study)
    columns = build_members(with_stored_cases(study), parameters).columns
    with under("calibrate.for_each"):
        if name in spec.ranges:
            raise InputError(f"'{name}' has a range too.", remedy="Remove one of the two.")
        if name not in (varied := columns.keys() - {"replicate"}) or columns[name].ndim > 1:
            raise InputError(
                f"the study sweeps no single value '{name}'. {suggest(name, varied)} List its "
                f"values, as in sweep: {{{name}: [north, south]}}."
            )
    options = list(dict.fromkeys(columns[name].tolist()))
    return spec.model_copy(update={"ranges": {name: {"choice": options}} | spec.ranges})
