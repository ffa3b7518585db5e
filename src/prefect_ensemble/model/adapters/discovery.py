"""Finding a model's outputs by starting it once, in a process that may die.

What is found is remembered in the user's cache folder, so that a rerun starts nothing.
"""

import contextlib
import json
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.cache_folder import user_cache
from prefect_ensemble.model.adapters.adapter import Discoverable
from prefect_ensemble.model.code import Code
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.model.site import Site
from prefect_ensemble.model.variables import REQUIRED, Variable
from prefect_ensemble.processes.child import WorkerDiedError, call_in_child

FORMAT_VERSION = 3
_LOADING_SECONDS = 10.0
_LAST_LINES = 20

Found = dict[str, dict[str, Any]]
"""The outputs, as JSON holds them."""


class DiscoveryRun(NamedTuple):
    process: type[Discoverable]
    values: dict[str, Any]
    labels: list[Any]
    """The first two of the clock, and its last."""
    dt: float
    cores: int
    wanted: list[str] | None


def discover(trial: DiscoveryRun, code: Code, timeout: float | None) -> Found | str:
    """Run a model once to find its outputs. If it fails, return the text of its error."""
    try:
        call = code.as_call(_attempt, trial)
    except InputError:
        return _attempt(trial)  # `simulate` also takes models that cannot leave this process
    said: deque[Any] = deque(maxlen=_LAST_LINES)
    try:
        return call_in_child(call, timeout and timeout + _LOADING_SECONDS, said.append)
    except WorkerDiedError as death:
        lines = ["Its log ends:", *(line.text for line in said)] if said else []
        return "\n  ".join([f"{death} {death.stacks}".strip(), *lines])
    except TimeoutError:
        return f"It ran for longer than its timeout of {timeout:g} s."


def as_variables(found: Found) -> dict[str, Variable]:
    return {
        name: Variable(
            each["kind"],
            tuple(map(tuple, each["dims"])),
            attrs=each["attrs"],
            read_only=each["read_only"],
            default=each.get("labels", REQUIRED),
        )
        for name, each in found.items()
    }


def recall(key: str) -> Found | None:
    try:
        found: Found = json.loads(_cache_file(key).read_text())
    except (OSError, RuntimeError, ValueError):
        return None  # a torn file is as good as none
    return found


def remember(key: str, found: Found) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        _cache_file(key).parent.mkdir(parents=True, exist_ok=True)
        _cache_file(key).write_text(json.dumps(found))


def _cache_file(key: str) -> Path:
    return user_cache() / f"outputs-{FORMAT_VERSION}" / f"{key}.json"


def _attempt(trial: DiscoveryRun) -> Found | str:
    ctx = Context(1, lambda: np.array(trial.labels), lambda _: np.random.default_rng(0))
    ctx.step, ctx.time, ctx.dt = 0, trial.labels[0], trial.dt
    ctx._site = Site(trial.cores)
    try:
        process = trial.process()
        process._wanted = trial.wanted
        for name, value in trial.values.items():
            setattr(process, name, value.copy() if isinstance(value, np.ndarray) else value)
        return describe(process._discover(ctx))
    except (Exception, SystemExit) as error:
        return user_traceback(error)


def describe(variables: Mapping[str, Variable]) -> Found:
    found = {
        name: {
            "kind": each.kind,
            "dims": each.dims,
            "attrs": each.attributes,
            "read_only": each.read_only,
            **({} if each.default is REQUIRED else {"labels": each.default}),
        }
        for name, each in variables.items()
    }
    return dict(json.loads(json.dumps(found, default=_plain)))


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
