"""Blanking the secrets in Python source, and leaving it fit to run."""

import ast
import io
import itertools
import re
import tokenize
import warnings
from collections.abc import Iterator

from prefect_ensemble._compat.python import parse
from prefect_ensemble.redaction.text import HIDDEN, is_secret_name, redacted

_WITH_A_DEFAULT = {"get", "getenv", "pop", "setdefault", "putenv"}
_WRAPPERS = {"param", "Field", "field", "SecretStr", "str", "bytes", "b64decode"}
_LOGINS = {"login", "HTTPBasicAuth", "BasicAuth"}


def redacted_code(text: str) -> str:
    """Blank the text that is given to a secret's name, and the secrets in strings and comments."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = parse(text)
            tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    except (SyntaxError, ValueError, RecursionError, tokenize.TokenError):
        return str(redacted(text))
    lines = text.split("\n")
    starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]

    def span(node: ast.expr) -> tuple[int, int]:
        ends = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
        # The tree counts bytes.
        first, last = (starts[n - 1] + len(lines[n - 1].encode()[:at].decode()) for n, at in ends)
        return first, last

    secrets = {each for node in ast.walk(tree) for v in _secret_values(node) for each in _texts(v)}
    edits = {span(each): f'{"b" * _is_bytes(each)}"{HIDDEN}"' for each in secrets}
    for token in tokens:
        # From Python 3.12, the plain parts of an f-string are tokens of their own.
        if re.fullmatch(r"COMMENT|STRING|[FT]STRING_MIDDLE", tokenize.tok_name[token.type]):
            first, last = (starts[n - 1] + at for n, at in (token.start, token.end))
            if (blanked := redacted(text[first:last])) != text[first:last]:
                edits.setdefault((first, last), blanked)
    parts, done = [], 0
    for (first, last), blanked in sorted(edits.items(), key=lambda e: (e[0][0], -e[0][1])):
        if first >= done:
            parts += [text[done:first], blanked]
            done = last
    return "".join([*parts, text[done:]])


def _secret_values(node: ast.AST) -> Iterator[ast.expr]:
    """Yield the expressions to which a node gives a secret's name."""
    pairs: list[tuple[object, ast.expr | None]] = []
    match node:
        case ast.Assign(targets, value):
            for target in targets:
                pairs.append((_name(target), value))
                if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                    pairs += zip(map(_name, target.elts), value.elts, strict=False)
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr():
            pairs = [(_name(node.target), node.value)]
        case ast.keyword("auth", ast.Tuple([_, password])):
            yield password
        case ast.keyword(name, value):
            pairs = [(name, value)]
        case ast.Dict(keys, values):
            pairs = list(zip(map(_name, keys), values, strict=True))
        case ast.arguments():
            names = [each.arg for each in node.posonlyargs + node.args]
            pairs = list(zip(reversed(names), reversed(node.defaults), strict=False))
            pairs += zip((each.arg for each in node.kwonlyargs), node.kw_defaults, strict=True)
        case ast.List(items) | ast.Tuple(items):
            pairs = [(_name(a), b) for a, b in itertools.pairwise(items) if _name(a)[:2] == "--"]
        case ast.Call(function, [_, password, *_]) if _name(function) in _LOGINS:
            yield password
        case ast.Call(function, [ast.Constant(key), *rest], keywords):
            defaults = [each.value for each in keywords if each.arg == "default"]
            pairs = [(key, v) for v in defaults + rest * (_name(function) in _WITH_A_DEFAULT)]
    yield from (value for name, value in pairs if value and is_secret_name(name))


def _texts(node: ast.expr) -> Iterator[ast.expr]:
    """Yield the literals that become an expression's value, and not those that say where it is."""
    parts: list[ast.expr] = []
    match node:
        case ast.Constant(str() | bytes() as value) if value.strip():
            yield node
        case ast.BinOp(left, ast.Add(), right) | ast.IfExp(_, left, right):
            parts = [left, right]
        case ast.BoolOp(_, values) | ast.Tuple(values) | ast.List(values):
            parts = values
        case ast.Call(function, arguments, keywords):
            parts = [each.value for each in keywords if each.arg == "default"]
            parts += arguments[:1] * (_name(function) in _WRAPPERS)
            parts += arguments[1:] * (_name(function) in _WITH_A_DEFAULT)
            if isinstance(function, ast.Attribute) and function.attr != "join":
                parts.append(function.value)  # as in "...".encode()
    for part in parts:
        yield from _texts(part)


def _name(node: ast.expr | None) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Constant(str() as name):
            return name
        case ast.Subscript(_, key):
            return _name(key)
    return ""


def _is_bytes(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, bytes)
