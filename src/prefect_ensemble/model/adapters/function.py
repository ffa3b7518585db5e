"""Plain functions from parameters to results."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.adapters.adapter import (
    Adapted,
    Adapter,
    make_process,
    parameter_from,
    parameter_values,
    seed_global_generator,
)
from prefect_ensemble.model.adapters.results import Declared, OneShot, declared_outputs
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.variables import REQUIRED

_GENERATOR = "rng"


@dataclass(frozen=True, eq=False)
class FunctionModel(Adapter):
    """A function that is called once for each member, with options for its results.

    A study takes the bare function too. It may return a number, an array, a tuple, a dict, a
    dataclass, or an object of xarray or pandas.

    Args:
        function: Its arguments are the parameters. One that is named `rng` gets the member's random
            generator.
        outputs: Names for what it returns, or a mapping from each name to its dimensions, to
            `state(...)` or to `index(...)`. By default they are found by calling it once.
        varying_indexes: The dimensions whose labels may differ between members.

    Example:
        >>> from prefect_ensemble import FunctionModel, Study, simulate
        >>> def rectangle(width, height=2.0):
        ...     return width * height, 2 * (width + height)
        >>> model = FunctionModel(rectangle, outputs=["area", "perimeter"])
        >>> simulate(Study(model=model, sweep={"width": [1, 3]})).area.values
        array([2., 6.])
    """

    function: Callable[..., Any]
    _: KW_ONLY
    outputs: Declared = None

    @property
    def runs_once(self) -> bool:
        """:meta private:"""
        return True

    def adapt(self) -> Adapted:
        named = getattr(self.function, "func", self.function)
        name = getattr(named, "__name__", type(named).__name__)
        try:
            signature = inspect.signature(self.function)
        except (TypeError, ValueError):
            raise InputError(
                f"The arguments of {name} cannot be read. Call it from a function of your own."
            ) from None
        arguments = [
            each
            for each in signature.parameters.values()
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        annotations = _annotations(named)
        parameters = {
            each.name: parameter_from(
                REQUIRED if each.default is each.empty else each.default,
                # A default such as "auto" does not rule out numbers.
                annotations.get(each.name, Any if isinstance(each.default, str) else None),
            )
            for each in arguments
            if each.name != _GENERATOR
        }
        outputs = declared_outputs(self, self.outputs)
        return Adapted(
            make_process(
                name,
                _Function,
                parameters,
                outputs,
                __doc__=inspect.getdoc(named),
                _function=staticmethod(self.function),
                _positional=[each.name for each in arguments if each.kind == each.POSITIONAL_ONLY],
                _takes_generator=_GENERATOR in signature.parameters,
                _declared=tuple(outputs),
                _awaits_outputs=not outputs,
            )
        )


class _Function(OneShot):
    _function: ClassVar[Any]
    _positional: ClassVar[list[str]]
    _takes_generator: ClassVar[bool]

    def _run(self, ctx: Context) -> Any:
        values = parameter_values(self)
        if self._takes_generator:
            values[_GENERATOR] = ctx.rng
        positional = [values.pop(name) for name in self._positional]
        before = seed_global_generator(ctx)
        try:
            return self._function(*positional, **values)
        finally:
            np.random.set_state(before)


def _annotations(function: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function)
    except (NameError, TypeError):
        return {}
