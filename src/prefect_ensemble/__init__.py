"""Run a time-stepping model for many parameter sets, into one labelled Zarr store."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prefect_ensemble.analysis.export.request import export_results
    from prefect_ensemble.analysis.search.posterior.conversion import to_arviz
    from prefect_ensemble.engine.debugging import debug
    from prefect_ensemble.engine.model_checks import check
    from prefect_ensemble.errors import EnsembleError, InputError
    from prefect_ensemble.local_run import calibrate, posterior, sensitivity, simulate
    from prefect_ensemble.model.adapters.bmi.declaration import BmiModel
    from prefect_ensemble.model.adapters.function import FunctionModel
    from prefect_ensemble.model.adapters.program.declaration import ExternalProgram
    from prefect_ensemble.model.adapters.simlab import SimlabModel
    from prefect_ensemble.model.composition import Model
    from prefect_ensemble.model.context import Context
    from prefect_ensemble.model.process import Process
    from prefect_ensemble.model.variables import diagnostic, group, index, link, param, state
    from prefect_ensemble.store.results import open_results
    from prefect_ensemble.store.volumes.access import storage_options
    from prefect_ensemble.study.simlab_setup import study_from_setup
    from prefect_ensemble.study.study import Study

__all__ = [
    "BmiModel",
    "Context",
    "EnsembleError",
    "ExternalProgram",
    "FunctionModel",
    "InputError",
    "Model",
    "Process",
    "SimlabModel",
    "Study",
    "calibrate",
    "check",
    "debug",
    "diagnostic",
    "export_results",
    "group",
    "index",
    "link",
    "open_results",
    "param",
    "posterior",
    "sensitivity",
    "simulate",
    "state",
    "storage_options",
    "study_from_setup",
    "to_arviz",
]

# Loaded on first use: Prefect imports this package in every server and worker.
_HOMES = {
    "analysis.export.request": ["export_results"],
    "analysis.search.posterior.conversion": ["to_arviz"],
    "local_run": ["calibrate", "posterior", "sensitivity", "simulate"],
    "engine.debugging": ["debug"],
    "engine.model_checks": ["check"],
    "errors": ["EnsembleError", "InputError"],
    "model.adapters.bmi.declaration": ["BmiModel"],
    "model.adapters.function": ["FunctionModel"],
    "model.adapters.program.declaration": ["ExternalProgram"],
    "model.adapters.simlab": ["SimlabModel"],
    "model.composition": ["Model"],
    "model.context": ["Context"],
    "model.process": ["Process"],
    "model.variables": ["diagnostic", "group", "index", "link", "param", "state"],
    "store.volumes.access": ["storage_options"],
    "store.results": ["open_results"],
    "study.simlab_setup": ["study_from_setup"],
    "study.study": ["Study"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
