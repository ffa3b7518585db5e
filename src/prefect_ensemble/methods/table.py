"""The methods of each kind of search, by the names that a study gives them.

A method's module has its name, and is imported only when it is used. It holds a generator of that
name too, and `fewest_runs(dimensions, size)`, which is the least budget that the method accepts.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from prefect_ensemble.methods.protocol import Problem, Rounds


@dataclass(frozen=True)
class Method:
    run: Callable[[Problem, np.random.Generator], Rounds]
    fewest_runs: Callable[[int, int | None], int]
    needs_values: bool = False
    """It learns from the values at the observations, and not from the losses alone."""
    needs_known: bool = False
    """It learns from the members that the store holds already."""
    finds_fronts: bool = False
    """It takes several objectives."""
    needs_fixed_errors: bool = False
    """It takes only normal errors whose size depends on neither the model nor a range."""


OPTIMISERS: dict[str, dict[str, bool]] = {
    "cmaes": {},
    "surrogate": {"needs_values": True, "needs_known": True, "finds_fronts": True},
}
SAMPLERS: dict[str, dict[str, bool]] = {
    "smc": {},
    "smoother": {"needs_values": True, "needs_fixed_errors": True},
    "emulator": {"needs_values": True},
}
DESIGNS = {"sobol": "Sobol", "morris": "Morris"}
"""The classes of the sensitivity analyses, which have a single round."""


def load_method(name: str) -> Method:
    module = importlib.import_module(f"{__package__}.{name}")
    return Method(getattr(module, name), module.fewest_runs, **(OPTIMISERS | SAMPLERS)[name])


def load_design(name: str) -> Any:
    return pkgutil.resolve_name(f"{__package__}.sensitivity.{name}:{DESIGNS[name]}")
