"""A checked study with the place of its store: what is compared, decided on and applied."""

import copy
import logging
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from prefect_ensemble.engine.planning import growth
from prefect_ensemble.engine.planning.destination import (
    existing_catalog,
    holds_no_results,
    place_of,
)
from prefect_ensemble.engine.planning.first_steps import FirstSteps
from prefect_ensemble.engine.planning.inherited_members import with_inherited_members
from prefect_ensemble.engine.planning.probe import ModelError, TooCostlyError, Trials
from prefect_ensemble.engine.planning.recent_changes import RecentInputs
from prefect_ensemble.engine.planning.redo import Redo, terms_of
from prefect_ensemble.engine.planning.rules import rules_for, with_defaults
from prefect_ensemble.engine.simulation.compiled.compilation import Compilation
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.engine.simulation.streams import Noise
from prefect_ensemble.engine.start_from.origin import Origin, origin_of
from prefect_ensemble.errors import OVERWRITE, InputError
from prefect_ensemble.format import Fingerprint, Rule
from prefect_ensemble.model.site import Site
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.processes.starts import Starts
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.dating import filled
from prefect_ensemble.study.experiment import Experiment, Outline, prepare
from prefect_ensemble.study.inputs.reading import Reading
from prefect_ensemble.study.inputs.source import Input
from prefect_ensemble.study.members import Ensemble, Members
from prefect_ensemble.study.outputs import Outputs
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.validation_check import check_validation

logger = logging.getLogger(__name__)


@dataclass
class Memo:
    """What was costly to find out. A run decides more than once, and a search once a round."""

    recent_inputs: RecentInputs = field(default_factory=RecentInputs)
    first_steps: FirstSteps | None = None
    growing_indexes: list[str] = field(default_factory=list)
    compilation: Compilation | None = None
    has_tried_origin: bool = False
    has_tried_filter: bool = False
    audit_seconds: float = 0.0
    """How much of `watch.repeat_within` has been spent."""
    comparison: tuple[object, Any] = (None, None)
    """The latest, with a stamp of the study and the store that it was of."""
    starts: Starts = field(default_factory=Starts)
    said: set[str] = field(default_factory=set)

    def warn_once(self, warning: str) -> None:
        if warning not in self.said:
            self.said.add(warning)
            logger.warning("%s", warning)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Setup:
    """A checked study, and the place of its store. Making one neither runs nor writes anything."""

    study: Study
    experiment: Experiment
    place: Place
    origin: Origin | None
    observations: dict[str, Reading]
    """How each set of observations was read."""
    overwrite: bool
    accept_change: bool
    redo: list[str]
    is_confirmed: bool
    """Whether the model has just been audited on this store, so that it need not be again."""
    is_round: bool
    """Whether it continues a search, whose next round will add to the same store."""
    trials: Trials
    memo: Memo

    def __init__(
        self,
        study: Study,
        place: Place | None = None,
        *,
        overwrite: bool = False,
        accept_change: bool = False,
        is_confirmed: bool = False,
        redo: Redo = None,
        is_for_a_run: bool = False,
        trials: Trials | None = None,
    ) -> None:
        """`is_for_a_run` refuses a changed model before it is started to show its outputs."""
        study = filled(study)
        # A study that names no store is refused only after its other faults.
        place = place or (place_of(study) if study.store else None)
        rules_of = partial(_rules_in_force, study, None if overwrite else place)
        rules = rules_of(None)
        study = with_inherited_members(with_defaults(study, rules), rules)
        trials = replace(trials or Trials(), store=place.location if place else "")
        if (overwrite or terms_of(redo)) and not trials.is_for_plan:
            trials.clear()

        def find_outputs(known: Outline, inputs: dict[str, Input]) -> dict[str, Variable] | None:
            if place and is_for_a_run and not (overwrite or accept_change):
                _refuse_changed_files(known, place)
            return _outputs_by_trial(known, inputs, trials, rules_of(known.members))

        with (memo := Memo()).starts.counting():
            experiment = prepare(study, afresh=overwrite, find_outputs=find_outputs)
        experiment = replace(experiment, rules=rules_of(experiment.members))
        vars(self).update(
            study=study,
            experiment=experiment,
            observations=check_validation(experiment),
            place=place or place_of(study),
            origin=origin_of(experiment),
            overwrite=overwrite,
            accept_change=accept_change,
            redo=terms_of(redo),
            is_confirmed=is_confirmed,
            is_round=False,
            trials=trials,
            memo=memo,
        )
        if self.redo and study.assimilate:
            raise InputError(
                "redo: a filter's members depend on each other, so none can start again alone.",
                remedy=("Start them all again with ", OVERWRITE, "."),
            )

    def __repr__(self) -> str:
        return f"<Setup of {self.study.name}: {len(self.experiment.members):,} members>"

    def but(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def with_members_of(self, study: Study, *, overwrite: bool = False) -> Self:
        """Set up the next round of a search, whose model need not be loaded or tried again."""
        experiment = self.experiment.with_members_of(study)
        return self.but(
            study=study,
            experiment=experiment,
            origin=origin_of(experiment),
            overwrite=overwrite,
            accept_change=False,
            is_confirmed=True,
            is_round=True,
        )

    @property
    def origin_fingerprint(self) -> Fingerprint:
        return self.origin.fingerprint if self.origin else {}

    def fingerprint(self) -> Fingerprint:
        """Give what decides a member's results, other than the clock and scalar parameters."""
        experiment = self.experiment
        return growth.fingerprint(experiment, experiment.clock.steps, self.origin_fingerprint)

    def spec(
        self, experiment: Experiment | None = None, code_may_differ: bool = False
    ) -> SimulationSpec:
        experiment = experiment or self.experiment
        return spec_of(experiment, self.origin, code_may_differ)


def spec_of(
    experiment: Experiment, origin: Origin | None = None, code_may_differ: bool = False
) -> SimulationSpec:
    return SimulationSpec(
        experiment.model,
        experiment.loaded.code,
        experiment.clock,
        experiment.fixed,
        experiment.inputs,
        experiment.outputs,
        experiment.study.seed,
        _noise_of(experiment, origin),
        origin,
        code_may_differ,
        perturbations=experiment.perturbations,
        paths=experiment.paths,
        site=Site(experiment.study.cluster.threads, other_shelves=origin.shelves if origin else ()),
    )


def _rules_in_force(study: Study, place: Place | None, members: Members | None) -> list[Rule]:
    """List a study's rules. The store is read only if some rule concerns the study."""
    rules = rules_for(study, members)
    return rules_for(study, members, find_catalog(place)) if rules and place else rules


def _outputs_by_trial(
    known: Outline, inputs: dict[str, Input], trials: Trials, rules: list[Rule]
) -> dict[str, Variable] | None:
    """Learn the outputs of a model that runs in one go from members whose results are kept."""
    loaded, members = known.loaded, known.members
    if trials.is_for_plan and loaded.adapter and loaded.adapter.is_program:
        raise TooCostlyError(
            "The model is a program, which a plan does not start.",
            remedy="Declare its outputs, as in outputs=[...], to have its searches planned.",
        )
    if not (loaded.adapter and loaded.adapter.runs_once):
        return None
    nothing = Outputs({}, {}, {}, {}, {})
    bare = Experiment(
        known.study, loaded, known.clock, members, known.fixed, inputs, nothing, rules=rules
    )
    here = trials.here or not loaded.code.can_pack(loaded.model)
    try:
        return trials.probe(bare, spec_of(bare), members, here=here).returned
    except ModelError as error:
        tried = f"each of the {error.tried} members tried" if error.tried > 1 else "its member"
        raise InputError(
            f"it failed for {tried}, so its outputs are unknown. "
            f"With {error.member}:\n{error.reason}"
        ) from None


def _noise_of(experiment: Experiment, origin: Origin | None) -> Noise:
    study = experiment.study
    noise = Noise(study.noise == "common", follows_arrays=Rule.ARRAY_NOISE in experiment.rules)
    if Rule.OWN_PATHS not in experiment.rules:
        return noise
    names = {*(study.cases[0] if isinstance(study.cases, Ensemble) else ())}
    if origin is None:
        return noise._replace(ensemble_names=names)
    return noise._replace(ensemble_names=names | origin.ensemble_names, era=origin.era)


def _refuse_changed_files(known: Outline, place: Place) -> None:
    catalog = existing_catalog(place, overwrite=False)
    if not (catalog and catalog.watched) or holds_no_results(place, catalog):
        return
    if changes := growth.file_changes(known, place, catalog):
        raise growth.refuse(changes, place)
