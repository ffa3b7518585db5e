"""From a study's `posterior` section to a store of equally weighted members."""

import os

import numpy as np

from prefect_ensemble.analysis.designs import (
    beside,
    model_parameters,
    search_place,
    search_space,
    with_cases,
)
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.likelihood import (
    log_likelihood,
    open_terms,
    sets_with_errors,
)
from prefect_ensemble.analysis.scoring.scores import update_scores
from prefect_ensemble.analysis.search.posterior.diagnostics import distinct_particles, doubts
from prefect_ensemble.analysis.search.posterior.journal import Journal, read_subject, read_watched
from prefect_ensemble.analysis.search.posterior.result import Marginal, PosteriorResult
from prefect_ensemble.analysis.search.posterior.rounds import Rounds
from prefect_ensemble.changes.files import Opened
from prefect_ensemble.changes.record import Watched
from prefect_ensemble.engine.planning import watching
from prefect_ensemble.engine.planning.growth import Change, refuse
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.summary import require_success
from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.format import stored
from prefect_ensemble.io.digests import digest
from prefect_ensemble.methods.smc import Sampler
from prefect_ensemble.model.composition import RESERVED_NAMES
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.store.catalog import ROOT, disown, find_catalog, read_catalog
from prefect_ensemble.store.derived import Derived, read_derived, replace_derived
from prefect_ensemble.store.lease import Lease, refuse_if_in_use
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.posterior import LOG_LIKELIHOOD, OF_POSTERIOR
from prefect_ensemble.study.members import Columns
from prefect_ensemble.study.searches import Posterior
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.validation_check import observations_of

_SCALE = Variable("param", type=float, bounds={"gt": 0})
_MODEL = "the model or its inputs"
_SCRATCH = "round.zarr"


class Inference:
    """A checked posterior. Nothing is written until it is run."""

    def __init__(
        self, study: Study, *, overwrite: bool = False, accept_change: bool = False
    ) -> None:
        self.study, self._overwrite, self._accept_change = study, overwrite, accept_change
        self._spec = posterior_section(study)
        with under(study.file):
            parameters = model_parameters(study)
            named = {spec.error.scale for spec in sets_with_errors(study) if spec.error}
            self._scales = [n for n in self._spec.ranges if n in named and n not in parameters]
            with under("posterior"):
                priors = dict.fromkeys(self._scales, _SCALE) | dict(parameters)
                self._space = search_space(study, self._spec, priors)
                self._first = self._space.random(self._spec.members, self._generator(0))
        self.place = search_place(study, self._spec, "posterior")
        self._rounds = beside(self.place, "rounds")
        first = self._space.cases(self._first)
        self.setup = Setup(
            self._study_of(first), self.place, overwrite=overwrite, accept_change=accept_change
        )
        with under(study.file), under("posterior"):
            self._check_scale_names(named, first)
        self.setup.check(wait=False)
        refuse_if_in_use(self._rounds)
        self._subject = self._describe_subject()
        self._continues()

    def run(self, runner: AnalysisRunner) -> PosteriorResult:
        computed_before = runner.computed
        scratch = self._rounds.locate(f"{self._rounds.location}/{_SCRATCH}")
        with Lease(self._rounds, wait=True) as writer:
            runner.confirm(self.setup)
            journal = self._open_journal(writer, scratch)
            rounds = Rounds(self.setup.experiment, self._space, scratch, journal, runner)
            sampler = Sampler(self._first, rounds, self._generator(1))
            if not np.isfinite(sampler.log_likelihood).any():
                raise EnsembleError(
                    "No member from the priors could have given the observations: they fail, stop "
                    "early, give NaN, or give 0 or less where the errors forbid that. Check the "
                    "priors, the window and the kind of error."
                )
            sampler.run()
            _remove_scratch(writer, scratch)
            cases = self._space.cases(sampler.points)
            warnings = [*doubts(sampler, self._space.names), *self._store(cases, sampler, runner)]
        if rounds.failed:
            example = f" The first: {rounds.first_failure}" if rounds.first_failure else ""
            warnings.append(
                f"{rounds.failed:,} runs failed, gave NaN or stopped before the last observation. "
                f"They count as impossible parameters.{example}"
            )
        return PosteriorResult(
            store=self.place.location,
            parameters={name: Marginal.of(cases[name]) for name in self._spec.ranges},
            observations=[spec.name for spec in sets_with_errors(self.study)],
            log_evidence=sampler.log_evidence,
            log_evidence_error=sampler.log_evidence_error,
            members=self._spec.members,
            distinct=distinct_particles(sampler),
            runs=rounds.runs + self._spec.members,
            computed=runner.computed - computed_before,
            failed=rounds.failed,
            stages=sampler.stages,
            warnings=warnings,
        )

    def prior(self, tries: int) -> Columns:
        """The first members, and those of so many more draws that meet the constraints."""
        points = self._generator(2).random((tries, len(self._space.names)))
        return self._space.cases(np.r_[self._first, points[self._space.allows(points)]])

    def _generator(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.study.seed, purpose])

    def _study_of(self, cases: Columns) -> Study:
        of_model = {name: column for name, column in cases.items() if name not in self._scales}
        return with_cases(self.study, of_model, keeps_repeats=True).replace(tensorboard=None)

    def _check_scale_names(self, named: set[float | str | None], first: Columns) -> None:
        experiment = self.setup.experiment
        taken = {*RESERVED_NAMES, *experiment.model.variables, *experiment.outputs.schedules}
        if len(self._scales) == len(self._space.names):
            raise InputError("no parameter of the model has a prior. Give at least one a range.")
        for name in taken.intersection(self._scales) | {LOG_LIKELIHOOD} & {*taken, *self._scales}:
            raise InputError(f"the store would need the name '{name}' twice. Rename one of them.")
        for name in (each for each in self._space.names if each in named):
            if first[name].dtype.kind not in "iuf" or (first[name] <= 0).any():
                raise InputError(f"'{name}' is the scale of an error. Give it a prior above 0.")

    def _describe_subject(self) -> dict[str, str]:
        """All that decides the rounds, by the words in which a change to it is reported."""
        experiment, study = self.setup.experiment, self.study
        clock, sets = experiment.clock, sets_with_errors(study)
        outputs, saved_as = experiment.outputs, experiment.output_fingerprint()
        parts = {
            _MODEL: sorted(stored(self.setup.fingerprint()).items()),
            "the fixed parameters": sorted(experiment.scalars.items()),
            "the seed": study.seed,
            "the clock": (clock.describe(0), digest(clock.positions(range(clock.steps + 1)))),
            "the priors": self._spec.describe_ranges(),
            "the number of members": self._spec.members,
            "the errors": [(spec.error.kind, spec.error.scale) for spec in sets if spec.error],
            "the compared outputs": [
                (saved_as[name], name in outputs.statistics and outputs.schedules.get(dim or ""))
                for spec in sets
                for name, dim in sorted(outputs.clock_of.items())
                if name in spec.compare
            ],
            "the observations": [
                (name, observations.digest)
                for spec in sets
                for name, observations in observations_of(spec, experiment, {}).items()
            ],
        }
        return {what: digest(repr(value)) for what, value in parts.items()}

    def _continues(self) -> bool:
        """Whether there are rounds to replay. Those of another study are refused."""
        if self._overwrite:
            return False
        before = read_subject(self._rounds)
        if before is None and find_catalog(self.place):
            raise InputError(
                f"{self.place.location} holds results, but their rounds are not at "
                f"{self._rounds.location}. Choose another store, or replace it with --overwrite."
            )
        changes = [
            Change(what, can_be_harmless=what == _MODEL)
            for what, now in self._subject.items()
            if before and before.get(what) != now
        ]
        if before and (then := self._watched()):
            changes += map(
                Change, watching.file_changes(then, watching.as_they_are(self.study, then))
            )
        if changes and not (self._accept_change and all(c.can_be_harmless for c in changes)):
            raise refuse(changes, self.place)
        return before is not None

    def _watched(self) -> Watched | None:
        """The files that the rounds so far have read, less those that the study exempts."""
        experiment, watched = self.setup.experiment, read_watched(self._rounds)
        home = os.path.normpath(experiment.loaded.home)
        return watched and watching.with_opened(experiment, watched.moved_to(home), Opened())

    def _open_journal(self, writer: Writer, scratch: Place) -> Journal:
        journal = Journal(writer)
        if not self._continues():
            journal.forget()
            if not self.place.volume.is_vacant(self.place.name):
                with Lease(self.place, wait=True) as own:
                    disown(own)
        if self._accept_change or read_subject(self._rounds) != self._subject:
            _remove_scratch(writer, scratch)
            journal.declare(self._subject)
        if self._accept_change and (then := self._watched()):
            journal.watch(watching.as_they_are(self.study, then))
        return journal

    def _store(self, cases: Columns, sampler: Sampler, runner: AnalysisRunner) -> list[str]:
        """Run the final members with all their outputs. Returns warnings."""
        place, study = self.place, self._study_of(cases)
        setup = Setup(study, place, accept_change=self._accept_change)
        earlier = find_catalog(place)
        if earlier and earlier.members_digest != setup.experiment.members.digest():
            setup = setup.with_members_of(study, overwrite=True)
        require_success(runner.run(setup))
        evidence = {"log_evidence": sampler.log_evidence}
        arrays = {LOG_LIKELIHOOD: Derived(sampler.log_likelihood, {OF_POSTERIOR: True} | evidence)}
        arrays |= {name: Derived(cases[name], {OF_POSTERIOR: True}) for name in self._scales}
        with Lease(place, wait=True) as writer:
            catalog = read_catalog(place)
            replace_derived(writer, catalog, read_derived(place, catalog) | arrays)
            catalog = update_scores(writer, study, runner)
        terms = open_terms(study, place, catalog)
        again = log_likelihood(terms, np.arange(catalog.members), cases, runner)
        if differing := int((~np.isclose(again, sampler.log_likelihood)).sum()):
            return [
                f"{differing:,} members fit differently when run again. Either the model has "
                "changed, or it is noisy: a member that repeats another has noise of its own, "
                "which the observations have not selected."
            ]
        return []


def posterior_section(study: Study) -> Posterior:
    """With the checks that need neither the model nor any file."""
    with under(study.file):
        if study.posterior is None:
            raise InputError("give the priors, as in posterior: {ranges: {rate: [0, 1]}}")
        with under("posterior"):
            _check_study(study)
    return study.posterior


def _check_study(study: Study) -> None:
    if not sets_with_errors(study):
        raise InputError(
            "no validation set says how its observations scatter. Give one an error, as in "
            "error: {normal: 2.0}."
        )
    for spec in (each for each in study.validation if each.error and each.rerun):
        raise InputError(f"'{spec.name}' has a rerun, so it cannot have an error. Remove one.")
    if study.assimilate:
        raise InputError("assimilate would use the observations a second time. Remove it.")
    if study.noise == "common":
        raise InputError(
            "with noise: common, every member would be judged under the same random numbers, and "
            "the intervals would be too narrow. Remove that key."
        )
    if study.replicates > 1:
        raise InputError("each member is run once. Remove replicates, and raise members instead.")


def _remove_scratch(writer: Writer, scratch: Place) -> None:
    """It is emptied first and its root goes last, so that a kill leaves a store of ours."""
    with Lease(scratch, wait=True) as own:
        disown(own)
    keys = [key for key in writer.place.volume.sizes(writer.place.name) if key.startswith(_SCRATCH)]
    for key in sorted(keys, key=lambda key: key == f"{_SCRATCH}/{ROOT}"):
        writer.delete(key)
