"""The Prefect flows that a user, a schedule or the Run button starts."""

import importlib
from typing import TYPE_CHECKING, Any

from prefect_ensemble.engine.summary import MembersFailedError, Summary
from prefect_ensemble.flows.ensemble import run_ensemble

if TYPE_CHECKING:
    from prefect_ensemble.flows.advance import advance_ensemble
    from prefect_ensemble.flows.deployable import study_flow
    from prefect_ensemble.flows.graph import load_graph
    from prefect_ensemble.flows.scoring import score
    from prefect_ensemble.flows.searches import (
        calibrate,
        calibration_flow,
        posterior,
        posterior_flow,
        sensitivity,
        sensitivity_flow,
    )
    from prefect_ensemble.flows.serving import serve

__all__ = [
    "MembersFailedError",
    "Summary",
    "advance_ensemble",
    "calibrate",
    "calibration_flow",
    "load_graph",
    "posterior",
    "posterior_flow",
    "run_ensemble",
    "score",
    "sensitivity",
    "sensitivity_flow",
    "serve",
    "study_flow",
]

# Loaded on first use, so that a plain run pays for none of them.
_HOMES = {
    "advance_ensemble": "advance",
    "calibrate": "searches",
    "calibration_flow": "searches",
    "load_graph": "graph",
    "posterior": "searches",
    "posterior_flow": "searches",
    "score": "scoring",
    "sensitivity": "searches",
    "sensitivity_flow": "searches",
    "serve": "serving",
    "study_flow": "deployable",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
