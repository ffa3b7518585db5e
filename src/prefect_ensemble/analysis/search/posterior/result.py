"""What a posterior comes to: each parameter's summary, the evidence, and what to doubt."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.scoring.scorecard import brief
from prefect_ensemble.analysis.search.result import SearchResult, Table
from prefect_ensemble.io.wording import counted, with_units


@dataclass(frozen=True)
class Marginal:
    """One parameter, or all the elements of an array together. Text has only `shares`."""

    mean: float | None = None
    sd: float | None = None
    q05: float | None = None
    q50: float | None = None
    q95: float | None = None
    shares: dict[str, float] = field(default_factory=dict)
    """Of each value of a parameter that is text or a truth."""
    elements: int = 1
    """How many an array has. Their differences from each other count in its spread."""

    @classmethod
    def of(cls, column: NDArray[Any]) -> "Marginal":
        shares = {}
        if column.dtype.kind not in "iuf":
            values, counts = np.unique(column.astype(str), return_counts=True)
            shares = dict(zip(values.tolist(), (counts / column.size).tolist(), strict=True))
        if column.dtype.kind not in "biuf":
            return cls(shares=shares)
        numbers = column.astype(float)
        q05, q50, q95 = np.quantile(numbers, [0.05, 0.5, 0.95]).tolist()
        mean, sd = float(numbers.mean()), float(numbers.std(ddof=1))
        return cls(mean, sd, q05, q50, q95, shares, numbers[0].size)

    def cells(self) -> list[str]:
        if self.shares:
            return [", ".join(f"{k} {v:.1%}" for k, v in self.shares.items()), *[""] * 4]
        return [brief(each) for each in (self.mean, self.sd, self.q05, self.q50, self.q95)]


@dataclass(frozen=True, kw_only=True)
class PosteriorResult(SearchResult):
    parameters: dict[str, Marginal]
    observations: list[str]
    """The validation sets that it is conditioned on."""
    log_evidence: float | None
    """None where the method gives none."""
    log_evidence_error: float | None
    distinct: int
    """The other members repeat one of these."""
    particles: int
    """The random paths behind each likelihood. 1 if the model draws no random numbers."""
    stages: list[Any]
    """The method's own account of its work, with a dataclass for each stage."""
    misfits: list[dict[str, float]]
    """For each round of a smoother or an emulator, each set's chi-square for an observation."""

    def findings(self) -> list[Table]:
        header = ["parameter", "mean", "sd", "5%", "50%", "95%"]
        rows = []
        for name, each in self.parameters.items():
            pooled = f", {each.elements:,} elements pooled" * (each.elements > 1)
            rows.append([with_units(name, self.units.get(name)) + pooled, *each.cells()])
        tables = [Table("The posterior of each parameter", [header, *rows])]
        if self.misfits:
            caption = "The misfit of each set, where about 1 is what its errors allow"
            names = self.observations
            rows = [[str(n), *map(brief, map(m.get, names))] for n, m in enumerate(self.misfits, 1)]
            tables.append(Table(caption, [["round", *names], *rows]))
        if self.stages:
            header = [name.replace("_", " ") for name in vars(self.stages[0])]
            rows = [list(map(brief, vars(stage).values())) for stage in self.stages]
            tables.append(Table("The stages of the method", [header, *rows], is_detail=True))
        return tables

    def __str__(self) -> str:
        text = (
            f"{self.members:,} members ({self.distinct:,} distinct), given "
            f"{', '.join(self.observations)}, from {counted(self.rounds, 'round')} and "
            f"{self.runs:,} runs ({self.computed:,} computed, {self.failed:,} failed)."
        )
        if self.particles > 1:
            text += f" The model is noisy, so each likelihood took {self.particles:,} particles."
        if self.log_evidence is None:
            return text
        return f"{text}\nLog evidence: {self.log_evidence:.2f} ± {self.log_evidence_error:.2f}"
