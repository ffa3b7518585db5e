"""The choice between queue systems."""

import os

from prefect_ensemble.cluster.jobs.systems.gridengine import GridEngine
from prefect_ensemble.cluster.jobs.systems.interface import QueueSystem
from prefect_ensemble.cluster.jobs.systems.local import Local
from prefect_ensemble.cluster.jobs.systems.slurm import Slurm
from prefect_ensemble.errors import InputError, suggest

CHOICE_VARIABLE = "PREFECT_ENSEMBLE_QUEUE_SYSTEM"
SYSTEMS = {system.name: system for system in (GridEngine(), Slurm(), Local())}


def choose_system(name: str | None) -> QueueSystem:
    name = name or os.environ.get(CHOICE_VARIABLE) or _detect()
    if name not in SYSTEMS:
        raise InputError(f"There is no queue system {name!r}. {suggest(name, SYSTEMS)}")
    return SYSTEMS[name]


def _detect() -> str:
    found = [name for name, system in SYSTEMS.items() if name != Local.name and system.is_set_up()]
    if len(found) > 1:
        raise InputError(
            f"This machine is set up for both {' and '.join(found)}. Choose one with the option "
            f"queue_system (--queue-system), or set {CHOICE_VARIABLE}."
        )
    return found[0] if found else Local.name
