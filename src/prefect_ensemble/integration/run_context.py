"""What a run was asked for, beyond its study: it shows in the run's name, log and report."""

from dataclasses import dataclass, replace
from typing import Self

from prefect import get_run_logger

from prefect_ensemble.engine.summary import Summary


@dataclass(frozen=True)
class RunContext:
    details: tuple[str, ...] = ()
    """How the run differs from the deployed study, as in `demand=2`."""
    warnings: tuple[str, ...] = ()
    is_what_if: bool = False
    """It tries something out beside an advancing study, so no other run may follow from it."""
    is_overtaken: bool = False
    """It is an advance to a time that the store has passed."""

    @property
    def report_kind(self) -> str:
        """Prefect shows the latest artifact of a key, and that must not be a what-if's."""
        return "what-if-report" if self.is_what_if else "report"

    def starts_others(self, summary: Summary) -> bool:
        """Whether the run ends with an event, on which triggers act."""
        is_idle = self.is_overtaken and summary.cached == summary.members
        return not (self.is_what_if or is_idle)

    def warned(self, *warnings: str) -> Self:
        """Log these now, and keep them for the report."""
        for warning in warnings:
            get_run_logger().warning("%s", warning)
        return replace(self, warnings=(*self.warnings, *warnings))


AS_WRITTEN = RunContext()
