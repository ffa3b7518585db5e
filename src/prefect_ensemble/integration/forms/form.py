"""The Run form of a study, and the study that a filled-in form stands for.

The form is a list of what may be changed. The model, files, outputs and store are not on it, and
whatever comes back is checked here again, because a caller can turn the server's check off.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

from prefect_ensemble.engine.planning.inherited_members import (
    with_inherited_members,
)
from prefect_ensemble.engine.start_from.lineage import set_by
from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.integration.forms.fields import (
    ParameterField,
    Schema,
    field_for,
    spell,
    spell_sweep,
)
from prefect_ensemble.integration.schedules.stops import period_of
from prefect_ensemble.model.values import distinct
from prefect_ensemble.redaction.text import redacted
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.date_placeholder import has_date
from prefect_ensemble.study.dating import filled
from prefect_ensemble.study.experiment import Outline, prepare
from prefect_ensemble.study.members import build_members
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study

STOP = "stop"
"""Among a variant's changes. A store has one clock, so it cannot hold two stops."""

_WHAT_IF = "A change makes the run a what-if: it has a store of its own, and starts no other run."


@dataclasses.dataclass(frozen=True)
class Variant:
    study: Study
    changes: dict[str, Any]
    """How it differs from the deployed study in what one store cannot hold two of."""
    members: dict[str, Any]
    """How its members differ: a sweep's values in order, however they were spelt, and counts."""
    details: list[str]
    """Every difference, for the name of the run."""

    @property
    def is_what_if(self) -> bool:
        """Whether it departs from the deployed study in anything but where it runs."""
        return bool(self.changes or self.members)


class Form:
    def __init__(
        self,
        study: Study,
        free_text: Collection[str] = (),
        advances: bool = False,
        check: Callable[[Study], Outline] = prepare,
        locked: Collection[str] = (),
    ) -> None:
        """`advances` is for a study whose one store is moved forward, run after run."""
        inheriting = with_inherited_members(filled(study))
        self._study, self._advances, experiment = study, advances, check(inheriting)
        self._clock, self._parameters = experiment.clock, experiment.model.parameters
        for name in {*free_text, *locked} - self._parameters.keys():
            hint = suggest(name, self._parameters)
            raise InputError(f"The model has no parameter '{name}'.", remedy=hint)
        # Another value than a filter's estimate would match no member of the store it starts from.
        self._inherited = experiment.members.columns.keys() - {*set_by(study), "replicate"}
        if study.cases is not None:
            self._inherited = set()
        offered = (name for name in self._parameters if name not in locked)
        fields = (_field(experiment, name, free_text) for name in offered)
        self._fields = {field.name: field for field in fields if field}
        fixed = {name: each.value for name, each in self._fields.items() if each.value is not None}
        self.usual_values = experiment.members.take([0]).with_constants(fixed).columns
        """One member of the deployed study."""

    def schemas(self) -> dict[str, Schema]:
        """The JSON schema of each of the flow's parameters."""
        study, fields = self._study, self._fields.values()
        of_parameters = "A change makes the run a what-if, with a store of its own."
        of_sweep = "A change makes the run a what-if. Stored members are not computed again."
        if self._advances:
            of_parameters = of_sweep = _WHAT_IF
        also = " A change makes the run a what-if."
        schemas = {
            "parameters": _card(
                f"The same for every member. {of_parameters}",
                {field.name: field.value_schema() for field in fields},
            ),
            "sweep": _card(
                "Every combination is run. List values, as in 0.1, 0.2, 0.5, or space them evenly "
                "with linspace(first, last, count). A sweep replaces the fixed value above. "
                + of_sweep,
                {field.name: field.sweep_schema() for field in fields},
            ),
            "clock": not self._advances
            and _card(
                "A change makes the run a what-if, with a store of its own. A later stop continues "
                "from where the study's members ended.",
                self._clock_schemas(),
            ),
            "samples": study.sample
            and _count(f"How many parameter sets to draw.{also}", 1, study.sample.n),
            "replicates": _count(
                f"Runs of each parameter set, for noisy models.{also}", 1, study.replicates
            ),
            "seed": _count(f"Another seed gives other random numbers.{also}", 0, study.seed),
            "workers": not (study.cluster.address or study.cluster.adapt)
            and _count("How many compute at once. 0: automatic.", 0, study.cluster.workers or 0),
        }
        return {name: schema for name, schema in schemas.items() if schema}

    def read(self, values: Mapping[str, Any]) -> Variant:
        """Whatever is absent or empty stays as the study has it."""
        study, schemas = self._study, self.schemas()
        given = _entered(self._without_inherited(values), schemas)
        for name in given.keys() & {"parameters", "sweep", "clock"}:
            with under(name):
                given[name] = _entered(given[name], schemas[name]["properties"])
        keys, changes = self._read_parameters(given.get("parameters", {}), given.get("sweep", {}))
        keys |= {name: given[name] for name in ("replicates", "seed") if name in given}
        if study.clock and "clock" in given:
            keys["clock"] = dict(study.clock) | given["clock"]
        if study.sample and "samples" in given:
            keys["sample"] = dict(study.sample) | {"n": given["samples"]}
        if given.get("workers"):
            keys["cluster"] = study.cluster.model_dump(exclude_unset=True)
            keys["cluster"]["workers"] = given["workers"]
        varied = study.replace(**keys)
        with under("clock"):
            before, after = _essentials(study), _essentials(varied)
        changes |= {key: value for key, value in after.items() if value != before[key]}
        members = self._other_members(varied)
        shown = changes | members
        for name in members.keys() & varied.sweep.keys():
            is_list = isinstance(varied.sweep[name], list)
            shown[name] = (
                ", ".join(map(spell, members[name])) if is_list else spell_sweep(varied.sweep[name])
            )
        if STOP in shown:
            shown[STOP] = shown.pop(STOP)  # last, as on the form
        details = [f"{key}={spell(value)}" for key, value in redacted(shown).items()]
        return Variant(varied, changes, members, details)

    def _without_inherited(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Drop the untouched fields of a form that was made before the store to start from."""
        given = values.get("parameters")
        if not isinstance(given, Mapping):
            return values
        untouched = {
            n for n in self._inherited if given.get(n) in (None, self._parameters[n].default)
        }
        for name in self._inherited.intersection(given) - untouched:
            with under("parameters"):
                raise InputError(
                    f"each member takes '{name}' from the store that the study starts from.",
                    remedy="Leave this field as it was.",
                )
        return {
            **values,
            "parameters": {n: each for n, each in given.items() if n not in untouched},
        }

    def _other_members(self, varied: Study) -> dict[str, Any]:
        study, differences = self._study, dict[str, Any]()

        def values(name: str, sweep: Any) -> list[Any]:
            alone = Study(model=study.model, sweep={name: sweep})
            return sorted(build_members(alone, self._parameters).columns[name].tolist())

        for name, sweep in varied.sweep.items():
            if sweep is not study.sweep.get(name):
                field = self._fields[name]
                usual = [field.value] if field.sweep is None else values(name, field.sweep)
                if (now := values(name, sweep)) != usual:
                    differences[name] = now
        if varied.replicates != study.replicates:
            differences["replicates"] = varied.replicates
        if study.sample and varied.sample and varied.sample.n != study.sample.n:
            differences["samples"] = varied.sample.n
        return differences

    def _read_parameters(
        self, fixed: dict[str, Any], swept: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        parameters, sweep, changes = dict(self._study.parameters), dict(self._study.sweep), {}
        for name, given in swept.items():
            with under("sweep"):
                sweep[name] = self._fields[name].read_sweep(given)
            parameters.pop(name, None)
        for name, given in fixed.items():
            field = self._fields[name]
            with under("parameters"):
                value = field.read_value(given)
            if field.sweep is not None:
                if sweep[name] is not field.sweep:
                    raise InputError(f"'{name}' has both a value and a new sweep. Empty one.")
                sweep[name] = [value]
            elif name not in sweep and value != field.value:
                parameters[name] = changes[name] = value
        return {"parameters": parameters, "sweep": sweep}, changes

    def _clock_schemas(self) -> dict[str, Schema]:
        spec = self._study.clock
        if spec is None or spec.values is not None:
            return {}
        values = {"start": spec.start or 0.0, "stop": spec.stop, "step": spec.step}
        if self._clock.origin is None:
            units = f" ({spec.unit})" if spec.unit else ""
            return {
                key: {"type": "number", "title": key + units, "default": value}
                for key, value in values.items()
            }
        hints = dict.fromkeys(values, "A date, such as 2012-01-31 or 2012-01-31 06:00.")
        for key in ("start", "stop"):
            hints[key] += " {date} is the day of the run." * has_date(str(values[key]))
        hints["step"] = "A period, such as 6h, 1d or 1mo."
        return {
            key: {"type": "string", "title": key, "description": hints[key], "default": str(value)}
            for key, value in values.items()
        }


def _field(experiment: Outline, name: str, free_text: Collection[str]) -> ParameterField | None:
    """None too for what comes from a file, from cases or from a sample."""
    sweep = experiment.study.sweep.get(name)
    if sweep is not None and experiment.members.columns[name].ndim == 1:
        values = distinct(experiment.members.columns[name])
    elif name in experiment.fixed:
        values = [experiment.fixed[name]]
    else:
        return None
    return field_for(name, experiment.model.parameters[name], values, sweep, name in free_text)


def _essentials(study: Study) -> dict[str, Any]:
    """What a store cannot hold two of, however it was spelt. Parameters apart."""
    essentials: dict[str, Any] = {"seed": study.seed}
    if study.sample and study.sample.method == "lhs":
        essentials["samples"] = study.sample.n
    spec = filled(study).clock
    if spec and spec.step is not None:
        clock, step = Clock(spec), spec.step
        if clock.origin is not None:
            months, seconds = period_of(clock, step)
            step = f"{months}mo" if months else f"{seconds / 86_400:.10g}d"
        essentials |= {"clock.start": clock.describe(0), "clock.step": step}
        essentials[STOP] = clock.describe(clock.steps)
    return essentials


def _entered(given: object, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"expected names with values, not {given!r:.60}.")
    trimmed = {
        name: each.strip() if isinstance(each, str) else each for name, each in given.items()
    }
    entered = {name: each for name, each in trimmed.items() if each is not None and each != ""}
    for name in entered.keys() - set(known):
        raise InputError(f"'{name}' is not on this form.", remedy=suggest(name, known))
    return entered


def _card(description: str, fields: dict[str, Schema]) -> Schema | None:
    if not fields:
        return None
    return {
        "type": "object",
        "description": description,
        # PostgreSQL does not keep the order of keys.
        "properties": {
            name: field | {"position": position}
            for position, (name, field) in enumerate(fields.items())
        },
        "default": {name: field["default"] for name, field in fields.items() if "default" in field},
    }


def _count(description: str, least: int, default: int) -> Schema:
    return {"type": "integer", "minimum": least, "description": description, "default": default}
