"""One model parameter on the Run form: how it is shown, and how what comes back is read."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.numbers import as_number
from prefect_ensemble.io.wording import with_units
from prefect_ensemble.model.values import cast_value, is_scalar
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.redaction.values import holds_secret
from prefect_ensemble.study.notation import SPACINGS

Schema = dict[str, Any]

_JSON_TYPES: dict[type | None, str] = {bool: "boolean", int: "integer", str: "string"}
_BOUNDS = {
    "ge": ("minimum", "at least"),
    "gt": ("exclusiveMinimum", "more than"),
    "le": ("maximum", "at most"),
    "lt": ("exclusiveMaximum", "less than"),
}
_SPACING = re.compile(r"\{?\s*(?:\w+\.)?(\w+)\s*:?\s*[(\[](.*)[)\]]\s*\}?")
_ACCEPTED = (
    "List values with commas between them and a point for decimals, as in 1.2, 1.4, 2. Or space "
    "them with linspace(first, last, count), as in linspace(1.2, 2.2, 11); geomspace and logspace "
    "work alike."
)
# 0,45 and 0,4,0,5 could be decimals, and so could 1,05,2. Neither 1,2,3 nor 0.1,0.2 could.
_DECIMAL_COMMAS = re.compile(r"[-+]?\d+,\d+(,[-+]?\d+,\d+)*|[-+\d,]*\d,0\d[-+\d,]*")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


@dataclasses.dataclass(frozen=True)
class ParameterField:
    name: str
    variable: Variable
    """As declared, but single-valued, and with the type that the study's value shows."""
    value: Any
    """The study's fixed value, or None if it is swept."""
    sweep: Any
    """The study's sweep as it was written, or None."""

    def value_schema(self) -> Schema:
        variable = self.variable
        schema: Schema = {"type": self._json_type, "title": self._title}
        bounds = {key: limit for key, limit in variable.bounds.items() if math.isfinite(limit)}
        schema |= {_BOUNDS[key][0]: limit for key, limit in bounds.items()}
        sentences = [
            variable.description,
            " and ".join(f"{_BOUNDS[key][1]} {limit:g}" for key, limit in bounds.items()),
        ]
        if self.sweep is not None:
            sentences.append("Swept below: give a value here to run that value alone")
        elif isinstance(self.value, float) and not math.isfinite(self.value):
            sentences.append(f"Left empty, it is {self.value}")
        elif holds_secret(self.name, self.value):
            sentences.append("Left empty, it is the study's own")
        elif self.value is not None:
            schema["default"] = self.value
        if variable.choices:
            schema["enum"] = list(variable.choices)
        return schema | {"description": " ".join(map(_sentence, filter(None, sentences)))}

    def sweep_schema(self) -> Schema:
        # Text for people; the other two for programs, which write a sweep as a study file does.
        notations = [
            {"type": "string", "title": "Text"},
            {"type": "array", "title": "List", "items": {"type": self._json_type}},
            {"type": "object", "title": "JSON"},
        ]
        schema: Schema = {"anyOf": notations, "title": self._title}
        if self.variable.choices:
            schema["description"] = f"Any of: {', '.join(map(str, self.variable.choices))}."
        return schema if self.sweep is None else schema | {"default": spell_sweep(self.sweep)}

    def read_value(self, given: object) -> Any:
        """Never a mapping, which a study would take for the name of a file."""
        if not is_scalar(given):
            raise InputError(f"'{self.name}' takes a single value, not {given!r:.60}.")
        if self.variable.type is None and (given := as_number(given)) is None:
            raise InputError(f"'{self.name}' takes a number.")
        return cast_value(self.name, self.variable, given)

    def read_sweep(self, given: object) -> Any:
        """`0.1, 0.2` or `linspace(0, 1, 11)`, or the same as a study file has them."""
        if self.sweep is not None and given == spell_sweep(self.sweep):
            return self.sweep
        values = given
        if isinstance(given, str):
            values = self._numbers(given) if self._takes_numbers else _items(given)
        if isinstance(values, Mapping) and self._takes_numbers:
            return dict(values)
        return list(map(self.read_value, values if isinstance(values, list) else [values]))

    def _refuse_unclear_commas(self, text: str) -> None:
        """Refuse a list in which a comma may be a decimal mark, or may set off thousands."""
        for word in (each.strip(",[]") for each in text.split()):
            if self.variable.type is not int and _DECIMAL_COMMAS.fullmatch(word):
                meant = re.sub(r"(\d+),(\d+)", r"\1.\2", word).replace(",", ", ")
                meant += f" or {word.replace(',', '')}" * bool(_THOUSANDS.fullmatch(word))
            elif _THOUSANDS.fullmatch(word):
                meant = word.replace(",", "")
            else:
                continue
            raise InputError(
                f"'{self.name}' cannot be swept over '{word:.60}', which has two readings.",
                remedy=f"If you mean {meant:.70}, write it like that. For separate values, put a "
                f"space after each comma: {word.replace(',', ', '):.70}.",
            )

    def _numbers(self, text: str) -> list[str] | dict[str, list[Any]]:
        def refuse(why: str) -> InputError:
            return InputError(
                f"'{self.name}' cannot be swept over '{text:.60}'. {why}", remedy=_ACCEPTED
            )

        if spacing := _SPACING.fullmatch(text.strip()):
            kind, numbers = spacing[1].lower(), list(map(as_number, _items(spacing[2])))
            if kind not in SPACINGS:
                raise refuse(suggest(kind, SPACINGS))
            if len(numbers) != 3 or None in numbers:
                raise refuse(f"{kind} takes three numbers.")
            return {kind: numbers}
        if text.count("(") > text.count(")"):
            raise refuse("A closing bracket is missing.")
        self._refuse_unclear_commas(text)
        for item in _items(text):
            if as_number(item) is None:
                raise refuse(f"It takes a number, not '{item:.60}'.")
        return _items(text)

    @property
    def _takes_numbers(self) -> bool:
        return self.variable.type not in (str, bool)

    @property
    def _json_type(self) -> str:
        return _JSON_TYPES.get(self.variable.type, "number")

    @property
    def _title(self) -> str:
        return with_units(self.name, self.variable.units)


def spell_sweep(sweep: Any) -> str:
    """As it is typed on the form."""
    if isinstance(sweep, Mapping):
        ((kind, numbers),) = sweep.items()
        return f"{kind}({', '.join(map(str, numbers))})"
    values = sorted(sweep) if isinstance(sweep, set | frozenset) else sweep
    return ", ".join(map(str, np.atleast_1d(values).tolist()))


def spell(value: object) -> str:
    """Short, but never the same for two values."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def field_for(
    name: str, variable: Variable, values: list[Any], sweep: Any, is_free_text: bool
) -> ParameterField | None:
    """None for a parameter that the form must not or cannot set. `values` are the study's."""
    kind = variable.type
    if kind not in (bool, int, float, str):
        if kind is object or not is_scalar(values[0]) or isinstance(values[0], complex):
            return None
        kind = type(values[0]) if isinstance(values[0], bool | str) else None
    elif values[0] is not None and not is_scalar(values[0]):
        return None
    choices = variable.choices
    # A model may take text for a path, a module or a command, so only known text is offered.
    if kind is str and not choices and not is_free_text:
        if sweep is None:
            return None
        choices = tuple(values)
    single = dataclasses.replace(variable, type=kind, dims=(), choices=choices)
    return ParameterField(name, single, values[0] if sweep is None else None, sweep)


def _items(text: str) -> list[str]:
    return [item for each in text.strip(" []").split(",") if (item := each.strip())]


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].rstrip('.')}."
