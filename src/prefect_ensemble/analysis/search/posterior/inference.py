"""From a study's `posterior` section to a store of equally weighted members."""

import logging
import math
import sys
from collections import deque
from dataclasses import replace
from functools import partial

import numpy as np

from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.likelihood import open_terms, sets_with_errors
from prefect_ensemble.analysis.scoring.residuals import Residuals
from prefect_ensemble.analysis.scoring.scores import update_scores
from prefect_ensemble.analysis.search.choice import fewest_runs, require_budget
from prefect_ensemble.analysis.search.driver import Driver
from prefect_ensemble.analysis.search.evaluator import Evaluator
from prefect_ensemble.analysis.search.journal import (
    Entry,
    Evaluation,
    Header,
    Journal,
    read_entries,
    read_watched,
)
from prefect_ensemble.analysis.search.measures import Measures, mean_likelihood
from prefect_ensemble.analysis.search.noise.filtering import FEWEST_PARTICLES, Filtering, can_filter
from prefect_ensemble.analysis.search.noise.trials import SURVEY_CASES, TWINS, Trials, may_be_noisy
from prefect_ensemble.analysis.search.posterior.result import Marginal, PosteriorResult
from prefect_ensemble.analysis.search.search import MODEL, MOST_VALUES, Search
from prefect_ensemble.errors import OVERWRITE, InputError
from prefect_ensemble.methods import smc
from prefect_ensemble.methods.protocol import Floats, Report
from prefect_ensemble.methods.table import SAMPLERS, load_method
from prefect_ensemble.store.catalog import disown, find_catalog, read_catalog
from prefect_ensemble.store.derived import Derived, read_derived, replace_derived
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.posterior import (
    ENDS_OBSERVED,
    LOG_LIKELIHOOD,
    OF_POSTERIOR,
    is_posterior,
)
from prefect_ensemble.study.identity import earlier_copies, keys_of
from prefect_ensemble.study.members import Columns, take_rows
from prefect_ensemble.study.observations.matched import evenly
from prefect_ensemble.study.searches import Posterior
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study

DEFAULT_BUDGET = 300
"""For the methods that plan their rounds by it."""
_USUAL_ROUNDS = 25
_AUDITED_OF_A_ROUND = 2
_VARIANCE = 0.5
"""Of a filter's log likelihood. About 1 costs least, and parameters that fit worse have more."""
_MOST_PRIOR_VALUES = 2**22
_HOPELESS = (
    "No member from the priors could have given the observations: they fail, stop early, give NaN, "
    "or give 0 or less where the errors forbid that. Check the priors, the window and the kind of "
    "error."
)
_USE_SMC = ("Start again with ", OVERWRITE, " and method: smc, which allows for that.")
logger = logging.getLogger(__name__)


class Inference(Search[PosteriorResult]):
    """A posterior, whose rounds run in a scratch store and whose final members in its own."""

    section, ending, request = "posterior", "posterior", "give the priors"

    def __init__(
        self, study: Study, *, overwrite: bool = False, accept_change: bool = False
    ) -> None:
        self._spec, self._sets = self.section_of(study), sets_with_errors(study)
        super().__init__(
            study, self._spec, self._sets, overwrite=overwrite, accept_change=accept_change
        )
        self.method, self._method = self._spec.method, load_method(self._spec.method)
        is_noisy = self._header and self._header.particles > 1
        last = deque(read_entries(self._rounds) if is_noisy else (), maxlen=1)
        fitted = last[0].cases if last else None
        self._prepare(study, grows=False, keeps_repeats=True, fitted=fitted)
        with under(study.file), under("posterior"):
            if LOG_LIKELIHOOD in (*self._scales, *self.experiment.model.variables):
                raise InputError(
                    f"the store would need the name '{LOG_LIKELIHOOD}' twice.",
                    remedy="Rename one of them.",
                )
            self._require_ranges_of_errors()
            self._check_forms()
            self._plan_runs()
        members = self._spec.members or (None if self._method.needs_values else smc.MEMBERS)
        more: dict[str, object] = {"the number of members": members}
        if self._spec.particles:
            more["the number of particles"] = self._spec.particles
        self._subject = self._describe(self._sets, **more)
        self._refuse_changes()

    @classmethod
    def section_of(cls, study: Study) -> Posterior:
        spec: Posterior = super().section_of(study)
        with under(study.file), under("posterior"):
            _check_study(study)
        return spec

    @property
    def may_take_particles(self) -> bool:
        return self.is_open_ended and not self._spec.particles and may_be_noisy(self.experiment)

    def prior(self, tries: int) -> Columns:
        """Draw from the priors. Of so many tries, those that meet the constraints are kept."""
        space = self._space
        tries = min(tries, max(_MOST_PRIOR_VALUES // space.dimensions, 2))
        points = self._generator(2).random((tries, space.dimensions))
        allowed = points[space.allows(points)]
        return space.cases(np.r_[space.random(min(tries, 100), self._generator(0)), allowed])

    def _check_forms(self) -> None:
        for name in self._varied_sites(self.study.validation):
            raise InputError(
                f"the observations differ by '{name}', and a posterior weighs all its members by "
                "the same ones.",
                remedy=f"Give '{name}' one value under parameters.",
            )
        for spec in self._sets if self._method.needs_fixed_errors else ():
            forms = spec.error.forms(self._spec.ranges) if spec.error else {}
            for words in (words for form, words in forms.items() if form != "ar1"):
                raise InputError(
                    f"the {self.method} cannot take {words}, as in the set '{spec.name}'.",
                    remedy="Give it normal or lognormal errors whose scale is a number or a "
                    "column, or use method: emulator or smc.",
                )

    def _plan_runs(self) -> None:
        spec = self._spec
        needs = fewest_runs(SAMPLERS, self._space.dimensions, spec.members, 1)
        if spec.particles and self._method.needs_values:
            raise InputError(
                f"particles: {self.method} runs each member once.", remedy="Use method: smc."
            )
        self._budget = spec.budget
        if self._method.needs_values:
            self._budget = spec.budget or max(DEFAULT_BUDGET, needs[self.method])
        if self._budget:
            require_budget(self.method, self._budget, needs, "members")
        usual = _USUAL_ROUNDS * (spec.members or smc.MEMBERS) * (spec.particles or 1)
        self.expected_runs = self._budget or usual
        if not self._method.needs_values:
            self.expected_runs = min(self.expected_runs, usual)
            self.is_open_ended = self.expected_runs != self._budget
        elif (count := self._count_observations(self._sets)) * self.expected_runs > MOST_VALUES:
            raise InputError(
                f"{self.method} would hold {count:,} observations for each of "
                f"{self.expected_runs:,} runs, and the limit is {MOST_VALUES:,} values.",
                remedy="Lower budget, compare fewer observations, or use method: smc.",
            )

    def _refuse_changes(self) -> None:
        """Refuse the rounds of another study, as far as that shows without running the model."""
        if self._header is None:
            if find_catalog(self.place) and not self._overwrite:
                raise InputError(
                    f"{self.place.location} holds results, but their rounds are not at "
                    f"{self._rounds.location}.",
                    remedy=("Choose another store, or replace it with ", OVERWRITE, "."),
                )
            return
        changes = self._changes(self._subject)
        harmless, harmful = [MODEL] * (MODEL in changes), [c for c in changes if c != MODEL]
        if before := read_watched(self._rounds):
            harmless += self._evaluator.compare(before)[1]
        if harmful or (harmless and not self._accept_change):
            raise self._evaluator.refusal(harmless, harmful)

    def _run(self, journal: Journal, runner: AnalysisRunner) -> PosteriorResult:
        self._refuse_changes()
        self._evaluator.confirm(runner)
        trials = self._trials(journal, runner)
        filtering = Filtering(trials, self.trial_cases)
        particles, scratch = self._open(journal, trials, filtering)
        with_paths = partial(trials.with_paths, particles, self._generator(4))
        if filtering.particles:
            scratch.likelihood = partial(filtering.log_likelihoods, repeats=True)
        measures = Measures(self.study, ["likelihood"], scratch.place, self._method.needs_values)
        driver = Driver(
            self._space,
            journal,
            runner,
            scratch,
            measures,
            _losses,
            min(
                self.expected_runs * particles // (self._spec.particles or 1),
                self._budget or sys.maxsize,
            ),
            hopeless=_HOPELESS,
            budget=self._budget or math.inf,
            final=self._evaluator,
            with_paths=(filtering.with_paths if filtering.particles else with_paths)
            if particles > 1
            else None,
            particles=filtering.particles,
            history=str(self._budget) * self._method.needs_values,
        )
        problem = self._problem(budget=self._budget, size=self._spec.members, fit=driver.fit)
        problem = replace(problem, tries_mixture=not self._header or self._header.tries_mixture)
        computed_before, misfits = runner.computed, list[dict[str, float]]()
        for entry, evaluation in driver.run(self._method.run(problem, self._generator(1))):
            if driver.rounds == 1 and self._method.needs_values:
                self._refuse_one_path(entry, evaluation, driver, _USE_SMC)
            if entry.is_final:
                final = entry.cases, evaluation.measured[:, 0]
            if evaluation.values is not None:
                misfits.append(_misfits(measures, entry.cases, evaluation.values))
                shown = ", ".join(f"{name} {value:.3g}" for name, value in misfits[-1].items())
                logger.info("Its misfit, which should come near 1: %s.", shown)
        self._store(*final, driver.report, runner)
        if not scratch.grows:
            scratch.remove(journal.writer)
        return self._result(*final, misfits, driver, computed_before)

    def _open(
        self, journal: Journal, trials: Trials, filtering: Filtering
    ) -> tuple[int, Evaluator]:
        """Begin the journal, or make sure that the model still gives the answers in it.

        Returns the paths behind each likelihood, and the evaluator for the rounds.
        """
        header = self._header
        particles = (header and header.particles) or self._choose_particles(trials, filtering)
        if particles > 1 and can_filter(self.experiment, self._sets):
            filtering.particles = particles
        replicates = 1 if filtering.particles else particles
        # A method that takes few runs keeps them, as it may be resumed with a larger budget.
        scratch = self._scratch("round.zarr", replicates, grows=self._method.needs_values)
        accepted = header.accepted if header else 0
        if header is None:
            journal.forget()
            scratch.remove(journal.writer)
            if not self.place.volume.is_vacant(self.place.name):
                with Lease(self.place, wait=True) as own:
                    disown(own)
        elif self._accept_change:
            if not scratch.grows:
                scratch.remove(journal.writer)
            if before := read_watched(self._rounds):
                journal.watch(self._evaluator.compare(before)[0])
            accepted = sum(1 for _ in journal.entries())
        # The members of a finished posterior have just been checked, as any store's are.
        elif not ((catalog := find_catalog(self.place)) and is_posterior(catalog)):
            scratch.is_confirmed = self._audit(
                journal, replace(header, particles=particles), filtering
            )
        self._declare(journal, self._subject, accepted=accepted, particles=particles)
        return particles, scratch

    def _choose_particles(self, trials: Trials, filtering: Filtering) -> int:
        if self._method.needs_values:
            return 1
        spec, prior = (
            self._spec,
            self._space.cases(self._space.random(SURVEY_CASES, self._generator(3))),
        )
        if not trials.are_noisy(take_rows(prior, slice(TWINS))):
            return 1
        if self._header:
            raise InputError(
                "The model draws random numbers, and an earlier release took one path for its "
                "likelihood in these rounds.",
                remedy=("Start again with ", OVERWRITE, "."),
            )
        if not can_filter(self.experiment, self._sets):
            return trials.choose_particles(prior, spec.particles)
        with under(self.study.file), under("posterior"):
            self._require_budget_for(spec.particles or FEWEST_PARTICLES)
            chosen = filtering.choose_particles(
                self._space, self._generator(5), _VARIANCE, spec.particles
            )
            self._require_budget_for(chosen)
        return max(chosen, 2)

    def _require_budget_for(self, particles: int) -> None:
        needed = smc.fewest_runs(self._space.dimensions, self._spec.members) * (1 + particles)
        if self._budget and self._budget < needed:
            raise InputError(
                f"the model draws random numbers, so with {particles:,} particles smc needs at "
                f"least {needed:,} runs, which is more than the budget of {self._budget:,}.",
                remedy="Raise budget, or lower members.",
            )

    def _audit(self, journal: Journal, header: Header, filtering: Filtering) -> bool:
        """Run a few members of the first and the last round again, and refuse on a difference.

        Returns whether any round has been answered.
        """
        answered = (
            (entry, entry.evaluation)
            for number, entry in enumerate(journal.entries())
            if number >= header.accepted and entry.evaluation and not entry.is_final
        )
        if (first := next(answered, None)) is None:
            return False
        rounds = [*deque(answered, maxlen=1), first]
        picked = [self._some_of(*each) for each in rounds]
        seconds = rounds[0][1].seconds * (1 + filtering.particles)
        affordable = int(self.study.watch.repeat_within / max(seconds, 1e-6))
        before = np.concatenate([each for _, each in picked])[:affordable]
        if not before.size:
            return True
        cases = {n: np.concatenate([c[n] for c, _ in picked])[:affordable] for n in picked[0][0]}
        if filtering.particles:
            now = filtering.log_likelihoods(cases)
        else:
            now = mean_likelihood(filtering.trials.log_likelihoods(cases, header.particles))
        for row in np.flatnonzero(~np.isclose(now, before, rtol=1e-6)):
            what = (
                "what the model gives: a member of the finished rounds had the log likelihood "
                f"{before[row]:.8g}, and now has {now[row]:.8g}"
            )
            raise self._evaluator.refusal([what])
        return True

    def _some_of(self, entry: Entry, evaluation: Evaluation) -> tuple[Columns, Floats]:
        """Pick members of a round that have a likelihood, from its best to its worst."""
        is_first = self._evaluator.earlier_copies(entry.cases) == 0
        likelihood = np.where(is_first, evaluation.measured[:, 0], np.nan)
        rows = np.argsort(-likelihood)[: np.isfinite(likelihood).sum()]
        rows = rows[evenly(len(rows), _AUDITED_OF_A_ROUND)]
        return take_rows(entry.cases, rows), likelihood[rows]

    def _store(
        self, cases: Columns, likelihood: Floats, report: Report, runner: AnalysisRunner
    ) -> None:
        """Mark the store as a posterior, once it has the final members."""
        self._evaluator.run(cases, runner, retry_failed=False)
        facts = {} if report.log_evidence is None else {"log_evidence": report.log_evidence}
        catalog = read_catalog(self.place)
        used = [
            each.comparison.observations for each in open_terms(self.study, self.place, catalog)
        ]
        if any(catalog.clock.steps in each.steps[each.present > 0] for each in used):
            facts[ENDS_OBSERVED] = True
        arrays = {LOG_LIKELIHOOD: Derived(likelihood, {OF_POSTERIOR: True} | facts)}
        arrays |= {name: Derived(cases[name], {OF_POSTERIOR: True}) for name in self._scales}
        with Lease(self.place, wait=True) as writer:
            catalog = read_catalog(self.place)
            replace_derived(writer, catalog, read_derived(self.place, catalog) | arrays)
            update_scores(writer, self.study, runner)

    def _result(
        self,
        cases: Columns,
        likelihood: Floats,
        misfits: list[dict[str, float]],
        driver: Driver,
        computed_before: int,
    ) -> PosteriorResult:
        report, warnings, ok = driver.report, list(driver.report.warnings), ~np.isnan(likelihood)
        if driver.failed:
            example = f" The first: {driver.first_failure}" if driver.first_failure else ""
            warnings.append(
                f"{driver.failed:,} runs failed, gave NaN or stopped before the last observation. "
                f"They count as impossible parameters.{example}"
            )
        drawn = {name: cases[name][ok] for name in self._spec.ranges}
        distinct = int((earlier_copies(keys_of(drawn, int(ok.sum()))) == 0).sum())
        possible = np.flatnonzero(np.isfinite(likelihood))
        for term in open_terms(self.study, self.place, read_catalog(self.place)):
            warnings += Residuals.of(term, possible, cases).warnings()
        return PosteriorResult(
            **self._outcome(driver, computed_before),
            members=int(ok.sum()),
            failed=driver.failed,
            warnings=warnings,
            parameters={name: Marginal.of(column) for name, column in drawn.items()},
            observations=[spec.name for spec in self._sets],
            log_evidence=report.log_evidence,
            log_evidence_error=report.log_evidence_error,
            distinct=distinct,
            stages=list(report.stages),
            misfits=misfits,
            particles=driver.particles or driver.evaluator.study.replicates,
        )


def _losses(measured: Floats) -> Floats:
    return np.where(np.isnan(measured), np.inf, -measured)


def _misfits(measures: Measures, cases: Columns, values: Floats) -> dict[str, float]:
    """Give the median member's chi-square for an observation of each set."""
    by_set: dict[str, list[Floats]] = {}
    for (name, _), residuals in measures.residuals(values, cases).items():
        by_set.setdefault(name, []).append(residuals)
    means = {name: np.square(np.hstack(parts)).mean(axis=1) for name, parts in by_set.items()}
    return {
        name: float(np.median(each[np.isfinite(each)]))
        for name, each in means.items()
        if np.isfinite(each).any()
    }


def _check_study(study: Study) -> None:
    if not sets_with_errors(study):
        raise InputError(
            "no validation set says how its observations scatter.",
            remedy="Give one an error, as in error: {normal: 2.0}.",
        )
    for spec in (each for each in study.validation if each.error and each.rerun):
        raise InputError(
            f"'{spec.name}' has a rerun, so it cannot have an error.", remedy="Remove one."
        )
    if study.assimilate:
        raise InputError(
            "assimilate would use the observations a second time.", remedy="Remove it."
        )
    if study.noise == "common":
        raise InputError(
            "with noise: common, every member would be judged under the same random numbers, and "
            "the intervals would be too narrow.",
            remedy="Remove that key.",
        )
    if study.replicates > 1:
        raise InputError(
            "a posterior averages over the paths of a noisy model by itself.",
            remedy="Remove replicates; posterior.particles sets their number.",
        )
