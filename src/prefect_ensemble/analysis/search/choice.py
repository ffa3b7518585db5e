"""Choosing a method that fits the budget, and loading it."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.io.digests import digest
from prefect_ensemble.methods.ask_tell import ask_tell
from prefect_ensemble.methods.protocol import Floats, Problem, Report, Round, Rounds
from prefect_ensemble.methods.table import OPTIMISERS, Method, load_method
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.model.user_functions import import_function
from prefect_ensemble.study.searches import Calibration
from prefect_ensemble.study.section import under

EXHAUSTIVE = "exhaustive"
_CMAES_ROUNDS = 10
"""With fewer, it has hardly begun to adapt."""


def choose_optimiser(
    spec: Calibration, dimensions: int, objectives: int, replicates: int, begun: str | None
) -> str:
    """Name a calibration's method. One that is `begun` is kept, unless the study names another."""
    if spec.method and spec.method not in OPTIMISERS:
        if spec.budget < replicates:
            raise InputError(
                f"budget: one set of parameters takes {replicates} runs.", remedy="Raise it."
            )
        return spec.method
    able = [name for name in OPTIMISERS if objectives == 1 or load_method(name).finds_fronts]
    needs = fewest_runs(able, dimensions, spec.population, replicates)
    if spec.method and spec.method not in able:
        raise InputError(
            f"method: {spec.method} takes one objective.",
            remedy=f"Use method: {able[0]}, or weigh the objectives, as in objective: {{one: 0.5, "
            "other: 0.5}.",
        )
    fits_cmaes = "cmaes" in needs and _CMAES_ROUNDS * needs["cmaes"] <= spec.budget
    default = "cmaes" if fits_cmaes else able[-1]
    fitting = [name for name in (begun, default, *able) if name and name in needs]
    name = spec.method or next((each for each in fitting if needs[each] <= spec.budget), default)
    require_budget(name, spec.budget, needs, "population")
    return name


def fewest_runs(
    names: Iterable[str], dimensions: int, size: int | None, replicates: int
) -> dict[str, int]:
    return {name: load_method(name).fewest_runs(dimensions, size) * replicates for name in names}


def require_budget(name: str, budget: int, needs: dict[str, int], size_key: str) -> None:
    """Refuse a budget that is too small for a method, and name those that it is enough for."""
    if budget < needs[name]:
        others = " or ".join(other for other, runs in needs.items() if runs <= budget)
        remedy = f"use method: {others}, which fits" if others else f"lower {size_key}"
        raise InputError(
            f"{name} needs at least {needs[name]:,} runs here, which is more than the budget of "
            f"{budget:,}.",
            remedy=f"Raise budget to that, or {remedy}.",
        )


def load_optimiser(name: str, folder: Path) -> tuple[Method, str]:
    """Load a method. A user's own comes with a digest of its code."""
    if name in OPTIMISERS:
        return load_method(name), ""
    with under("method"):
        search, code = import_function(name, folder)
        for verb in (each for each in ("ask", "tell") if not hasattr(search, each)):
            raise InputError(
                f"{name} has no '{verb}'.", remedy="Give it ask(n) and tell(points, losses)."
            )
    sources = [digest(each.text) for _, each in sorted(code.modules.items())]
    run = functools.partial(_explained, name, search)
    return Method(run, lambda *_: 1, finds_fronts=True), digest(repr(sources))


def _explained(
    name: str, search: Callable[..., Any], problem: Problem, rng: np.random.Generator
) -> Rounds:
    try:
        return (yield from ask_tell(search, problem, rng))
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, EnsembleError) else user_traceback(error)
        raise EnsembleError(
            f"The search {name} failed. Mend it and run again; finished members are kept.\n{cause}"
        ) from None


def one_round(points: Floats) -> Method:
    """Make a method that runs these points, and no others."""

    def run(problem: Problem, rng: np.random.Generator) -> Rounds:
        yield Round(points)
        return Report(converged=True)

    return Method(run, lambda *_: len(points))
