"""Refusing a model that relies on two attributes sharing an array's memory.

Each attribute has its own place in the record, so what two of them share is copied apart when a
step ends. A view that is not contiguous is copied as soon as it is assigned. That is harmless until
the array is changed in place through one name, and then read through the other. This module follows
every path through the model, over any number of steps, to see whether that can happen.
"""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from numba import types

from prefect_ensemble._compat.numba import ir
from prefect_ensemble.engine.simulation.compiled import operations
from prefect_ensemble.engine.simulation.compiled.refusals import Refusal
from prefect_ensemble.engine.simulation.compiled.semantics.editor import (
    Call,
    Editor,
    operation_of,
    package_of,
    variables_in,
)
from prefect_ensemble.engine.simulation.compiled.semantics.program import arguments_of, translated

# NumPy's functions and methods that may return a view, and those that change their first array.
_VIEWS = {
    *("reshape", "ravel", "view", "transpose", "squeeze", "swapaxes", "moveaxis", "rollaxis"),
    *("asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "asarray_chkfinite"),
    *("atleast_1d", "atleast_2d", "atleast_3d", "expand_dims", "broadcast_to", "broadcast_arrays"),
    *("flip", "fliplr", "flipud", "rot90", "split", "array_split", "hsplit", "vsplit", "dsplit"),
    *("diag", "diagonal", "real", "imag", "trim_zeros", "nditer", "frombuffer"),
    *("as_strided", "sliding_window_view"),
}
_WRITERS = {
    "fill",
    "put",
    "putmask",
    "place",
    "copyto",
    "fill_diagonal",
    "shuffle",
    "at",
    "itemset",
}
_OUTPUT_POSITIONS = {"dot": 2, "round": 2, "around": 2, "outer": 2, "clip": 3}
_FIELD = "."
_STALE = "!"
"""Linked to each name that has missed a change."""
_WIDENED = "~"
"""Linked to each array that a field holds in a wider type than the interpreter does."""


class Place(NamedTuple):
    """Where an attribute was given an array, and the fields that shared it from then on."""

    function: Any
    line: int
    fields: tuple[str, ...] = ()


class Link(NamedTuple):
    """In the interpreter, `name` may share memory with `other`. Fields' names start with a dot."""

    name: str
    other: str
    is_lost: bool = False
    """In compiled code it does not."""
    place: Place | None = None


Links = frozenset[Link]


class Effect(NamedTuple):
    """What a statement does to arrays: read, write, bind, widen, call or drop."""

    action: str
    name: str = ""
    sources: Sequence[str] = ()
    is_copy: bool = False
    place: Place | None = None
    callee: Any = None


class Outline:
    """A typed function, reduced to its effects on arrays."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self.function = editor, editor.ir.func_id.func
        self.blocks = {
            label: (
                [effect for each in block.body for effect in self._effects(each)],
                None if isinstance(block.terminator, ir.Return) else block.terminator.get_targets(),
            )
            for label, block in editor.ir.blocks.items()
        }
        """Each block's effects, and the blocks that may follow it, or None if it returns."""

    def _effects(self, statement: Any) -> Iterator[Effect]:
        if isinstance(statement, ir.Del):
            kind = self._editor.typemap.get(statement.value)
            yield from (Effect("drop", each) for each in _arrays_in(statement.value, kind))
        elif isinstance(statement, ir.Return):
            yield from self._copy("return", statement.value)
        elif isinstance(statement, ir.Assign):
            yield from self._assignment(statement.target, statement.value)
        elif isinstance(statement, ir.SetItem | ir.StaticSetItem):
            yield from self._each("read", [statement.target, statement.value])
            if isinstance(self._editor.kind(statement.target), types.List):
                yield from self._share(statement.target, [statement.target, statement.value])
            else:
                yield from self._each("write", [statement.target])

    def _assignment(self, target: Any, value: Any) -> Iterator[Effect]:
        kind_of, operation = self._editor.kind, operation_of(value)
        used = variables_in(value) if operation else []
        yield from self._each("read", used)
        if isinstance(value, ir.Arg):
            yield from _paired(self._arrays(target), _arrays_in(f"<{value.name}>", kind_of(target)))
        elif isinstance(value, ir.Var) or operation in ("cast", "exhaust_iter", "build_tuple"):
            yield from _paired(self._arrays(target), self._arrays(*(used or [value])))
        elif operation == "call":
            yield from self._call(target, value, used)
        elif operation == "inplace_binop" and isinstance(kind_of(value.lhs), types.Array):
            yield from self._each("write", [value.lhs])
            yield from self._share(target, [value.lhs])
        elif operation == "static_getitem" and _is_item(kind_of(value.value), value.index):
            position = value.index % len(kind_of(value.value))
            item = _arrays_in(f"{value.value.name}#{position}", kind_of(target))
            yield from _paired(self._arrays(target), item)
        elif operation in ("getitem", "static_getitem"):
            is_fancy = any(_selects(kind_of(each)) for each in used if each is not value.value)
            yield from self._share(target, [] if is_fancy else [value.value])
        else:
            is_arithmetic = operation in ("binop", "unary", "arrayexpr")
            is_new = is_arithmetic and isinstance(kind_of(target), types.Array)
            yield from self._share(target, [] if is_new else used)

    def _call(self, target: Any, expression: Any, used: list[Any]) -> Iterator[Effect]:
        editor, call = self._editor, self._editor.called(expression)
        # A method's owner may have been dropped by now, so the method stands for it.
        operands = [expression.func] * call.is_method + [*expression.args, *call.keywords.values()]
        is_ufunc = hasattr(call.function, "nin")  # a user's too
        if call.function is operations.held:
            field = _FIELD + editor.definition(operands[0]).attr
            yield from (Effect("read", field), Effect("bind", target.name, [field]))
        elif call.function is operations.bind:
            storage, _, value = operands
            is_copy = not operations.is_kept_as_is(editor.kind(storage), editor.kind(value))
            field = _FIELD + editor.definition(storage).attr
            place = Place(self.function, target.loc.line, (field,))
            yield Effect("bind", field, [value.name], is_copy, place)
            if editor.kind(storage).dtype != editor.kind(value).dtype:
                yield Effect("widen", field, place=place)
        elif callee := translated(call.function):
            yield from self._enter(target, callee, call, used)
        elif call.is_method and isinstance(editor.kind(call.operands[0]), types.List):
            yield from (*self._share(call.operands[0], operands), *self._share(target, operands))
        elif call.is_method or is_ufunc or package_of(call.function) == "numpy":
            written = self._written(call, operands)
            yield from self._each("write", written)
            yield from self._share(target, operands if call.name in _VIEWS else written)
        elif package_of(call.function) == "prefect_ensemble":
            # A check passes on its last array, and a replacement for a function makes a new one.
            is_new = call.name in ("clip", "histogram", "take_along_axis")
            passed = [] if is_new else [each for each in operands if self._arrays(each)][-1:]
            yield from self._share(target, passed)
        else:
            yield from self._each("write", [] if package_of(call.function) == "builtins" else used)
            yield from self._share(target, [] if call.function in (abs, sum) else used)

    def _written(self, call: Call, operands: list[Any]) -> list[Any]:
        if call.name in _WRITERS or (call.name == "sort" and call.is_method):
            return [each for each in operands if self._arrays(each)][:1]
        if call.name == "nan_to_num":
            is_in_place = any(self._editor.constant(each) is False for each in operands)
            return operands[:1] * is_in_place
        first = getattr(call.function, "nin", _OUTPUT_POSITIONS.get(call.name, len(operands)))
        return call.operands[first:] + [v for name, v in call.keywords.items() if name == "out"]

    def _enter(self, target: Any, callee: Any, call: Call, used: list[Any]) -> Iterator[Effect]:
        """The callee's names start with `>` here."""
        arguments = arguments_of(callee, call)
        is_starred = inspect.getfullargspec(callee).varargs or len(used) > len(arguments) + 1
        for name, argument in arguments:
            yield from self._copy(f"><{name}>", argument)
        yield from self._each("write", used if is_starred else [])
        yield Effect("call", callee=callee)
        results = _arrays_in(">return", self._editor.kind(target))
        yield from _paired(self._arrays(target), results)
        yield from (Effect("drop", each) for each in results)
        yield from self._share(target, [target, *used]) if is_starred else ()

    def _copy(self, name: str, variable: Any) -> Iterator[Effect]:
        return _paired(_arrays_in(name, self._editor.kind(variable)), self._arrays(variable))

    def _share(self, target: Any, sources: list[Any]) -> Iterator[Effect]:
        return (Effect("bind", each, self._arrays(*sources)) for each in self._arrays(target))

    def _each(self, action: str, variables: list[Any]) -> Iterator[Effect]:
        return (Effect(action, name) for name in self._arrays(*variables))

    def _arrays(self, *variables: Any) -> list[str]:
        return [
            name for each in variables for name in _arrays_in(each.name, self._editor.kind(each))
        ]


class Sharing:
    """Follows the outlines of a model's functions. Raises a Refusal, whose `loc` is a `Place`."""

    def __init__(self, names: Mapping[str, str]) -> None:
        """`names` has the attribute's name for each field."""
        self._names = names
        self._outlines: dict[Any, list[Outline]] = defaultdict(list)
        self._outcomes: dict[Any, Links] = {}

    def add(self, outline: Outline) -> None:
        self._outlines[outline.function].append(outline)

    def check(self, stages: Mapping[str, Sequence[Any]], forced: Iterable[str]) -> None:
        """`stages` has the methods that run together. The `forced` fields are new in each step."""
        renewed = {_FIELD + key for key in forced}
        links = self._stage(stages["initialize"], frozenset())
        links |= self._stage(stages["after_start_from"], links)
        while not (after := self._stage(stages["step"], _without(links, renewed))) <= links:
            links |= after
        self._stage(stages["finalize"], links)

    def _stage(self, methods: Sequence[Any], links: Links) -> Links:
        for method in methods:
            links = self._run(method, links, ())
        links = frozenset(each for each in links if each.name[0] == _FIELD)
        self._refuse_stale(links)
        lasting = (each for each in links if each.other[0] in (_FIELD, _WIDENED))
        return frozenset(each._replace(is_lost=True) for each in lasting)

    def _run(self, function: Any, links: Links, callers: tuple[Any, ...]) -> Links:
        """The links after a call. A local's name starts with its depth among the calls."""
        if function not in callers and (function, links, callers) not in self._outcomes:
            outlines, depth = self._outlines[function], len(callers)
            after = frozenset().union(*(self._follow(each, links, callers) for each in outlines))
            own = {each.name for each in after if each.name.startswith(f"{depth}:")}
            ended = {name for name in own if name.partition("#")[0] != f"{depth}:return"}
            self._outcomes[function, links, callers] = _without(after, ended)
        return self._outcomes.get((function, links, callers), links)

    def _follow(self, outline: Outline, links: Links, callers: tuple[Any, ...]) -> Links:
        first, returned = min(outline.blocks), frozenset[Link]()
        reaching, pending = {first: links}, [first]
        while pending:
            effects, following = outline.blocks[label := pending.pop()]
            links = reaching[label]
            for effect in effects:
                links = self._apply(effect, links, (*callers, outline.function))
            returned |= links if following is None else frozenset()
            for each in following or ():
                if each not in reaching or not links <= reaching[each]:
                    reaching[each] = links | reaching.get(each, frozenset())
                    pending.append(each)
        return returned

    def _apply(self, effect: Effect, links: Links, callers: tuple[Any, ...]) -> Links:
        def full(name: str) -> str:
            depth = len(callers) - 1 + name.startswith(">")
            return name if name.startswith(_FIELD) else f"{depth}:{name.removeprefix('>')}"

        name = full(effect.name)
        if effect.action == "call":
            return self._run(effect.callee, links, callers)
        if effect.action == "read":
            self._refuse_stale(each for each in links if each.name == name)
            return links
        if effect.action == "widen":
            return links | {Link(name, _WIDENED, is_lost=True, place=effect.place)}
        if effect.action == "write":
            for link in (each for each in links if each[:2] == (name, _WIDENED)):
                raise Refusal(
                    "This array is changed in place, and its attribute later holds one of a wider "
                    "type. Start with the wider type, as in np.arange(3.0) for np.arange(3).",
                    link.place,
                )
            lost = (each for each in links if each.other == name and each.is_lost)
            return links | {each._replace(other=_STALE) for each in lost}
        return _bound(links, name, set(map(full, effect.sources)), effect)

    def _refuse_stale(self, links: Iterable[Link]) -> None:
        places = [each.place for each in links if each.other == _STALE and each.place]
        if places:
            place = min(places, key=lambda each: (-len(each.fields), each.fields, each.line))
            names = " and ".join(f"'{self._names[each[1:]]}'" for each in place.fields)
            raise Refusal(
                f"{names}{' and another array' * (len(place.fields) < 2)} share memory, which in a "
                "compiled model they cannot, and one is then changed in place. Keep only one of "
                "them, or assign a .copy().",
                place,
            )


def _bound(links: Links, name: str, sources: set[str], effect: Effect) -> Links:
    """The links after `name` is given an array that may share memory with the sources."""
    new = set()
    for link in (*(Link(each, each) for each in sources), *links):
        if link.name in sources and link.other != name:
            place = link.place
            if effect.place and not link.is_lost:
                fields = tuple(each for each in (link.other, name) if each.startswith(_FIELD))
                place = effect.place._replace(fields=fields)
            is_lost = link.is_lost or effect.is_copy
            new.add(Link(name, link.other, is_lost, place))
            if link.other not in (_STALE, _WIDENED):
                new.add(Link(link.other, name, is_lost, place))
    return _without(links, {name}) | new


def _without(links: Links, names: set[str]) -> Links:
    return frozenset(each for each in links if names.isdisjoint(each[:2]))


def _paired(names: list[str], sources: list[str]) -> Iterator[Effect]:
    """Bind a tuple's arrays one by one, so that they do not seem to share with each other."""
    for number, name in enumerate(names):
        yield Effect("bind", name, [sources[number]] if len(names) == len(sources) else sources)


def _arrays_in(name: str, kind: Any) -> list[str]:
    """A name for each array in a variable. An iterator, a list or a method counts as one."""
    if isinstance(kind, types.BaseTuple):
        items: Any = kind
        return [each for n, item in enumerate(items) for each in _arrays_in(f"{name}#{n}", item)]
    inner = ("this", "type", "array_type", "yield_type", "first_type", "dtype")
    parts = (getattr(kind, each, None) for each in inner)
    holds = isinstance(kind, types.Array | types.NumpyNdIterType) or any(
        _arrays_in(name, each) for each in parts if isinstance(each, types.Type) and each != kind
    )
    return [name] * holds


def _is_item(kind: Any, index: Any) -> bool:
    return isinstance(kind, types.BaseTuple) and isinstance(index, int)


def _selects(index: Any) -> bool:
    """Whether an index makes a copy, as a mask or a list of positions does."""
    is_tuple = isinstance(index, types.BaseTuple)
    return any(map(_selects, index)) if is_tuple else isinstance(index, types.Array | types.List)
