"""Reading a variable that has no value. Python raises an error, where Numba would read a zero."""

import dis
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from prefect_ensemble._compat.numba import compute_cfg_from_blocks, ir
from prefect_ensemble.engine.simulation.compiled.operations import intrinsic
from prefect_ensemble.engine.simulation.compiled.semantics.editor import Editor, variables_in

_MARK = (0x7FFD_5EED_0BAD_F00D).to_bytes(8, "little")
"""Its last bytes fill an attribute, or an array's first element, until that is given a value.

They are no boolean, and as a float they are a NaN that no arithmetic makes. A flag beside the
attribute would not travel with a member's state.
"""


def guard_locals(editor: Editor) -> None:
    """Give a flag to each local that some path leaves unset, and check it where that is read."""
    reads = _doubtful_reads(editor)
    flags = {name: f"{name}_is_bound".replace(".", "_") for each in reads.values() for name in each}
    if not flags:
        return
    first = next(editor.statements())
    assigned: list[str] = []

    def flag(name: str, value: bool) -> None:
        editor.emit(ir.Const(value, editor.loc, use_literal_type=False), editor.variable(name))

    def guard(statement: Any) -> Any:
        for name in flags.values() if statement is first else ():
            flag(name, False)
        while assigned:  # by the statement before; a block never ends with an assignment
            flag(assigned.pop(), True)
        for name in reads.get(id(statement), ()):
            editor.apply(_require_local, editor.variable(flags[name]))
        if isinstance(statement, ir.Assign) and statement.target.name in flags:
            assigned.append(flags[statement.target.name])
        return statement

    editor.rewrite(guard)


def _doubtful_reads(editor: Editor) -> dict[int, list[str]]:
    """By the identity of each statement, the locals that it may read before they have a value."""
    blocks, graph = editor.ir.blocks, compute_cfg_from_blocks(editor.ir.blocks)
    exempt = _saved_by_comprehensions(editor.ir.func_id.func)
    names = {n for n in editor.definitions if n[0] != "$" and n.partition(".")[0] not in exempt}
    reads: dict[int, list[str]] = {}
    unset_at, pending = {min(blocks): names}, [min(blocks)]
    while pending:
        unset = set(unset_at[label := pending.pop()])
        for statement in blocks[label].body:
            is_assignment = isinstance(statement, ir.Assign)
            used = variables_in(statement.value) if is_assignment else statement.list_vars()
            if doubtful := unset & {each.name for each in used}:
                reads[id(statement)] = sorted(doubtful)
            unset -= {statement.target.name} if is_assignment else set()
        for following, _ in graph.successors(label):
            if following not in unset_at or not unset <= unset_at[following]:
                unset_at[following] = unset | unset_at.get(following, set())
                pending.append(following)
    return reads


def _saved_by_comprehensions(function: Any) -> set[str]:
    """From Python 3.12 on, a comprehension puts its variable's outer value aside, set or not."""

    def loaded_by(name: str) -> set[str]:
        return {each.argval for each in dis.get_instructions(function) if each.opname == name}

    return loaded_by("LOAD_FAST_AND_CLEAR") - loaded_by("LOAD_FAST_CHECK")


@register_jitable
def _require_local(is_bound: bool) -> None:
    if not is_bound:
        raise UnboundLocalError("A local variable is read before it has a value")


def marker(doubtful: Callable[[], Iterable[str]]) -> Callable[[Any], None]:
    """A function that marks these fields of a record as unset, in compiled code only."""

    def mark_unset(record: Any) -> None: ...

    @overload(mark_unset, strict=False)
    def _mark_unset(record: Any) -> Any:
        marks = tuple(each for key in sorted(doubtful()) for each in _marks(record, key))

        def mark(record: Any) -> None:
            for offset, byte in marks:
                _bytes(record)[offset] = byte

        return mark if marks else lambda record: None

    return mark_unset


def require_attribute(record: Any, key: str, name: str) -> None:
    """Raise if a field is still marked as unset, in compiled code only."""


@overload(require_attribute, prefer_literal=True, strict=False)
def _require_attribute(record: Any, key: Any, name: Any) -> Any:
    message = f"'{name.literal_value}' is read before it has a value. Give it one in initialize"
    marks = _marks(record, key.literal_value)
    if marks and (slot := f"{key.literal_value}_slot") in record.fields:
        marks += [(record.offset(slot) + number, 0) for number in range(8)]
    expected = tuple(marks)

    def require(record: Any, key: str, name: str) -> None:
        for offset, byte in expected:
            if _bytes(record)[offset] != byte:
                return
        raise AttributeError(message)

    return require if marks else lambda record, key, name: None


def _marks(record: Any, key: str) -> list[tuple[int, int]]:
    """Each byte of a field's mark, with its offset. Short integers have no value to spare."""
    kind = record.typeof(key)
    dtype = np.dtype(str(getattr(kind, "dtype", kind)))
    if (dtype.itemsize < 4 and dtype.kind != "b") or not getattr(kind, "nitems", 1):
        return []
    return list(enumerate(_MARK[-dtype.itemsize :], record.offset(key)))


@intrinsic
def _bytes(typing: Any, record: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.uint8)(record), generate
