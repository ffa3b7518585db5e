"""A calibration's objectives, as losses that follow from the measures of each member."""

from collections.abc import Sequence

import numpy as np

from prefect_ensemble.analysis.scoring.likelihood import sets_with_errors
from prefect_ensemble.analysis.scoring.metrics import HIGHER_IS_BETTER, Goal, goal_of, loss
from prefect_ensemble.analysis.search.measures import Measure
from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.objectives import LIKELIHOOD, Aim, Quantity, parse_objectives
from prefect_ensemble.study.observations.matched import Floats
from prefect_ensemble.study.observations.own_metrics import load_own_metrics
from prefect_ensemble.study.observations.sections import LOG_NSE, ScoreName, ValidationSet
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.validation_check import objective_of, observations_of

_CHOICES_SHOWN = 3


class Objectives:
    """Each objective is a weighted sum of measures, every one of them in its own sense."""

    def __init__(self, study: Study, experiment: Experiment) -> None:
        given = study.calibrate and study.calibrate.objective
        self._study, self._aims = study, parse_objectives(given or _default(study, experiment))
        aims = [aim for each in self._aims for aim in each]
        self.measures: list[Measure] = [self._measure(aim) for aim in aims]
        self._check_outputs(experiment)
        self.sets = [spec for spec in study.validation if self._counts(spec)]
        """The validation sets that steer the search."""
        own = {(s.name, m.name): m for s in self.sets for m in load_own_metrics(s, study.folder)}
        self._own = [own.get(m[::2]) if isinstance(m, ScoreName) else None for m in self.measures]
        self._goals = [self._goal(aim, column) for column, aim in enumerate(aims)]
        self._weights = np.array([aim.weight for aim in aims])
        self._starts = np.cumsum([0, *map(len, self._aims)])[:-1]
        self.names = [" + ".join(_name(aim, len(each)) for aim in each) for each in self._aims]
        self.follow_from_values = not any(self._own) and not any(aim.sense for aim in aims)
        """Whether the values at the observations are all that the losses depend on."""

    def describe(self) -> object:
        return self.names, self._goals, [each and each.digest for each in self._own]

    def _check_outputs(self, experiment: Experiment) -> None:
        known = numeric_outputs(experiment)
        for name in (each.variable for each in self.measures if isinstance(each, Quantity)):
            if name not in known:
                raise InputError(f"no numeric output is '{name}'. {suggest(name, known)}")

    def losses(self, measured: Floats) -> Floats:
        """Give a column for each objective. A member that lacks any measure is worst in all."""
        turned = np.column_stack(
            [loss(*each) for each in zip(self._goals, measured.T, strict=True)]
        )
        sums = np.add.reduceat(
            np.where(np.isfinite(turned), turned, np.inf) * self._weights, self._starts, axis=1
        )
        return np.where(np.isfinite(sums).all(axis=1, keepdims=True), sums, np.inf)

    def scores(self, measured: Floats) -> Floats:
        """Give each objective as it is reported: a sum is its loss, unless all its terms rise."""
        scores = self.losses(measured)
        for column, (start, aims) in enumerate(zip(self._starts, self._aims, strict=True)):
            if len(aims) == 1:
                scores[:, column] = measured[:, start]
            elif set(self._goals[start : start + len(aims)]) == {"highest"}:
                scores[:, column] *= -1
        return scores

    def _measure(self, aim: Aim) -> Measure:
        name, study = aim.quantity.variable, self._study
        if name == LIKELIHOOD and not aim.sense:
            if not sets_with_errors(study):
                raise InputError(
                    "the likelihood needs a validation set that says how its observations scatter.",
                    remedy="Give one an error, as in error: {normal: 2.0}.",
                )
            return "likelihood"
        scores = {
            str(n): n for spec in study.validation if not spec.rerun for n in spec.member_scores
        }
        if name not in scores and not aim.sense:
            raise InputError(
                f"no score is '{name}'. {suggest(name, [*scores, LIKELIHOOD])} For an output, "
                f"write {{minimize: {name}}} or {{maximize: {name}}}."
            )
        return scores.get(name, aim.quantity)

    def _counts(self, spec: ValidationSet) -> bool:
        scored = {each.set for each in self.measures if isinstance(each, ScoreName)}
        has_error = any(spec is each for each in sets_with_errors(self._study))
        return spec.name in scored or (LIKELIHOOD in self.measures and has_error)

    def _goal(self, aim: Aim, column: int) -> Goal:
        measure, own = self.measures[column], self._own[column]
        if aim.sense or not isinstance(measure, ScoreName):
            return "lowest" if aim.sense == "minimize" else "highest"
        if own and own.higher_is_better is None:
            raise InputError(
                f"the metric {own.name} does not say whether higher or lower is better.",
                remedy=f"Add {own.name}.higher_is_better = True or False after the function, or "
                f"write objective: {{minimize: {measure}}}.",
            )
        rises = own.higher_is_better if own else measure.metric == LOG_NSE
        return goal_of(measure.metric, {HIGHER_IS_BETTER: rises})


def numeric_outputs(experiment: Experiment) -> list[str]:
    outputs = experiment.outputs
    return [n for n in outputs.clock_of if outputs.variables[n].type not in (str, object, complex)]


def _name(aim: Aim, terms: int) -> str:
    is_likelihood = aim.quantity.variable == LIKELIHOOD and not aim.sense
    name = "log likelihood" if is_likelihood else str(aim.quantity)
    return f"{aim.weight:g} {name}" if terms > 1 else name


def _default(study: Study, experiment: Experiment) -> str:
    """Choose the first score, unless that would ignore something else that is observed."""
    if not study.validation:
        raise InputError(
            "there is nothing to score against.",
            remedy="Add a set, as in validation: [{name: site, file: observed.csv, compare: "
            "{output: column}}], or give objective: {minimize: output}.",
        )
    first, sets = objective_of(study), [spec for spec in study.validation if not spec.rerun]
    targets = _targets(sets, experiment)
    if len(targets) == 1:
        return str(first)
    if _targets(sets_with_errors(study), experiment).keys() == targets.keys():
        return LIKELIHOOD
    scores = [str(score) for score in targets.values()]
    shown, more = scores[:_CHOICES_SHOWN], ", ..." * (len(scores) > _CHOICES_SHOWN)
    raise InputError(
        f"{len(scores)} variables or places are compared, so say what a good fit is. Choose "
        "one of these:\n"
        "  objective: likelihood, once every set has an error such as {normal: 2.0}\n"
        f"  objective: {{{', '.join(f'{each}: 1' for each in shown)}{more}}} for a weighted sum\n"
        f"  objective: [{', '.join(shown)}{more}] for a Pareto front\n"
        f"  objective: {first} for that score alone"
    )


def _targets(sets: Sequence[ValidationSet], experiment: Experiment) -> dict[str, ScoreName]:
    """Give the first score of each variable and place. A later set for the same is held back."""
    targets: dict[str, ScoreName] = {}
    for spec in sets:
        opened = observations_of(spec, experiment, {})
        for score in spec.member_scores:
            places = [each.tolist() for each in opened[score.variable].places]
            targets.setdefault(repr((score.variable, spec.select, places)), score)
    return targets
