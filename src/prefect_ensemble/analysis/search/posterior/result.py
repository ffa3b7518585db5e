"""What a posterior comes to: each parameter's summary, the evidence, and what to doubt."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.scoring.scorecard import brief
from prefect_ensemble.io.wording import counted
from prefect_ensemble.methods.smc import Stage


@dataclass(frozen=True)
class Marginal:
    """One parameter. Text has only `shares`."""

    mean: float | None = None
    sd: float | None = None
    q05: float | None = None
    q50: float | None = None
    q95: float | None = None
    shares: dict[str, float] = field(default_factory=dict)
    """Of each value of a parameter that is text or a truth."""

    @classmethod
    def of(cls, column: NDArray[Any]) -> "Marginal":
        shares = {}
        if column.dtype.kind not in "iuf":
            values, counts = np.unique(column.astype(str), return_counts=True)
            shares = dict(zip(values.tolist(), (counts / len(column)).tolist(), strict=True))
        if column.dtype.kind not in "biuf":
            return cls(shares=shares)
        numbers = column.astype(float)
        q05, q50, q95 = np.quantile(numbers, [0.05, 0.5, 0.95]).tolist()
        return cls(float(numbers.mean()), float(numbers.std(ddof=1)), q05, q50, q95, shares)

    def cells(self) -> list[str]:
        if self.shares:
            return [", ".join(f"{k} {v:.1%}" for k, v in self.shares.items()), *[""] * 4]
        return [brief(each) for each in (self.mean, self.sd, self.q05, self.q50, self.q95)]


@dataclass(frozen=True)
class PosteriorResult:
    store: str
    parameters: dict[str, Marginal]
    observations: list[str]
    """The validation sets that it is conditioned on."""
    log_evidence: float
    log_evidence_error: float
    members: int
    distinct: int
    """The others repeat one of these."""
    runs: int
    """Of the model, in all rounds and for the store's members."""
    computed: int
    """Those that this call ran to their end."""
    failed: int
    stages: list[Stage]
    warnings: list[str]
    pictures: dict[str, str] = field(default_factory=dict)

    def rows(self) -> list[list[object]]:
        """A table with its header."""
        rows: list[list[object]] = [[name, *each.cells()] for name, each in self.parameters.items()]
        return [["parameter", "mean", "sd", "5%", "50%", "95%"], *rows]

    def __str__(self) -> str:
        return (
            f"{self.members:,} members ({self.distinct:,} distinct), given "
            f"{', '.join(self.observations)}, from {counted(len(self.stages), 'stage')} and "
            f"{self.runs:,} runs ({self.computed:,} computed, {self.failed:,} failed).\n"
            f"Log evidence: {self.log_evidence:.2f} ± {self.log_evidence_error:.2f}"
        )
