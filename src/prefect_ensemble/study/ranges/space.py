"""A section's ranges, fitted to a model's parameters."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.model.values import cast_value, is_scalar
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.ranges.constraints import Constraint
from prefect_ensemble.study.ranges.distributions import Choice, Shares
from prefect_ensemble.study.ranges.parameter import Layouts, RangedParameter
from prefect_ensemble.study.ranges.section import Ranged
from prefect_ensemble.study.section import under

RAREST_PASS = 10_000
"""Constraints must let one point in this many through."""
MAX_DRAWS = 200_000_000
MAX_VALUES = 500_000_000
_DRAWS_TO_JUDGE = 2**17
_VALUES_AT_ONCE = 2**22


class Space:
    """The ranges as a cube whose sides run from 0 to 1. Uniform points in it follow the ranges."""

    def __init__(
        self,
        section: Ranged,
        parameters: Mapping[str, Variable],
        fixed: Mapping[str, Any],
        layouts: Layouts,
    ) -> None:
        """Check the ranges.

        `fixed` has the given values of the parameters that no member varies.
        """
        # Sorted, so that the order in which ranges are written does not change the members.
        self.names = sorted(section.ranges)
        for name in (each for each in self.names if each not in parameters):
            raise InputError(f"the model has no parameter '{name}'. {suggest(name, parameters)}")
        self._ranged = {
            name: RangedParameter(name, parameters[name], section.ranges[name], layouts)
            for name in self.names
        }
        self.shapes = {name: each.shape for name, each in self._ranged.items()}
        ends = list(itertools.accumulate(each.size for each in self._ranged.values()))
        self.dimensions = ends[-1]
        self.axes = dict(zip(self.names, map(slice, [0, *ends], ends), strict=False))
        """The sides of the cube that belong to each parameter: one for each of its elements."""
        self.correlations = {
            name: each.correlation for name, each in self._ranged.items() if each.correlation
        }
        self.choices = {
            axis: len(each.distribution.options)
            for name, each in self._ranged.items()
            if isinstance(each.distribution, Choice) and each.is_discrete
            for axis in range(self.dimensions)[self.axes[name]]
        }
        """The number of options along each side that is a choice. They have equal shares."""
        self._constraints = [Constraint(text) for text in section.require]
        self._constrained = {name for each in self._constraints for name in each.names}
        for name in sorted(each for each in self._constrained if self.shapes.get(each)):
            raise InputError(
                f"require: '{name}' is an array, and a constraint compares single values. Bound "
                "its elements with ge and le."
            )
        self._constants = {}
        for name in sorted(self._constrained - {*self.names}):
            with under("require"):
                self._constants[name] = _constant(name, parameters, fixed)
        # With a misspelt word, != would always hold.
        for name, word in (
            w for each in self._constraints for w in each.words if w[0] in parameters
        ):
            with under("require"):
                cast_value(name, parameters[name], word)

    @property
    def sides(self) -> list[str]:
        """A name for each side of the cube, such as `rate` or `release[2]`."""
        return [side for each in self._ranged.values() for side in each.sides]

    def cases(self, points: Shares) -> dict[str, NDArray[Any]]:
        return {name: self.values(name, points) for name in self.names}

    def values(self, name: str, points: Shares) -> NDArray[Any]:
        return self._ranged[name].values(points[:, self.axes[name]])

    def snap(self, points: Shares) -> Shares:
        """Move whole numbers and choices to the middle of the shares that give them."""
        return np.hstack([each.snap(points[:, self.axes[n]]) for n, each in self._ranged.items()])

    def allows(self, points: Shares) -> NDArray[np.bool_]:
        allowed = np.ones(len(points), bool)
        drawn = self._constrained.intersection(self.names)
        values = {name: self.values(name, points) for name in drawn} | self._constants
        with under("require"):
            for constraint in self._constraints:
                allowed &= constraint.holds(values)
        return allowed

    def first_allowed(self, count: int, draw: Callable[[int], Shares]) -> Shares:
        """Draw points until `count` meet the constraints. More begin with the same points."""
        if count * self.dimensions > MAX_VALUES:
            raise InputError(
                f"{count:,} members with {self.dimensions:,} drawn values each are more than the "
                f"limit of {MAX_VALUES:,} values. Draw fewer members, or smaller arrays."
            )
        kept, found, drawn = list[Shares](), 0, 0
        further = min(_DRAWS_TO_JUDGE // 8, max(_VALUES_AT_ONCE // self.dimensions, 1))
        while found < count:
            if drawn >= _DRAWS_TO_JUDGE and found / drawn < max(1 / RAREST_PASS, count / MAX_DRAWS):
                texts = " and ".join(repr(each.text) for each in self._constraints)
                raise InputError(
                    f"require: {f'only {found:,}' if found else 'none'} of {drawn:,} points from "
                    f"the ranges meet {texts}. Loosen that, or move the ranges to where it holds."
                )
            points = draw(further if drawn else count)
            kept.append(points[self.allows(points)])
            found, drawn = found + len(kept[-1]), drawn + len(points)
        return np.concatenate(kept)[:count]

    def random(self, count: int, rng: np.random.Generator) -> Shares:
        return self.first_allowed(count, lambda size: rng.random((size, self.dimensions)))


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
