"""A section's ranges, fitted to a model's parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.model.values import cast_column, cast_value, is_mixed, is_scalar
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.ranges.constraints import Constraint
from prefect_ensemble.study.ranges.distributions import (
    Choice,
    Shares,
    Truncated,
    parse_distribution,
)
from prefect_ensemble.study.ranges.section import Ranged
from prefect_ensemble.study.section import under

RAREST_PASS = 10_000
"""Constraints must let one point in this many through."""
MAX_DRAWS = 200_000_000
_DRAWS_TO_JUDGE = 2**17


class Space:
    """The ranges as a cube whose sides run from 0 to 1. Uniform points in it follow the ranges."""

    def __init__(
        self, section: Ranged, parameters: Mapping[str, Variable], fixed: Mapping[str, Any]
    ) -> None:
        """`fixed` are the values, as given, of the parameters that no member varies."""
        # Sorted, so that the order in which ranges are written does not change the members.
        self.names = sorted(section.ranges)
        for name in (each for each in self.names if each not in parameters):
            raise InputError(f"the model has no parameter '{name}'. {suggest(name, parameters)}")
        self._axes = [_axis(name, parameters[name], section.ranges[name]) for name in self.names]
        self.choices = {
            axis: len(distribution.options)
            for axis, name in enumerate(self.names)
            if isinstance(distribution := parse_distribution(section.ranges[name]), Choice)
        }
        """The number of options along each side that is a choice. They have equal shares."""
        self._constraints = [Constraint(text) for text in section.require]
        self._constants = {}
        for name in sorted({n for each in self._constraints for n in each.names} - {*self.names}):
            with under("require"):
                self._constants[name] = _constant(name, parameters, fixed)
        # With a misspelt word, != would always hold.
        for name, word in (
            w for each in self._constraints for w in each.words if w[0] in parameters
        ):
            with under("require"):
                cast_value(name, parameters[name], word)

    def cases(self, points: Shares) -> dict[str, NDArray[Any]]:
        return {name: self._axes[axis](points[:, axis]) for axis, name in enumerate(self.names)}

    def allows(self, points: Shares) -> NDArray[np.bool_]:
        allowed = np.ones(len(points), bool)
        values = self.cases(points) | self._constants if self._constraints else {}
        with under("require"):
            for constraint in self._constraints:
                allowed &= constraint.holds(values)
        return allowed

    def first_allowed(self, count: int, draw: Callable[[int], Shares]) -> Shares:
        """Of the points that calls of `draw` give. More of them begin with the same ones."""
        kept, found, drawn = list[Shares](), 0, 0
        while found < count:
            if drawn >= _DRAWS_TO_JUDGE and found / drawn < max(1 / RAREST_PASS, count / MAX_DRAWS):
                texts = " and ".join(repr(each.text) for each in self._constraints)
                raise InputError(
                    f"require: {f'only {found:,}' if found else 'none'} of {drawn:,} points from "
                    f"the ranges meet {texts}. Loosen that, or move the ranges to where it holds."
                )
            points = draw(_DRAWS_TO_JUDGE // 8 if drawn else count)
            kept.append(points[self.allows(points)])
            found, drawn = found + len(kept[-1]), drawn + len(points)
        return np.concatenate(kept)[:count]

    def random(self, count: int, rng: np.random.Generator) -> Shares:
        return self.first_allowed(count, lambda size: rng.random((size, len(self.names))))


def _axis(name: str, variable: Variable, given: Any) -> Callable[[Shares], NDArray[Any]]:
    """Whatever could be drawn is checked now, and not only what happens to be."""
    distribution, whole = parse_distribution(given), variable.type in (int, bool)
    if isinstance(distribution, Choice):
        if is_mixed(variable, distribution.options):
            raise InputError(f"the options of '{name}' are of several kinds. Sweep them instead.")
        options = cast_column(name, variable, list(distribution.options))
        return lambda shares: options[distribution.positions(shares)]
    if variable.type is str:
        raise InputError(f"'{name}' is text. List its values, as in {{choice: [a, b]}}.")
    extremes = distribution.extremes(whole)
    try:
        cast_column(name, variable, extremes)
    except InputError as error:
        if not isinstance(distribution, Truncated):
            raise
        raise InputError(
            f"the distribution of '{name}' reaches too far: {str(error).partition('. ')[0]}. "
            "Truncate it with ge or le, as in {normal: [2, 1], ge: 0}."
        ) from None
    return lambda shares: cast_column(name, variable, distribution.at(shares, whole))


def _constant(
    name: str, parameters: Mapping[str, Variable], fixed: Mapping[str, Any]
) -> NDArray[Any]:
    if name not in parameters:
        raise InputError(
            f"the model has no parameter '{name}'. {suggest(name, parameters)} Text needs quotes."
        )
    if not is_scalar(fixed.get(name)):
        raise InputError(f"'{name}' has no range here and no single value. Give it one of them.")
    return np.asarray(cast_value(name, parameters[name], fixed[name]))
