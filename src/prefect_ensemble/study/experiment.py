"""A study with its model loaded, its files opened and every member checked."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from prefect_ensemble.changes.objects import ObjectWalk
from prefect_ensemble.errors import InputError
from prefect_ensemble.format import Fingerprint, Kind, Part, Rule, stored
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.code import LOADING
from prefect_ensemble.model.composition import RESERVED_NAMES, STEP_STAGES, Model
from prefect_ensemble.model.values import cast_value, is_scalar
from prefect_ensemble.model.variables import REQUIRED, Variable
from prefect_ensemble.redaction.values import remember_secrets
from prefect_ensemble.study.assimilation import Assimilation, open_assimilation, with_assimilation
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.dating import filled
from prefect_ensemble.study.discovery import complete_outputs
from prefect_ensemble.study.inputs.grids import check_grids
from prefect_ensemble.study.inputs.source import Input, is_input, refuse_forcing
from prefect_ensemble.study.loading import LoadedModel, load_model
from prefect_ensemble.study.members import Members, build_members, fixed_values, parameter
from prefect_ensemble.study.options import Checkpointing, Encoding
from prefect_ensemble.study.outputs import Outputs, build_outputs
from prefect_ensemble.study.paths import Paths
from prefect_ensemble.study.perturbation import Perturbed, perturbations_of
from prefect_ensemble.study.revision_window import RevisionWindow
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.typed_text import with_text_as_typed


@dataclass(frozen=True)
class Outline:
    """What is known of a study before its inputs are read."""

    study: Study
    loaded: LoadedModel
    clock: Clock
    members: Members
    fixed: dict[str, Any]
    """The parameters that neither vary between members nor come from an input."""
    unopened: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """The parameters that come from an input, as the study gives them."""

    @property
    def model(self) -> Model:
        return self.loaded.model

    @property
    def scalars(self) -> dict[str, Any]:
        return {name: value for name, value in self.fixed.items() if is_scalar(value)}

    @property
    def selectors(self) -> dict[str, Any]:
        """The scalar parameters, which may label observations. Those that vary have None."""
        varied = {name for name, each in self.members.columns.items() if each.ndim == 1}
        return self.scalars | dict.fromkeys(varied - {"replicate"})

    def unwatched(self) -> dict[str, str]:
        """List the values that the fingerprint cannot describe, with their types."""
        found = dict(self.loaded.unwatched)
        for name, value in self.fixed.items():
            if not isinstance(value, np.ndarray):
                (walk := ObjectWalk()).digest(value, name)
                found |= walk.unwatched
        return found


@dataclass(frozen=True)
class Experiment(Outline):
    inputs: dict[str, Input]
    outputs: Outputs
    assimilation: Assimilation | None = None
    is_scratch: bool = False
    """Its store lasts for one round of a search, so it will neither grow nor be asked about."""
    rules: list[Rule] = field(default_factory=list)
    """Those of its store, once set-up has looked at that."""
    paths: Paths | None = None

    def with_growing(self, indexes: Iterable[str]) -> "Experiment":
        """Add the indexes that grow during a run as outputs, saved at each member's end."""
        outputs, ends = self.outputs, dict.fromkeys(indexes)
        encodings = {name: Encoding() for name in ends} | outputs.encodings
        variables = outputs.variables | {name: self.model.variables[name] for name in ends}
        clock_of = outputs.clock_of | ends
        outputs = replace(outputs, clock_of=clock_of, encodings=encodings, variables=variables)
        return replace(self, outputs=outputs)

    def with_members_of(self, study: Study) -> "Experiment":
        """Take the members of a study that differs from this one only in its cases' values."""
        with under(study.file):
            members = build_members(study, self.model.parameters)
            labelled = _input_labels(study, members, self.scalars)
            for name, source in self.inputs.items():
                with under(f"parameters.{name}"):
                    source.check_members({each: labelled[each] for each in source.selectors})
        return replace(self, study=study, members=members)

    @property
    def checkpoint(self) -> Checkpointing:
        """The rules for checkpoints. By default a stepped program has one after each step."""
        rules = self.study.checkpoint
        is_default = rules.every_steps is None and rules.every_wall == Checkpointing().every_wall
        if is_default and self.is_stepped_program:
            return rules.model_copy(update={"every_steps": 1})
        return rules

    @property
    def perturbations(self) -> list[Perturbed]:
        return perturbations_of(self.study, self.loaded, self.inputs)

    @property
    def seconds_to_save(self) -> float:
        """The extra time that a member may need to stop, as restart files may be gigabytes."""
        return 600 if getattr(self.loaded.adapter, "restart", None) else 0

    @property
    def is_stepped_program(self) -> bool:
        return bool(getattr(self.loaded.adapter, "stepped", False))

    @property
    def states(self) -> list[tuple[str, list[str]]]:
        """Each process and its state variables, in the order in which checkpoints hold them."""
        return [
            (name, sorted(key for key, each in process._variables.items() if each.kind == "state"))
            for name, process in self.model.processes.items()
        ]

    @property
    def time_varying(self) -> dict[Part, Callable[[int], str]]:
        """The parts of the fingerprint whose change can leave earlier steps as they are.

        Each gives a digest of all that it contributes before a step, and of nothing later.
        """
        parts: dict[Part, Callable[[int], str]] = {
            Part(Kind.INPUT, name): each.digest
            for name, each in self.inputs.items()
            if each.varies_in_time
        }
        for each in self.assimilation.observed if self.assimilation else ():
            parts[Part(Kind.OBSERVATIONS, each.name)] = partial(_one_step_before, each.digest)
        return parts

    def fingerprint(self, steps: int) -> Fingerprint:
        """What decides the first `steps` steps, other than the clock and scalar parameters."""
        parts = {Part(Kind.SEED): str(self.study.seed), Part(Kind.NOISE): self.study.noise}
        for name, value in self.fixed.items():
            if not is_scalar(value):
                parts[Part(Kind.PARAMETER, name)] = ObjectWalk().digest(value)
        for name, source in self.inputs.items():
            parts[Part(Kind.INPUT, name)] = source.digest(steps)
        for name, _, is_factor, deviation, _ in self.perturbations:
            parts[Part(Kind.PERTURBATION, name)] = f"{'log' * is_factor}normal {deviation!r}"
        if self.paths:
            parts[Part(Kind.PATHS)] = self.paths.digest()
        if self.assimilation:
            parts[Part(Kind.FILTER)] = digest(self.assimilation.definition)
            parts[Part(Kind.ENSEMBLE)] = self.members.digest()
            for each in self.assimilation.observed:
                parts[Part(Kind.OBSERVATIONS, each.name)] = each.digest(steps)
        return self.loaded.fingerprint | parts

    def output_fingerprint(self) -> dict[str, str]:
        outputs = self.outputs
        firsts = {name: [each.first] for name, each in outputs.statistics.items()}
        return {
            name: json.dumps(
                [dim, stored(outputs.encodings[name]), *firsts.get(name, ())], sort_keys=True
            )
            for name, dim in outputs.clock_of.items()
        }


FindOutputs = Callable[[Outline, dict[str, Input]], dict[str, Variable] | None]


def _one_step_before(digest_at: Callable[[int], str], step: int) -> str:
    """Digest the observations before a step, whose kept state precedes its update."""
    return digest_at(step - 1)


def prepare(
    study: Study,
    loaded: LoadedModel | None = None,
    *,
    afresh: bool = False,
    find_outputs: FindOutputs = lambda known, inputs: None,
) -> Experiment:
    """Check all that can be checked before a trial.

    A model that does not declare its outputs runs once to show them, unless `find_outputs` has a
    better way. They are remembered for later runs, unless those start `afresh`.
    """
    study = filled(study)
    with LOADING, under(study.file):
        return check_study(study, loaded, afresh, find_outputs)


def outline(study: Study) -> Outline:
    """Check all that can be checked without the study's inputs and observations."""
    study = filled(study)
    with LOADING, under(study.file):
        return _outline(study, None)


def _outline(study: Study, loaded: LoadedModel | None) -> Outline:
    with under("model"):
        loaded = loaded or load_model(study.model, study.folder)
    model = loaded.model
    study = with_text_as_typed(study, model.parameters)
    with under("clock"):
        if study.clock is None and model._overrides(*STEP_STAGES):
            raise InputError(
                "this model steps, so it needs one. Add clock: {start: 0, stop: 10, step: 1}."
            )
        clock = Clock(study.clock)
        clock.require_readable_dates()
    with under("checkpoint.revise_within"):
        RevisionWindow.of(clock, study.checkpoint.revise_within)
    members = build_members(study, model.parameters)
    given = fixed_values(study, model.parameters, members.columns)
    fixed = _fixed_parameters(study, model, given)
    unopened = {name: value for name, value in given.items() if name not in fixed}
    return Outline(study, loaded, clock, members, fixed, unopened=unopened)


def check_study(
    study: Study,
    loaded: LoadedModel | None,
    afresh: bool = False,
    find_outputs: FindOutputs = lambda known, inputs: None,
) -> Experiment:
    """Do what `prepare` does, but leave the study's file out of any refusal."""
    known = _outline(study, loaded)
    study, loaded, clock, members = known.study, known.loaded, known.clock, known.members
    fixed, inputs = known.fixed, _open_inputs(known)
    runs_once = study.clock is None or bool(loaded.adapter and loaded.adapter.runs_once)
    if runs_once:
        refuse_forcing(inputs)
    with under("model"):
        loaded = complete_outputs(
            loaded,
            study,
            clock,
            members,
            fixed,
            inputs,
            afresh,
            partial(find_outputs, known, inputs),
        )
    check_grids(loaded.model, inputs, {})
    perturbations_of(study, loaded, inputs)
    if study.clock and "time" in loaded.model.variables:
        raise InputError("clock: this model returns times of its own. Remove the clock.")
    outputs = build_outputs(study, loaded.model, Clock(None) if runs_once else clock)
    members = _with_free_labels(members, loaded.model, outputs)
    if study.assimilate is None:
        return Experiment(study, loaded, clock, members, fixed, inputs, outputs)
    with under("assimilate"):
        loaded, outputs = with_assimilation(study, loaded, members, outputs)
        assimilation = open_assimilation(study, loaded.model, clock, outputs, known.selectors)
    return Experiment(study, loaded, clock, members, fixed, inputs, outputs, assimilation)


def _with_free_labels(members: Members, model: Model, outputs: Outputs) -> Members:
    """Give the column that names the cases a name that no other array of the store has."""
    dims = {dim for variable in model.variables.values() for each in variable.dims for dim in each}
    taken = {*RESERVED_NAMES, *model.variables, *dims, *outputs.schedules, "time", "case"}
    labels = {}
    for header, column in members.labels.items():
        name = re.sub(r"\W+", "_", header).strip("_") or "name"
        labels[f"{name}_label" if name in taken else name] = column
    return replace(members, labels=labels)


def _fixed_parameters(study: Study, model: Model, given: dict[str, Any]) -> dict[str, Any]:
    for name in study.parameters:
        with under("parameters"):
            parameter(name, model.parameters)
    remember_secrets(given)
    fixed: dict[str, Any] = {}
    for name, value in given.items():
        with under(f"parameters.{name}"):
            if value is REQUIRED:
                raise InputError("it has no default. Give it a value, or sweep it.")
            if isinstance(value, Mapping) and "graph" in value:
                fixed[name] = _open_graph(study, value)
            elif not is_input(value):
                fixed[name] = cast_value(name, model.parameters[name], value)
    return fixed


def _open_inputs(known: Outline) -> dict[str, Input]:
    study, model, clock, members = known.study, known.model, known.clock, known.members
    labelled = _input_labels(study, members, known.scalars)
    selectable = frozenset(name for name, column in labelled.items() if column.ndim == 1)
    inputs: dict[str, Input] = {}
    for name, given in known.unopened.items():
        # xarray and pandas take a second to import, which a study with no inputs need not wait for.
        from prefect_ensemble.study.inputs.opening import open_input

        with under(f"parameters.{name}"):
            variable = model.parameters[name]
            source = open_input(name, variable, given, clock, study.folder, selectable)
            source.check_members({each: labelled[each] for each in source.selectors})
            inputs[name] = source
    return inputs


def _input_labels(study: Study, members: Members, scalars: dict[str, Any]) -> dict[str, Any]:
    """Give the values by which members choose their inputs."""
    states = study.start_from._crossed_states if study.start_from else 1
    columns = members.with_constants(scalars).columns
    return columns | {"replicate": columns["replicate"] // states}


def _open_graph(study: Study, spec: Mapping[str, Any]) -> object:
    from prefect_ensemble.graph import open_graph

    options = {key: value for key, value in spec.items() if key != "graph"}
    source = spec["graph"]
    is_path = isinstance(source, str | Path)
    return open_graph(study.locate(str(source)) if is_path else source, **options)
