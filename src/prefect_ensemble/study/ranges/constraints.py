"""One entry of `require`. It is parsed and interpreted here, and never run as Python."""

import ast
import functools
import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble._compat.python import parse
from prefect_ensemble.errors import InputError

MAX_CHARACTERS = 200

Values = Mapping[str, NDArray[Any]]
_Term = Callable[[Values], Any]

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


class Constraint:
    """Comparisons, joined by `and` and `or`, of names, numbers, quoted text and arithmetic."""

    def __init__(self, text: str) -> None:
        self.text, self.names = text, set[str]()
        self.words: list[tuple[str, str]] = []
        """Each name with the quoted text that it is compared with."""
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"a constraint may have {MAX_CHARACTERS} characters. Split this one.")
        try:
            self._test = self._condition(parse(text.strip(), mode="eval").body)
        except (SyntaxError, ValueError):
            raise InputError(
                f"{text!r} is not a comparison. Use names, numbers, + - * / ** and < <= > >= == "
                '!=, as in "ks < kq" or "a + b <= 1".'
            ) from None

    @np.errstate(all="ignore")
    def holds(self, values: Values) -> NDArray[np.bool_]:
        try:
            return np.asarray(self._test(values))
        except TypeError:
            raise InputError(
                f"{self.text!r} treats text as a number. Compare text with == or != to other text."
            ) from None

    def _condition(self, node: ast.expr) -> _Term:
        match node:
            case ast.BoolOp(op, parts):
                join = np.logical_and if isinstance(op, ast.And) else np.logical_or
                return _joined(join, [self._condition(part) for part in parts])
            case ast.Compare(left, ops, rest) if all(type(op) in _COMPARISONS for op in ops):
                pairs = itertools.pairwise((left, *rest))
                links = [self._link(op, *pair) for op, pair in zip(ops, pairs, strict=True)]
                return _joined(np.logical_and, links)
        raise SyntaxError

    def _link(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> _Term:
        match left, right:
            case (ast.Name(name), ast.Constant(str(word))) | (
                ast.Constant(str(word)),
                ast.Name(name),
            ):
                self.words.append((name, word))
        return _applied(_COMPARISONS[type(op)], self._term(left), self._term(right))

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Name("true" | "false" as word):
                return lambda values: np.float64(word == "true")
            case ast.Name(name):
                self.names.add(name)
                return lambda values: _comparable(values[name])
            case ast.Constant(int() | float() | str() as value):
                constant = np.asarray(value if isinstance(value, str) else float(value))
                return lambda values: constant
            case ast.UnaryOp(sign, operand) if type(sign) in _ARITHMETIC:
                return _applied(_ARITHMETIC[type(sign)], self._term(operand))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _applied(_ARITHMETIC[type(op)], self._term(left), self._term(right))
        raise SyntaxError


def _applied(function: Callable[..., Any], *terms: _Term) -> _Term:
    return lambda values: function(*(term(values) for term in terms))


def _joined(join: Callable[..., Any], terms: list[_Term]) -> _Term:
    return lambda values: functools.reduce(join, (term(values) for term in terms))


def _comparable(column: NDArray[Any]) -> NDArray[Any]:
    """Convert integers to floats, whose powers and products do not wrap round."""
    return column.astype(float) if column.dtype.kind in "biu" else column
