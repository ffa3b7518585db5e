"""How observations scatter about what the model gives: the `error` of a validation set."""

import math
from collections.abc import Collection
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.numbers import as_number
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.observations.matched import Floats
from prefect_ensemble.study.section import Section

ErrorKind = Literal["normal", "lognormal", "poisson", "negative_binomial", "own"]
Form = Literal["own", "counts", "relative", "ar1", "estimated"]
Setting = Floats | float | None
"""The value of a name in an error. None stands for the number that the study gives."""

KINDS_OF_ERROR = {
    "normal": "The observation is normal, with the mean m and the standard deviation s.",
    "lognormal": "It is above 0, with the median m. Its logarithm has the standard deviation s.",
    "poisson": "It is a count with the mean m. There is no scale, so write `error: poisson`.",
    "negative_binomial": "It is a count with the mean m and the variance m + s m².",
}
FORMS_OF_ERROR = {
    "relative": "Beside `normal`, a share r of the simulated value: the deviation is s + r |m|.",
    "ar1": "Beside `normal` or `lognormal`, the correlation of errors that lie one interval of the "
    "observations apart. Over a gap of n intervals it is that to the power n.",
}
_LARGEST_COUNT = 1e10
_ESTIMABLE = {
    "scale": Variable("param", type=float, bounds={"gt": 0}),
    "relative": Variable("param", type=float, bounds={"ge": 0}),
    "ar1": Variable("param", type=float, bounds={"gt": -1, "lt": 1}),
}


class ErrorModel(Section):
    """How an observation scatters about the simulated value m, as in `error: {normal: 2.0}`.

    The scale s is a number, a name in the search's `ranges`, which is then estimated too, or else a
    column of the observations' file. `relative` and `ar1` are numbers or names in `ranges`. In
    place of all this, `file.py:name` is a function of the simulated and the observed values that
    returns their log likelihood.
    """

    kind: ErrorKind
    scale: float | str | None = None
    """A number, or the name of a column or of a prior."""
    relative: float | str | None = None
    ar1: float | str | None = None
    function: Any = None
    """The user's own likelihood, or where to find it."""

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, given: Any) -> Any:
        if callable(given) or (isinstance(given, str) and ":" in given):
            return {"kind": "own", "function": given}
        if isinstance(given, str):
            given = {given: None}
        if not isinstance(given, dict) or "kind" in given:
            return given
        kinds = [key for key in given if key not in FORMS_OF_ERROR]
        for key in (each for each in kinds if each not in KINDS_OF_ERROR):
            hint = suggest(key, KINDS_OF_ERROR | (FORMS_OF_ERROR if len(kinds) > 1 else {}))
            raise ValueError(f"there is no kind of error '{key}'. {hint}")
        if len(kinds) != 1:
            raise ValueError(
                "give one kind with its scale, as in {normal: 2.0} or {normal: 0, relative: 0.1}."
            )
        keys = {"scale" if key in kinds else key: value for key, value in given.items()}
        return {"kind": kinds[0]} | {key: _number_or_name(key, each) for key, each in keys.items()}

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.kind == "poisson" and self.scale is not None:
            raise ValueError(
                "poisson has no scale. Write error: poisson, or use negative_binomial."
            )
        if self.kind not in ("poisson", "own") and self.scale is None:
            raise ValueError(f"{self.kind} needs a scale, as in {{{self.kind}: 0.2}}.")
        if (self.kind == "own") != (callable(self.function) or isinstance(self.function, str)):
            raise ValueError("write a likelihood of your own as error: file.py:function.")
        if self.relative is not None and self.kind != "normal":
            raise ValueError("relative goes with normal alone. Remove it, or use normal.")
        if self.ar1 is not None and not self.is_normal:
            raise ValueError("ar1 goes with normal or lognormal. Remove it, or use one of those.")
        is_all_relative = self.scale == 0 and self.relative
        if isinstance(self.scale, float) and not (0 < self.scale < math.inf or is_all_relative):
            raise ValueError(f"the scale must be more than 0, not {self.scale:g}.")
        if isinstance(self.relative, float) and not 0 <= self.relative < math.inf:
            raise ValueError(f"relative must be 0 or more, not {self.relative:g}.")
        if isinstance(self.ar1, float) and not -1 < self.ar1 < 1:
            raise ValueError(f"ar1 is a correlation, above -1 and below 1, not {self.ar1:g}.")
        return self

    @property
    def is_normal(self) -> bool:
        """Whether the errors, or those of the logarithms, are normal."""
        return self.kind in ("normal", "lognormal")

    @property
    def names(self) -> dict[str, Variable]:
        """The names that it uses, of ranges or of a column, with the values that each may take."""
        given = {key: getattr(self, key) for key in _ESTIMABLE}
        return {name: _ESTIMABLE[key] for key, name in given.items() if isinstance(name, str)}

    def describe(self) -> tuple[object, ...]:
        """Give the settings that decide the likelihood. A search's journal has a digest of them."""
        forms = [(key, getattr(self, key)) for key in FORMS_OF_ERROR if getattr(self, key)]
        return self.kind, self.scale, *forms

    def forms(self, estimated: Collection[str] = ()) -> dict[Form, str]:
        """Name what it has beyond independent normal errors of a known size, for a refusal."""
        has: dict[Form, tuple[object, str]] = {
            "own": (self.kind == "own", "a likelihood of your own"),
            "counts": (not self.is_normal and self.kind != "own", f"{self.kind} errors"),
            "relative": (self.relative, "relative errors"),
            "ar1": (self.ar1, "errors with ar1"),
            "estimated": (self.names.keys() & {*estimated}, "errors whose settings have a range"),
        }
        return {form: words for form, (is_used, words) in has.items() if is_used}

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
        self, observed: Floats, simulated: Floats, scale: Setting = None, relative: Setting = None
    ) -> Floats:
        """The log-density of each observation alone. The arguments broadcast against each other.

        A missing observation gives 0. A simulated value that is NaN, or that could not lead to the
        observation, gives minus infinity.
        """
        from scipy.special import betaln, gammaln, xlogy

        y, m, s = observed, simulated, self._scale(scale, simulated, relative)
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

    @np.errstate(all="ignore")
    def standardized(
        self, observed: Floats, simulated: Floats, scale: Setting = None, relative: Setting = None
    ) -> Floats:
        """Give each observation's distance from the model, in standard deviations of its error."""
        y, m, s = observed, simulated, self._scale(scale, simulated, relative)
        if self.kind == "lognormal":
            return np.asarray((np.log(y) - np.log(m)) / s)
        variance = m if self.kind == "poisson" else m + s * m**2
        deviation = s if self.kind == "normal" else np.sqrt(variance)
        return np.where(y == m, 0, (y - m) / deviation)

    def draw(
        self,
        simulated: Floats,
        rng: np.random.Generator,
        scale: Setting = None,
        relative: Setting = None,
    ) -> Floats:
        """Draw an observation that each simulated value might lead to, as if there were no ar1."""
        shares = rng.random(simulated.shape).clip(min=np.finfo(float).tiny)
        return self.quantiles(simulated, shares, scale, relative)

    def quantiles(
        self, simulated: Floats, shares: Floats, scale: Setting = None, relative: Setting = None
    ) -> Floats:
        """Give the observation below which each share of the possible ones lies. NaN stays NaN."""
        from scipy import special, stats

        is_sound = np.isfinite(simulated)
        m = np.where(is_sound & ((simulated > 0) | (self.kind == "normal")), simulated, 0)
        s = self._scale(scale, m, relative)
        if self.is_normal:
            errors = s * special.ndtri(shares)
            found = m + errors if self.kind == "normal" else m * np.exp(errors)
        else:
            capped = m.clip(max=_LARGEST_COUNT)  # SciPy's search does not end for a huge mean
            if self.kind == "poisson":
                counts = stats.poisson.ppf(shares, capped)
            else:
                counts = stats.nbinom.ppf(shares, 1 / s, 1 / (1 + s * capped))
            found = np.where(m > capped, counts * (m / _LARGEST_COUNT), counts)
        return np.where(is_sound, found, np.nan)

    def deviation(self, simulated: Floats, scale: Floats) -> Floats:
        """Estimate the standard deviation of the observations about these simulated values."""
        if self.kind == "normal":
            return self._scale(scale, simulated, None)
        if self.kind == "lognormal":
            return scale * np.abs(simulated)
        return np.sqrt(np.maximum(simulated + scale * simulated**2, 1))

    def _scale(self, given: Setting, simulated: Floats, relative: Setting) -> Floats:
        scale = np.asarray(self.scale if given is None else given, float)
        if not self.relative:
            return scale
        share = np.asarray(self.relative if relative is None else relative, float)
        return np.asarray(scale + share * np.abs(simulated))


def _number_or_name(key: str, given: Any) -> float | str | None:
    if (number := as_number(given)) is not None:
        return number
    if isinstance(given, str) or (given is None and key == "scale"):
        return given
    name = "the scale" if key == "scale" else key
    raise ValueError(f"{name} is one number or a name, not {given!r:.60}.")


def _log_normal(distance: Floats, deviation: Floats) -> Floats:
    return np.asarray(-0.5 * (distance / deviation) ** 2 - np.log(deviation * math.sqrt(math.tau)))
