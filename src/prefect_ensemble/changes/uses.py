"""What a model's source shows of how it uses the names that its members share."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType

from prefect_ensemble.changes.imported import assigned_in, last_name, names_assigned, parsed
from prefect_ensemble.changes.source import syntax_of
from prefect_ensemble.model.bytecode import names_in
from prefect_ensemble.model.code import Code

_ADDERS = {"append", "appendleft", "extend", "insert", "add", "update"}
_RESETTERS = {"fill", "clear", "seed"}
_REPORTERS = {"print", "debug", "info", "warning"}
# Functions whose result differs from one process to the next.
_VOLATILE = {
    *("time", "time_ns", "perf_counter", "monotonic", "process_time", "now", "today", "strftime"),
    *("getpid", "gethostname", "node", "getcwd", "cwd", "cpu_count", "sched_getaffinity", "uuid4"),
    *("mkdtemp", "mkstemp", "gettempdir", "TemporaryDirectory", "empty", "empty_like"),
}


def harmless_names(functions: Iterable[FunctionType]) -> frozenset[str]:
    """Return the names that are only ever written, as a log is, or written before they are read.

    Without a function's source nothing can be told, and its names get the benefit of the doubt.
    """
    written, unknown = set[str](), set[str]()
    readers, resetters = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    calls: dict[str, set[str]] = defaultdict(set)
    for function in functions:
        code, name = function.__code__, function.__name__
        calls[name] |= names_in(code) - {"step"}  # as in ctx.step
        if (tree := syntax_of(code, id(code))) is None:
            unknown |= names_in(code)
            continue
        reset = set[str]()
        for node, is_certain in _actions(tree):
            targets, overwritten, read = _effects(node)
            written |= targets | overwritten
            for each in read - reset:
                readers[each].add(name)
            reset |= overwritten if is_certain else set()
        for each in reset:
            resetters[each].add(name)
    harmless = {name for name in written if readers[name] <= _callees(resetters[name], calls)}
    return frozenset(harmless | unknown)


def unsteady_names(
    functions: Iterable[FunctionType], code: Code, is_exempt: Callable[[str], bool]
) -> frozenset[str]:
    """Return the names that the model assigns to, or that come from the job or the clock."""
    trees = (syntax_of(each.__code__, id(each.__code__)) for each in functions)
    assigned = set[str]().union(*map(assigned_in, filter(None, trees)))
    statements = [each for source in code.modules.values() for each in top_level(source.text)]
    volatile = set[str]()
    # Twice, as a module may take such a name from one that comes after it.
    for statement in statements * 2:
        for node in ast.walk(statement):
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                words = _words(node.value)
                called = {last_name(n.func) for n in ast.walk(node) if isinstance(n, ast.Call)}
                is_exempted = words & {"environ", "getenv"} and any(map(is_exempt, words))
                if is_exempted or called & _VOLATILE or words & volatile:
                    volatile |= names_assigned(node)
    return frozenset(assigned | volatile)


def top_level(text: bytes) -> Iterator[ast.stmt]:
    """Yield the statements that importing a module runs, those in its classes included."""
    try:
        pending = list(parsed(text).body)
    except SyntaxError:
        return  # a module that the model imports only if it needs it
    for statement in pending:
        if isinstance(statement, ast.ClassDef):
            pending += statement.body
        elif isinstance(statement, ast.If) and "__main__" in _words(statement.test):
            pending += statement.orelse
        elif not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            yield statement


def _actions(node: ast.AST, is_certain: bool = True) -> Iterator[tuple[ast.AST, bool]]:
    """Yield simple statements and the heads of the others in order, and whether they always run."""
    if isinstance(node, ast.expr) or not (hasattr(node, "body") or isinstance(node, ast.Match)):
        if not isinstance(node, ast.Global | ast.Nonlocal):
            yield node, is_certain
        return
    for child in ast.iter_child_nodes(node):
        yield from _actions(child, is_certain and not isinstance(node, ast.If | ast.Match))


def _effects(node: ast.AST) -> tuple[set[str], set[str], set[str]]:
    """Return the names that a statement adds to, those that it overwrites, and those it reads."""
    words = _words(node)
    match node:
        case ast.Expr(ast.Call(_, arguments, [*_, ast.keyword("out", target)])):
            outputs = {last_name(target)}.difference(*map(_words, arguments))
            return set(), outputs, words - outputs
        case ast.Expr(ast.Call(ast.Attribute(target, method))) if method in _ADDERS | _RESETTERS:
            names = _path(target)
            return names, names if method in _RESETTERS else set(), words - names
        case ast.Expr(ast.Call(function)) if last_name(function) in _REPORTERS:
            return set(), set(), set()
        case ast.AugAssign(target):
            return _path(target), set(), words - _path(target)
        case ast.Assign([target], value) if names := _path(target):
            is_whole = _is_whole(target) and not names & _words(value) - {"self"}
            return names, {last_name(target)} if is_whole else set(), words - names
    return set(), set(), words


def _is_whole(target: ast.expr) -> bool:
    return not isinstance(target, ast.Subscript) or not ast.unparse(target.slice).strip("(:., )")


def _path(node: ast.expr) -> set[str]:
    """Return the names on the way to a target, such as `a`, `b` and `c` for `a.b["c"][i]`."""
    match node:
        case ast.Name(name):
            return {name}
        case ast.Attribute(inner, name) | ast.Subscript(inner, ast.Constant(str(name))):
            return _path(inner) | {name}
        case ast.Subscript(inner):
            return _path(inner)
    return set()


def _words(tree: ast.AST) -> set[str]:
    words = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(word) | ast.Attribute(_, word) | ast.Constant(str(word)):
                words.add(word)
    return words


def _callees(callers: set[str], calls: dict[str, set[str]]) -> set[str]:
    found, pending = set[str](), list(callers)
    for caller in pending:
        new = (calls[caller] & calls.keys()) - found
        found |= new
        pending += new
    return found
