"""Why a function cannot be compiled, in one sentence and with the user's line."""

import linecache
import re
from types import FunctionType
from typing import Any

import numpy as np
from numba import types

_NUMBERS = {
    types.Boolean: "true or false",
    types.Integer: "a whole number",
    types.Float: "a float",
    types.Complex: "a complex number",
}
_WORDING = {
    r"Untyped global name '(\w+)'.*": r"Numba cannot use '\1'.",
    r"No implementation of function Function\(<(?:built-in )?\w+ '?([\w.]+).*": (
        r"Numba does not offer '\1' for values of these types."
    ),
    r"Unknown attribute '(\w+)' of type Context.*": r"ctx has no '\1' in a compiled model.",
    r"Unknown attribute '(\w+)' of type Date.*": r"ctx.time has no '\1' in a compiled model.",
    r"Unknown attribute '(\w+)' of type .*": r"Numba does not offer '\1' here.",
    r"Use of unsupported opcode.*": "Numba does not offer this statement.",
    r"Cannot unify .* for '([^.']+).*": r"'\1' holds values of different types.",
    r".*\bRecord\(.*": "self and ctx cannot be used in this way.",
}


class Refusal(Exception):  # noqa: N818
    def __init__(self, reason: str, loc: Any) -> None:
        super().__init__(reason)
        self.loc = loc


def check_assignment(field: Any, value: Any, loc: Any) -> None:
    """Numba would cut a float down to an integer without a word."""
    wanted, given = _rank(field), _rank(value)
    is_same_shape = getattr(field, "ndim", None) == getattr(value, "ndim", None)
    if wanted is None or given is None or not is_same_shape:
        raise Refusal(f"It stores {_name(value)} where {_name(field)} is kept.", loc)
    if given > wanted:
        raise Refusal(
            f"It stores {_name(value)} where {_name(field)} is kept. Start with the wider type, "
            "as in 0.0 for 0.",
            loc,
        )
    kept, stored = (np.dtype(str(types.unliteral(getattr(e, "dtype", e)))) for e in (field, value))
    if not np.can_cast(stored, kept):
        raise Refusal(f"It stores {stored} where {kept} is kept. Give both one type.", loc)


def explain(error: Exception, function: FunctionType) -> str:
    lines = [line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines()]
    reason = next((e for e in lines if e and not e.startswith("Failed in ")), type(error).__name__)
    for pattern, wording in _WORDING.items():
        reason = re.sub(f"^{pattern}", wording, reason)
    code = function.__code__
    own_lines = {line for _, _, line in code.co_lines()}
    named = re.findall(r"(?:line |\.py \(|Line )(\d+)", str(error))
    candidates = [getattr(getattr(error, "loc", None), "line", None), *map(int, named)]
    line = next((each for each in candidates if each and each in own_lines), code.co_firstlineno)
    text = linecache.getline(code.co_filename, line, function.__globals__).strip()
    return f'{reason:.300}\n  File "{code.co_filename}", line {line}, in {code.co_name}\n    {text}'


def _rank(kind: Any) -> int | None:
    number = kind.dtype if isinstance(kind, types.Array) else kind
    return next((rank for rank, each in enumerate(_NUMBERS) if isinstance(number, each)), None)


def _name(kind: Any) -> str:
    if isinstance(kind, types.Array):
        return f"a {kind.ndim}-D array of {kind.dtype}"
    rank = _rank(kind)
    return "a value that is no number" if rank is None else list(_NUMBERS.values())[rank]
