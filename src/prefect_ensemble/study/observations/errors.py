"""How observations scatter about what the model gives: the `error` of a validation set."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.numbers import as_number
from prefect_ensemble.study.observations.matched import Floats
from prefect_ensemble.study.section import Section

Kind = Literal["normal", "lognormal", "poisson", "negative_binomial"]
KINDS_OF_ERROR = {
    "normal": "The observation is normal, with the mean m and the standard deviation s.",
    "lognormal": "It is above 0, with the median m. Its logarithm has the standard deviation s.",
    "poisson": "It is a count with the mean m. There is no scale, so write `error: poisson`.",
    "negative_binomial": "It is a count with the mean m and the variance m + s m².",
}


class ErrorModel(Section):
    """How an observation scatters about the simulated value m, as in `error: {normal: 2.0}`.

    The scale s is a number, a name in `posterior.ranges`, which is then estimated too, or else a
    column of the observations' file. Errors are independent of each other.
    """

    kind: Kind
    scale: float | str | None = None
    """A number, or the name of a column or of a prior."""

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = {given: None}
        if not isinstance(given, dict) or "kind" in given:
            return given
        if len(given) != 1:
            raise ValueError("give one kind with its scale, as in {normal: 2.0}.")
        [(kind, scale)] = given.items()
        if kind not in KINDS_OF_ERROR:
            raise ValueError(f"there is no kind of error '{kind}'. {suggest(kind, KINDS_OF_ERROR)}")
        if not isinstance(scale, str | None) and as_number(scale) is None:
            raise ValueError(f"the scale is one number or a name, not {scale!r:.60}.")
        return {"kind": kind, "scale": scale if as_number(scale) is None else as_number(scale)}

    @model_validator(mode="after")
    def _usable_scale(self) -> Self:
        if self.kind == "poisson" and self.scale is not None:
            raise ValueError(
                "poisson has no scale. Write error: poisson, or use negative_binomial."
            )
        if self.kind != "poisson" and self.scale is None:
            raise ValueError(f"{self.kind} needs a scale, as in {{{self.kind}: 0.2}}.")
        if isinstance(self.scale, float) and not 0 < self.scale < math.inf:
            raise ValueError(f"the scale must be more than 0, not {self.scale:g}.")
        return self

    @property
    def names(self) -> list[str]:
        """The names that it uses, each of which is that of a range or of a column."""
        return [self.scale] if isinstance(self.scale, str) else []

    def describe(self, folder: Path) -> tuple[object, ...]:
        """Give all that decides the likelihood. A search's journal records a digest of this."""
        return self.kind, self.scale

    def column(self, estimated: Collection[str] = ()) -> str | None:
        """The column that holds the scale, unless that is a number or one of the `estimated`."""
        return self.scale if isinstance(self.scale, str) and self.scale not in estimated else None

    def check(self, observed: Floats, scales: Floats | None) -> None:
        """Refuse observations that could never arise, or that their column gives no scale."""
        present = ~np.isnan(observed)
        values = observed[present]
        if self.kind == "lognormal" and (wrong := values[values <= 0]).size:
            raise InputError(
                f"error: lognormal errors need observations above 0, and one is {wrong[0]:g}. "
                "List it under missing, or choose another kind of error."
            )
        is_count = self.kind in ("poisson", "negative_binomial")
        if is_count and (wrong := values[(values < 0) | (values % 1 != 0)]).size:
            raise InputError(
                f"error: {self.kind} errors need counts, which are whole and not negative, and "
                f"one observation is {wrong[0]:.15g}. Give counts, or choose normal or lognormal."
            )
        if scales is not None and (wrong := scales[present & ~(scales > 0)]).size:
            found = "missing" if np.isnan(wrong[0]) else f"{wrong[0]:g}"
            raise InputError(
                f"error: every observation needs a '{self.scale}' above 0, and one is {found}. "
                "Mend the file, or give a number in place of the column."
            )

    @np.errstate(all="ignore")
    def log_likelihood(
        self, observed: Floats, simulated: Floats, scale: Floats | float | None = None
    ) -> Floats:
        """The log-density of each observation. The arguments broadcast against each other.

        `scale` is needed where the study gives a name. A missing observation gives 0. A simulated
        value that is NaN, or that could not lead to the observation, gives minus infinity.
        """
        from scipy.special import betaln, gammaln, xlogy

        y, m, s = observed, simulated, self._scale(scale)
        if self.kind == "normal":
            density = _log_normal(y - m, s)
        elif self.kind == "lognormal":
            density = _log_normal(np.log(y) - np.log(m), s) - np.log(y)
        elif self.kind == "poisson":
            density = np.where(m < 0, np.nan, xlogy(y, m) - m - gammaln(y + 1))
        else:
            # Not scipy.stats.nbinom, whose probability 1 / (1 + s m) rounds to 1 for a small mean.
            ways = -betaln(1 / s, y + 1) - np.log(y + 1 / s)
            density = np.where(
                m < 0, np.nan, ways + xlogy(y, s * m) - (y + 1 / s) * np.log1p(s * m)
            )
        return np.where(np.isnan(y), 0.0, np.where(np.isnan(density), -np.inf, density))

    def draw(
        self, simulated: Floats, rng: np.random.Generator, scale: Floats | float | None = None
    ) -> Floats:
        """Observations that these simulated values, which must be possible, might lead to."""
        m, s = simulated, self._scale(scale)
        if self.kind == "normal":
            return np.asarray(rng.normal(m, s))
        if self.kind == "lognormal":
            return np.asarray(m * np.exp(s * rng.standard_normal(m.shape)))
        return np.asarray(
            rng.poisson(m if self.kind == "poisson" else rng.gamma(1 / s, s * m)), float
        )

    def deviation(self, simulated: Floats, scale: Floats) -> Floats:
        """Roughly how far observations scatter."""
        if self.kind in ("normal", "lognormal"):
            return scale * (np.abs(simulated) if self.kind == "lognormal" else 1)
        return np.sqrt(np.maximum(simulated + scale * simulated**2, 1))

    def _scale(self, given: Floats | float | None) -> Floats:
        return np.asarray(self.scale if given is None else given, float)


def _log_normal(distance: Floats, deviation: Floats) -> Floats:
    return np.asarray(-0.5 * (distance / deviation) ** 2 - np.log(deviation * math.sqrt(math.tau)))
