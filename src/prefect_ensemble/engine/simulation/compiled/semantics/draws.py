"""The arguments that NumPy's distributions accept. Numba checks none, and makes up a number."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from prefect_ensemble.engine.simulation.compiled.semantics.arithmetic import integral
from prefect_ensemble.engine.simulation.compiled.semantics.editor import Call, Editor

_LARGEST_RATE = 2.0**63 - 10 * 2.0**31.5
_TINY_SHAPE = 3e-103


@register_jitable
def _negative(number: float) -> bool:
    return math.copysign(1.0, number) < 0 and not math.isnan(number)


# Whether the arguments are impossible. NumPy lets some be NaN, and so do these tests, except for
# the shape of a gamma distribution: with that, Numba would never return.
_IMPOSSIBLE: dict[str, Callable[..., bool]] = {
    "beta": lambda a, b: not (a > 0 and b > 0),
    "binomial": lambda n, p: n < 0 or not 0 <= p <= 1,
    "chisquare": lambda df: not df > 0,
    "exponential": lambda scale=1.0: _negative(scale),
    "f": lambda dfnum, dfden: not (dfnum > 0 and dfden > 0),
    "gamma": lambda shape, scale=1.0: math.isnan(shape) or _negative(shape) or _negative(scale),
    "geometric": lambda p: not 0 < p <= 1,
    "laplace": lambda loc=0.0, scale=1.0: _negative(scale),
    "logistic": lambda loc=0.0, scale=1.0: _negative(scale),
    "lognormal": lambda mean=0.0, sigma=1.0: _negative(sigma),
    "logseries": lambda p: not 0 <= p < 1,
    "negative_binomial": lambda n, p: (
        not (n > 0 and 0 < p <= 1) or (1 - p) / p * (n + 10 * math.sqrt(n)) > _LARGEST_RATE
    ),
    "noncentral_chisquare": lambda df, nonc: not df > 0 or _negative(nonc),
    "noncentral_f": lambda dfnum, dfden, nonc: not (dfnum > 0 and dfden > 0) or _negative(nonc),
    "normal": lambda loc=0.0, scale=1.0: _negative(scale),
    "pareto": lambda a: a <= 0,
    "poisson": lambda lam=1.0: not 0 <= lam <= _LARGEST_RATE,
    "power": lambda a: a <= 0,
    "random": lambda: False,
    "rayleigh": lambda scale=1.0: _negative(scale),
    "standard_cauchy": lambda: False,
    "standard_exponential": lambda: False,
    "standard_gamma": lambda shape: math.isnan(shape) or _negative(shape),
    "standard_normal": lambda: False,
    "standard_t": lambda df: not df > 0,
    "triangular": lambda left, mode, right: left > mode or mode > right or left == right,
    "uniform": lambda low=0.0, high=1.0: _negative(high - low) or not math.isfinite(high - low),
    "wald": lambda mean, scale: mean <= 0 or scale <= 0,
    "weibull": lambda a: _negative(a),
    "zipf": lambda a: not a > 1,
}
for _test in _IMPOSSIBLE.values():
    register_jitable(_test)


def gives_python_number(call: Call) -> bool:
    """Whether a method is a distribution that is given nothing but its parameters."""
    if call.name not in _IMPOSSIBLE:
        return False
    return len(_parameters(call)) == len(call.operands) - 1 + len(call.keywords)


def guard_draw(editor: Editor, call: Call, expression: Any) -> Any:
    """Check the arguments of a generator's method. Returns the expression for the draw."""
    if call.name not in _IMPOSSIBLE or not (given := _parameters(call)):
        return expression
    names = inspect.signature(_IMPOSSIBLE[call.name]).parameters
    others = call.operands[1 + len(names) :]
    options = {name: each for name, each in call.keywords.items() if name not in given}
    if call.name == "binomial" and isinstance(editor.kind(given["n"]), types.Float):
        given["n"] = editor.apply(int, editor.apply(integral, given["n"]))
        expression = editor.call(expression.func, given["n"], given["p"], *others, **options)
    editor.apply(_refuse_if, editor.apply(_IMPOSSIBLE[call.name], **given))
    if (draw := _OWN_DRAWS.get(call.name)) is None:
        return expression
    rng, (first, second) = call.operands[0], map(given.get, names)
    if gives_python_number(call):
        return editor.call(draw, rng, first, second)
    return editor.call(_many, draw, rng, first, second, *others, **options)


def _parameters(call: Call) -> dict[str, Any]:
    names = inspect.signature(_IMPOSSIBLE[call.name]).parameters
    by_name = {name: each for name, each in call.keywords.items() if name in names}
    return dict(zip(names, call.operands[1:], strict=False)) | by_name


@register_jitable
def _refuse_if(is_impossible: bool) -> None:
    if is_impossible:
        raise ValueError("A distribution of ctx.rng was given an impossible argument")


@register_jitable
def _beta(rng: Any, a: float, b: float) -> Any:
    """Jöhnk's method for small shapes. Numba's rejects what underflows, and so is biased."""
    if not (a <= 1 and b <= 1):
        return rng.beta(a, b)
    if max(a, b) < _TINY_SHAPE:
        return 1.0 if (a + b) * rng.random() < a else 0.0
    while True:
        u, v = rng.random(), rng.random()
        x, y = u ** (1 / a), v ** (1 / b)
        if x + y <= 1 and min(x, y) > 0:
            return x / (x + y)
        if x + y <= 1 and u + v > 0:
            log_odds = math.log(u) / a - math.log(v) / b
            return math.exp(min(log_odds, 0.0) - math.log1p(math.exp(-abs(log_odds))))


@register_jitable
def _wald(rng: Any, mean: float, scale: float) -> Any:
    """Draw as Michael, Schucany and Haas do. Numba's form cancels, even to a negative number."""
    normal = rng.standard_normal()
    root = mean * (1 - 2 / (1 + math.sqrt(1 + 4 * scale / (mean * normal * normal))))
    return root if rng.random() <= mean / (mean + root) else mean * mean / root


_OWN_DRAWS = {"beta": _beta, "wald": _wald}
"""The distributions for which Numba's draws are not NumPy's. Each has two parameters."""


@register_jitable
def _many(draw: Any, rng: Any, first: float, second: float, size: Any) -> Any:
    draws = np.empty(size)
    for position in range(draws.size):
        draws.flat[position] = draw(rng, first, second)
    return draws
