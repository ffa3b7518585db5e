"""Looking into a function's bytecode, with that of the functions and classes inside it."""

import dis
from collections.abc import Iterator
from types import CodeType


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def names_in(code: CodeType) -> set[str]:
    """Return the names of the globals and attributes that the code uses."""
    return {name for each in nested_code(code) for name in each.co_names}


def instructions_in(code: CodeType) -> list[dis.Instruction]:
    return [each for part in nested_code(code) for each in dis.get_instructions(part)]
