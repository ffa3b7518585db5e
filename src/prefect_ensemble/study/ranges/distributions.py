"""One entry of `ranges`, as a function from shares between 0 and 1 to values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.numbers import as_number

Shares = NDArray[np.float64]
_SMALLEST_SHARE = 2.0**-53

DISTRIBUTIONS = {
    "uniform": "`[low, high]`. An integer parameter takes every whole number from low to high.",
    "loguniform": "`[low, high]`, uniform in the logarithm.",
    "normal": "`[mean, deviation]`, with the standard deviation.",
    "lognormal": "`[median, deviation]`, with the standard deviation of the logarithm.",
    "exponential": "The mean.",
    "triangular": "`[low, peak, high]`: the lowest, the likeliest and the highest value.",
    "choice": "A list of equally likely options: text, numbers, or `true` and `false`.",
}
TRUNCATIONS = {
    "ge": "Beside a distribution, this cuts off all that lies below it.",
    "le": "Beside a distribution, this cuts off all that lies above it.",
}
CORRELATION = {
    "correlation": "Beside the distribution of an array, the distance along each dimension over "
    "which its elements' correlation falls to 1/e, as in `{y: 6, x: 6}`."
}


class _Family(NamedTuple):
    arguments: tuple[str, ...]
    rule: str
    holds: Callable[..., bool]
    in_scipy: Callable[..., tuple[str, tuple[float, ...]]]


_FAMILIES = {
    "loguniform": _Family(
        ("low", "high"),
        "low above 0 and below high",
        lambda low, high: 0 < low < high,
        lambda low, high: ("loguniform", (low, high)),
    ),
    "normal": _Family(
        ("mean", "deviation"),
        "a deviation above 0",
        lambda mean, deviation: deviation > 0,
        lambda mean, deviation: ("norm", (mean, deviation)),
    ),
    "lognormal": _Family(
        ("median", "deviation of the logarithm"),
        "both above 0",
        lambda median, deviation: median > 0 < deviation,
        lambda median, deviation: ("lognorm", (deviation, 0, median)),
    ),
    "exponential": _Family(
        ("mean",), "a mean above 0", lambda mean: mean > 0, lambda mean: ("expon", (0, mean))
    ),
    "triangular": _Family(
        ("low", "peak", "high"),
        "the three in rising order",
        lambda low, peak, high: low <= peak <= high and low < high,
        lambda low, peak, high: ("triang", ((peak - low) / (high - low), low, high - low)),
    ),
}


@dataclass(frozen=True)
class Interval:
    """A uniform distribution. Stored designs depend on the exact arithmetic here."""

    low: float
    high: float

    def at(self, shares: Shares, whole: bool) -> NDArray[Any]:
        low, high = self.low, self.high
        values = np.floor(low + shares * (high + 1 - low)) if whole else low + shares * (high - low)
        return np.minimum(values, high)

    def extremes(self, whole: bool) -> list[float]:
        low, high = self.low, self.high
        if whole:
            _require_whole_number(low, high)
        return [low, high] if whole else [math.nextafter(low, high), math.nextafter(high, low)]

    def middles(self, shares: Shares) -> Shares:
        """Find the middle of the shares that give the same whole number as each of these."""
        return np.asarray((self.at(shares, True) - self.low + 0.5) / (self.high + 1 - self.low))


@dataclass(frozen=True)
class Choice:
    options: tuple[Any, ...]

    def positions(self, shares: Shares) -> NDArray[np.intp]:
        return np.minimum((shares * len(self.options)).astype(np.intp), len(self.options) - 1)

    def middles(self, shares: Shares) -> Shares:
        return np.asarray((self.positions(shares) + 0.5) / len(self.options))


@dataclass(frozen=True, repr=False)
class Truncated:
    """A frozen SciPy distribution, between `ge` and `le`."""

    frozen: Any
    ge: float = -math.inf
    le: float = math.inf

    def __repr__(self) -> str:
        """Describe it by its quantiles, which are the same in every process."""
        deciles = ", ".join(f"{each:.12g}" for each in self.at(np.arange(0.05, 1, 0.1), False))
        return f"{self.frozen.dist.name}({deciles})"

    def at(self, shares: Shares, whole: bool) -> NDArray[Any]:
        """Give the quantile for each share, rounded if it is to be a `whole` number."""
        low, high = self.ge, self.le
        if whole:
            low, high = np.ceil(low) - 0.5, np.floor(high) + 0.5
        start, stop, inverse = self._between(low, high)
        shares = np.clip(shares, _SMALLEST_SHARE, 1 - _SMALLEST_SHARE)
        wanted = np.clip(start + shares * (stop - start), np.finfo(float).tiny, 1 - _SMALLEST_SHARE)
        inside = math.nextafter(low, high), math.nextafter(high, low)
        values: NDArray[Any] = np.clip(inverse(wanted), *inside)
        return np.rint(values) if whole else values

    def extremes(self, whole: bool) -> list[float]:
        if whole:
            low, high = self.frozen.support()
            _require_whole_number(max(low, self.ge), min(high, self.le))
        return list(self.at(np.array([0.0, 1.0]), whole))

    def middles(self, shares: Shares) -> Shares:
        low, high = np.ceil(self.ge) - 0.5, np.floor(self.le) + 0.5
        start, stop, _ = self._between(low, high)
        share_at = self.frozen.sf if start > stop else self.frozen.cdf
        values = self.at(shares, True)
        middles = (share_at(values - 0.5) + share_at(values + 0.5)) / 2
        return np.asarray((middles - start) / (stop - start))

    @property
    def mass(self) -> float:
        start, stop, _ = self._between(self.ge, self.le)
        return abs(stop - start)

    def _between(self, low: float, high: float) -> tuple[float, float, Callable[[Shares], Any]]:
        frozen = self.frozen
        # Far in the upper tail the cumulative share rounds to 1, while its complement is exact.
        if frozen.cdf(low) > 0.5:
            return frozen.sf(low), frozen.sf(high), frozen.isf
        return frozen.cdf(low), frozen.cdf(high), frozen.ppf


def _require_whole_number(low: float, high: float) -> None:
    if np.ceil(low) > high:
        raise InputError(f"no whole number lies between {low:g} and {high:g}. Widen that.")


Distribution = Interval | Choice | Truncated


def parse_distribution(given: Any) -> Distribution:
    if hasattr(given, "ppf"):
        return _from_scipy(given)
    if not isinstance(given, Mapping):
        return _interval(given)
    kinds = [key for key in given if key not in TRUNCATIONS | CORRELATION]
    for kind in (each for each in kinds if each not in DISTRIBUTIONS):
        known = DISTRIBUTIONS | (CORRELATION if len(kinds) > 1 else {})
        hint = "Truncate with ge and le." if kind in ("gt", "lt") else suggest(kind, known)
        raise InputError(f"there is no distribution '{kind}'. {hint}")
    if len(kinds) != 1:
        raise InputError("give one distribution, as in {normal: [2, 1], ge: 0}.")
    kind, (ge, le) = kinds[0], (_limit(given, "ge", -math.inf), _limit(given, "le", math.inf))
    if kind == "choice":
        return _choice(given[kind], ge, le)
    if kind == "uniform":
        whole = _interval(given[kind])
        if (low := max(whole.low, ge)) < (high := min(whole.high, le)):
            return Interval(low, high)
    elif (truncated := Truncated(_frozen(kind, given[kind]), ge, le)).mass > 0 and ge < le:
        return truncated
    raise InputError(f"nothing of this {kind} lies between {ge:g} and {le:g}. Widen ge and le.")


def parse_correlation(given: Any) -> dict[str, float]:
    """Return the length of the correlation along each dimension that an entry names."""
    lengths = given.get("correlation") if isinstance(given, Mapping) else None
    if lengths is None:
        return {}
    numbers = [as_number(each) for each in lengths.values()] if isinstance(lengths, Mapping) else []
    usable = [float(each) for each in numbers if each is not None and 1e-100 < each < 1e100]
    if not usable or len(usable) < len(numbers):
        raise InputError(
            "correlation takes a distance above 0 for each dimension, as in {y: 6, x: 6}, not "
            f"{lengths!r:.60}. Leave out a dimension along which elements are independent."
        )
    return dict(sorted(zip(map(str, lengths), usable, strict=True)))


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | range | np.ndarray) else [given]


def _finite(given: Any) -> list[float]:
    """Read a list of finite numbers, or return an empty one if any entry is something else."""
    numbers = [each if isinstance(each, bool) else as_number(each) for each in _listed(given)]
    usable = [float(each) for each in numbers if each is not None and abs(each) < 1e308]
    return usable if len(usable) == len(numbers) else []


def _interval(given: Any) -> Interval:
    ends = _finite(given)
    if len(ends) != 2 or not 0 < ends[1] - ends[0] < math.inf:
        raise InputError(
            f"{given!r:.60} is no range. Write it as [low, high], or name a distribution, as in "
            "{normal: [2, 1]} or {choice: [a, b]}."
        )
    return Interval(*ends)


def _limit(given: Mapping[str, Any], key: str, default: float) -> float:
    if given.get(key) is None:
        return default
    if (number := as_number(given[key])) is None or number != number:
        raise InputError(f"{key} takes a number, not {given[key]!r:.60}.")
    return float(number)


def _choice(given: Any, ge: float, le: float) -> Choice:
    options = _listed(given) if given is not None else []
    if (ge, le) != (-math.inf, math.inf):
        if not (numbers := _finite(options)):
            raise InputError("ge and le truncate numbers only. Leave the options out instead.")
        options = [each for each, n in zip(options, numbers, strict=True) if ge <= n <= le]
    if not options:
        raise InputError("there is nothing to choose from. List the options, as in [a, b].")
    return Choice(tuple(options))


def _frozen(kind: str, given: Any) -> Any:
    from scipy import stats

    family, numbers = _FAMILIES[kind], _finite(given)
    has_truth = any(isinstance(each, bool) for each in _listed(given))
    if has_truth or len(numbers) != len(family.arguments) or not family.holds(*numbers):
        raise InputError(
            f"{kind} takes [{', '.join(family.arguments)}], with {family.rule}, not {given!r:.60}."
        )
    name, arguments = family.in_scipy(*numbers)
    return getattr(stats, name)(*arguments)


def _from_scipy(frozen: Any) -> Truncated:
    if not hasattr(frozen, "dist"):
        raise InputError("give the distribution its parameters, as in scipy.stats.gamma(2).")
    median = np.asarray(frozen.ppf(0.5))
    if median.ndim or not np.isfinite(median):
        raise InputError(f"this {frozen.dist.name} has the median {median}. Check its parameters.")
    return Truncated(frozen)
