"""What a study's `perturb` asks for, checked against its model."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.model.composition import Model
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.inputs.source import Input
from prefect_ensemble.study.loading import LoadedModel
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study


class Perturbed(NamedTuple):
    """A variable that gets fresh noise in each step."""

    name: str
    role: Literal["forcing", "constant", "state"]
    """A forcing gets it as it is fed in, a constant for one step only, and a state after a step."""
    is_factor: bool
    deviation: float
    limits: tuple[float, float]


def perturbations_of(
    study: Study, loaded: LoadedModel, inputs: Mapping[str, Input]
) -> list[Perturbed]:
    model, found = loaded.model, []
    for name, noise in sorted(study.perturb.items()):
        with under("perturb"):
            if not loaded.takes_steps:
                raise InputError(
                    "this model runs in one go, so it has no steps to add noise to.",
                    remedy="Remove this key, and give each replicate inputs of its own.",
                )
            is_forcing = name in inputs and inputs[name].varies_in_time
            variable = require_movable(name, model, "perturbed", is_forcing=is_forcing)
            is_simlab = any(each._snapshot_within_step for each in model.processes.values())
            if is_simlab and variable.kind == "param" and not is_forcing:
                raise InputError(
                    f"an xarray-simlab model takes '{name}' in only once.",
                    remedy="Give it as a series in time.",
                )
        role: Literal["constant", "state"] = "constant" if variable.kind == "param" else "state"
        size, limits = noise.normal or noise.lognormal or 0.0, limits_of(variable)
        found.append(
            Perturbed(name, "forcing" if is_forcing else role, noise.normal is None, size, limits)
        )
    return found


def require_movable(name: str, model: Model, how: str, *, is_forcing: bool = False) -> Variable:
    """Find a state or parameter that can take any real value between two steps."""
    known = {key: each for key, each in model.variables.items() if each.kind in ("state", "param")}
    if name not in known:
        raise InputError(f"the model has no state or parameter '{name}'. {suggest(name, known)}")
    if known[name].type not in (None, float, np.ndarray) or known[name].choices:
        raise InputError(f"'{name}' is not a real number, so it cannot move by degrees.")
    owner, attribute = model._addresses[name]
    if not is_forcing and (reason := model.processes[owner]._why_not_assignable(attribute)):
        raise InputError(f"'{name}' cannot be {how}: {reason}")
    return known[name]


def limits_of(variable: Variable) -> tuple[float, float]:
    """Give the least and the greatest value that a variable's bounds allow."""
    low, high = -math.inf, math.inf
    for key, limit in variable.bounds.items():
        margin = max(abs(limit) * 1e-9, 1e-12) if key in ("gt", "lt") else 0
        if key in ("ge", "gt"):
            low = max(low, limit + margin)
        else:
            high = min(high, limit - margin)
    return low, high
