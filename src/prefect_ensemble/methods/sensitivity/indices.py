"""What a sensitivity analysis finds."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    """With `low`, the confidence interval, from a bootstrap."""

    def __str__(self) -> str:
        return f"{self.value:.3f} ± {self.high - self.value:.3f}"


@dataclass(frozen=True)
class Effects:
    """Morris's: the change that each step causes, scaled to the whole range."""

    mu_star: Estimate
    """The mean size."""
    mu: float
    sigma: float
    """Large where the parameter acts nonlinearly, or together with others."""

    def cells(self) -> list[str]:
        size = self.mu_star
        margin = size.high - size.value
        return [f"{size.value:.4g} ± {margin:.2g}", f"{self.mu:.4g}", f"{self.sigma:.4g}"]


@dataclass(frozen=True)
class Indices:
    """Of one quantity, by parameter. They are empty if it never varies."""

    quantity: str
    first_order: dict[str, Estimate]
    total: dict[str, Estimate]
    second_order: dict[str, Estimate]
    """By pair, as in `beta, gamma`."""
    samples: int
    samples_left_out: int
    """Base samples in which some member failed, or gave no finite value."""
    effects: dict[str, Effects] = field(default_factory=dict)
    """From Morris screening, which gives none of the others."""

    @property
    def importance(self) -> dict[str, Estimate]:
        """The total index or the mean size of the effects, largest first."""
        found = self.total or {name: each.mu_star for name, each in self.effects.items()}
        return dict(sorted(found.items(), key=lambda item: -item[1].value))

    def rows(self) -> list[list[object]]:
        """A table with its header, and the parameters that matter most first."""
        if self.effects:
            body: list[list[object]] = [[n, *self.effects[n].cells()] for n in self.importance]
            return [["parameters", "mu*", "mu", "sigma"], *body]
        rows: list[list[object]] = [[n, self.first_order[n], e] for n, e in self.importance.items()]
        rows += [[pair, estimate, ""] for pair, estimate in self.second_order.items()]
        return [["parameters", "alone", "total"], *rows]


@dataclass(frozen=True)
class Course:
    """The indices of an output at each of some snapshots."""

    quantity: str
    times: list[str]
    positions: list[float]
    """The times as numbers: the clock's own, or days since its start."""
    indices: list[Indices]

    @property
    def names(self) -> list[str]:
        return sorted({name for each in self.indices for name in each.importance})

    def rows(self) -> list[list[object]]:
        """A table with its header, of each parameter's total index or mean size of effect."""
        rows: list[list[object]] = [["time", *self.names]]
        for time, each in zip(self.times, self.indices, strict=True):
            found = each.importance
            rows.append([time, *(f"{found[n].value:.3g}" if found else "" for n in self.names)])
        return rows
