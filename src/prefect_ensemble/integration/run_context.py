"""What a run was asked for, beyond its study: it shows in the run's name, log and report."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from prefect import get_run_logger

from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.integration.exports import RunExport
from prefect_ensemble.store.place import Place
from prefect_ensemble.study.observations.matched import Positions


@dataclass(frozen=True)
class RunContext:
    details: tuple[str, ...] = ()
    """How the run differs from the deployed study, as in `demand=2`."""
    warnings: tuple[str, ...] = ()
    own_members: Callable[[], tuple[Place, Positions] | None] | None = None
    """For a what-if: finds the study's own result, beside which the report sets this run's."""
    advances: bool = False
    is_overtaken: bool = False
    """It is an advance to a time that the store has passed."""
    is_behind: bool = False
    """It is an advance that ends before the time for which it was scheduled."""
    export: RunExport | None = None

    @property
    def is_what_if(self) -> bool:
        """Whether it departs from the deployed study."""
        return self.own_members is not None

    def subject(self, study_name: str) -> str:
        """Name the run's artifacts. Prefect shows the latest of a key, so a what-if's differ."""
        return f"{study_name} what-if" if self.is_what_if else study_name

    def starts_others(self, summary: Summary) -> bool:
        """Tell whether the run ends with an event, on which triggers act."""
        if self.is_what_if and self.advances:
            return False
        is_idle = self.is_overtaken and summary.cached == summary.members
        # Whatever follows an advance is made for today, and would find the state of another day.
        return bool(summary.failed or summary.pending) or not (is_idle or self.is_behind)

    def warned(self, *warnings: str) -> Self:
        """Log these now, and keep them for the report."""
        for warning in warnings:
            get_run_logger().warning("%s", warning)
        return replace(self, warnings=(*self.warnings, *warnings))


AS_WRITTEN = RunContext()
