"""What can be known of a study's validation sets before any member has run."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, import_extra, suggest
from prefect_ensemble.study.experiment import Experiment, check_study
from prefect_ensemble.study.inputs.reading import Reading
from prefect_ensemble.study.objectives import LIKELIHOOD, parse_objectives
from prefect_ensemble.study.observations.matched import Observations
from prefect_ensemble.study.observations.own_metrics import load_likelihood, load_own_metrics
from prefect_ensemble.study.observations.sections import Rerun, ScoreName, ValidationSet
from prefect_ensemble.study.observations.sites import Sites
from prefect_ensemble.study.observations.succession import succession_of
from prefect_ensemble.study.observations.units import are_same
from prefect_ensemble.study.schedules import whole_ends_of
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.typed_text import refuse_respelled_reruns

_DIRECTION_UNSAID = (
    "Members with the lowest %s count as best. Say which way is better after the function, with "
    "%s.higher_is_better = True or False."
)
logger = logging.getLogger(__name__)


def check_validation(
    experiment: Experiment, indexes: Mapping[str, NDArray[Any]] | None = None
) -> dict[str, Reading]:
    """Refuse a set that could not be scored. Places are matched too, if `indexes` are known."""
    study = experiment.study
    readings: dict[str, Reading] = {}
    with under(study.file):
        if study.tensorboard:
            if not study.validation:
                raise InputError("tensorboard: it shows scores. Add validation, or remove this.")
            import_extra("tensorboardX", "tensorboard", "tensorboard")
        if study.validation:
            objective_of(study)
    for spec in study.validation:
        with under(study.file), under(f"validation.{spec.name}"):
            load_likelihood(spec, study.folder)
            for metric in load_own_metrics(spec, study.folder):
                is_objective = objective_of(study)[::2] == (spec.name, metric.name)
                if is_objective and metric.higher_is_better is None and not indexes:
                    logger.warning(_DIRECTION_UNSAID, metric.name, metric.name)
            if spec.rerun is None:
                readings |= _check_overlap(spec, experiment, indexes or {})
                continue
            with under("rerun"):
                refuse_respelled_reruns(study, experiment.model.parameters)
                other = check_study(rerun_study(study, spec.rerun), experiment.loaded)
            readings |= _check_overlap(spec, other, {})
    return readings


def objective_of(study: Study) -> ScoreName:
    """Give the score by which members are ranked."""
    if not study.validation:
        raise InputError(
            "there is nothing to score against. Add a set, as in "
            "validation: [{name: site, file: observed.csv, compare: {output: column}}]"
        )
    for name, count in Counter(spec.name.lower() for spec in study.validation).items():
        if count > 1:
            raise InputError(f"validation: {count} sets are named '{name}'. Rename one.")
    scores = {
        str(score): score
        for spec in study.validation
        if spec.rerun is None
        for score in spec.member_scores
    }
    if not scores:
        raise InputError("validation: rerun takes the best members of a set without it. Add one.")
    given = study.calibrate and study.calibrate.objective
    aims = [aim for each in parse_objectives(given) for aim in each] if given else []
    names = [aim.quantity.variable for aim in aims if not aim.sense]
    for name in (each for each in names if each not in (*scores, LIKELIHOOD)):
        raise InputError(
            f"calibrate.objective: no score is '{name}'. {suggest(name, [*scores, LIKELIHOOD])} "
            f"For an output, write {{minimize: {name}}} or {{maximize: {name}}}."
        )
    return next(scores[name] for name in (*names, *scores) if name in scores)


def rerun_study(study: Study, rerun: Rerun) -> Study:
    """Make the study that runs the same members on a rerun's clock and inputs."""
    return study.replace(
        clock=rerun.clock or study.clock,
        parameters=study.parameters | rerun.parameters,
        validation=[],
        assimilate=None,
        tensorboard=None,
    )


def observations_of(
    spec: ValidationSet, experiment: Experiment, indexes: Mapping[str, NDArray[Any]]
) -> dict[str, Observations]:
    """Open a set's observations of each output, and match them as far as no store is needed."""
    # xarray takes a second to import, which a study with no validation need not wait for.
    from prefect_ensemble.study.observations.matching import Axes
    from prefect_ensemble.study.observations.opening import open_observations

    outputs, variables = experiment.outputs, experiment.model.variables
    time_attributes = variables["time"].attributes if "time" in variables else {}
    parameters = experiment.selectors
    found = {}
    for name in spec.compare:
        if name not in outputs.clock_of:
            raise InputError(f"compare: no output is '{name}'. {suggest(name, outputs.clock_of)}")
        if outputs.variables[name].type in (str, object, complex):
            raise InputError(f"compare: '{name}' is not a real number. Compare another output.")
        dim = outputs.clock_of[name]
        steps = outputs.steps(experiment.clock)[dim] if dim else None
        ends = whole_ends_of(outputs.schedules[dim], experiment.clock) if dim else None
        refusals = []
        # Which of several declared shapes the variable takes is known only once it has run.
        for dims in outputs.variables[name].dims or [()]:
            labels: dict[str, Any] = {each: indexes.get(each) for each in dims}
            # No member has run yet, so `tuple()` gives the labels of all those that have.
            own = {each: tuple for each in dims if each in variables and variables[each].varies}
            axes = Axes(experiment.clock, steps, labels, time_attributes, ends, own, parameters)
            try:
                column = experiment.study.scale_column(spec)
                observations = open_observations(spec, name, experiment.study.folder, axes, column)
                parts = [observations]
                if isinstance(sites := observations.source, Sites):
                    parts = [each for each, _ in sites.split(experiment.members.columns)]
                for each in parts if spec.error and spec.error.ar1 else ():
                    succession_of(each, experiment.clock, dims)
                break
            except InputError as refusal:
                refusals.append(refusal)
        else:
            raise refusals[0]
        if experiment.is_stepped_program and not (
            experiment.study.start_from or all(each.steps[0] for each in parts)
        ):
            raise InputError(
                f"'{name}' is observed at the clock's start, but a stepped program has no results "
                "before its first step.",
                remedy=f"Add window: {{start: {experiment.clock.describe(1)}}} to the set.",
            )
        found[name] = observations
    return found


def _check_overlap(
    spec: ValidationSet, experiment: Experiment, indexes: Mapping[str, NDArray[Any]]
) -> dict[str, Reading]:
    outputs, readings = experiment.outputs, {}
    for name, observations in observations_of(spec, experiment, indexes).items():
        readings[f"{spec.name}.{name}"] = observations.reading
        units = observations.units, outputs.variables[name].attributes.get("units")
        if all(units) and not (spec.same_units or are_same(*units)):
            raise InputError(
                f"the observations of '{name}' are in {units[0]}, and the output is in {units[1]}.",
                remedy="Convert the observations, or compare a diagnostic that is in their units. "
                "If both name the same units, add same_units: true to the set.",
            )
    return readings
