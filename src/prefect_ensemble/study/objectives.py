"""What a search measures of each member, and the forms of a calibration's `objective`."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from pydantic import Field, ValidationError, model_validator

from prefect_ensemble.io.numbers import as_number
from prefect_ensemble.study.section import Section, also_written_as, refusal

LIKELIHOOD = "likelihood"
_SENSES = ("minimize", "maximize")


class Quantity(Section):
    """One number for each member, whose causes are sought. A name alone is short for `variable`."""

    model_config = also_written_as("string")

    variable: str = Field(description="The name of an output or of a score.")
    reduce: Literal["last", "mean", "sum", "min", "max"] = Field(
        "last",
        description="How an output becomes one number: its `mean`, `sum`, `min` or `max` over time "
        "and space. `last` takes the last snapshot, and of a field its mean.",
    )
    over: Literal["time"] | None = Field(
        None,
        description="With `time`, there are indices at each snapshot, or at 100 evenly spread ones "
        "if there are more. `reduce` then acts over space alone.",
    )

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        return {"variable": given} if isinstance(given, str) else given

    def __str__(self) -> str:
        return self.variable if self.reduce == "last" else f"{self.reduce} of {self.variable}"


class Aim(NamedTuple):
    """One term of an objective, which is the weighted sum of its terms."""

    quantity: Quantity
    weight: float = 1.0
    sense: str | None = None
    """`minimize` or `maximize`. None leaves that to the metric."""


def parse_objectives(given: Any) -> list[list[Aim]]:
    """Read a calibration's `objective`, and give the terms of each objective in it."""
    objectives = [_parse(each) for each in (given if isinstance(given, list) else [given])]
    if not (objectives and all(objectives)):
        raise ValueError("it is empty. Name a score, or remove the key.")
    if any(each in objectives[:at] for at, each in enumerate(objectives)):
        raise ValueError("the list has one objective twice. Remove one of them.")
    return objectives


def _parse(given: str | Mapping[str, Any]) -> list[Aim]:
    if isinstance(given, str):
        return [Aim(Quantity(variable=given))]
    if not given.keys() & _SENSES:
        return [Aim(Quantity(variable=name), _weight(name, each)) for name, each in given.items()]
    sense = next(each for each in given if each in _SENSES)
    if given.keys() - {sense, "reduce"}:
        raise ValueError(
            f"{sense} stands alone, or beside reduce. For several objectives, give a list."
        )
    written = given[sense] if isinstance(given[sense], Mapping) else {"variable": given[sense]}
    try:
        quantity = Quantity(**{key: given[key] for key in given if key != sense}, **written)
    except (TypeError, ValidationError) as error:
        cause = refusal(error) if isinstance(error, ValidationError) else "it is malformed."
        raise ValueError(f"{sense}: {cause} Write it as {{{sense}: cost, reduce: sum}}.") from None
    if quantity.over:
        raise ValueError(f"{sense}: an objective is one number for each member. Remove over.")
    return [Aim(quantity, sense=sense)]


def _weight(name: str, given: Any) -> float:
    weight = as_number(given)
    if weight is None or not 0 < weight < math.inf:
        raise ValueError(
            f"the weight of '{name}' must be a number above 0, not {given!r:.60}. Each score "
            "counts in its own sense. For an output, write {minimize: name}."
        )
    return float(weight)
