"""Decide from a whole column whether its text is numbers, flags or just text."""

import re
from pathlib import Path

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph.arrays import Array
from prefect_ensemble.graph.scratch import Spool
from prefect_ensemble.graph.text_table import TextTable

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null"]
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# "7.0" comes from pandas and the long form from numpy.savetxt. "1.2E+11" has lost digits.
_WHOLE_FLOAT = re.compile(r"-?((0|[1-9]\d*)(\.0+)?|\d\.\d{18}e\+\d\d)")
_EXACT_IN_FLOAT = 2**53


def looks_numeric(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def as_integer_ids(block: Array) -> Array | None:
    """Ids as integers, unless that would lose something, such as the zeros of "007"."""
    if block.dtype.kind == "i":
        return block
    try:
        integers = block.astype(np.int64)
        return integers if np.array_equal(integers.astype(str), block) else None
    except (ValueError, OverflowError):
        if not all(map(_WHOLE_FLOAT.fullmatch, block.ravel().tolist())):
            return None
    floats = block.astype(np.float64)
    is_exact = (floats % 1 == 0) & (np.abs(floats) < _EXACT_IN_FLOAT)
    return floats.astype(np.int64) if is_exact.all() else None


def refuse_strays(distinct: list[str], what: str, column: str) -> None:
    """A few words among numbers are more often a slip, or a line of totals, than text."""
    words = [value for value in distinct if not looks_numeric(value)]
    if 0 < len(words) < len(distinct) / 2:
        raise InputError(
            f"{what} are mostly numbers, but one is {words[0]!r}. Correct it, or read them all as "
            f"text with 'as_text: [{column}]'."
        )


def typed_feature(text: Spool, name: str, table: TextTable, as_text: bool) -> Array:
    """A column as int64, float64 (NaN where missing), bool or text."""
    if not as_text:
        for parse in (_numbers, _flags):
            parsed = Spool(text.scratch)
            for block in text:
                if (values := parse(block)) is None:
                    break
                parsed.append(values)
            else:
                # Spreadsheets write semicolons where a point groups thousands.
                for mark in ",." if table.delimiter == ";" else ",":
                    _refuse_ambiguous(mark, text, name, table.path)
                return parsed.joined()
        _refuse_damaged_numbers(text, name, table.path)
    return Spool(text.scratch, (block.astype(str) for block in text)).joined()


def _numbers(block: Array) -> Array | None:
    if block.dtype.kind == "i":
        return block
    # Python would read 1_2 as 12, and 01234 is a code whose zero matters.
    is_code = np.strings.isdigit(block) & np.strings.startswith(block, "0") & (block != "0")
    if is_code.any() or (np.strings.find(block, "_") >= 0).any():
        return None
    try:
        return block.astype(np.int64)
    except OverflowError:
        return None
    except ValueError:
        spelled = np.where(np.isin(np.strings.lower(block), _MISSING), "nan", block)
    try:
        spelled = np.strings.replace(np.strings.replace(spelled, ",", "."), "\u2212", "-")
        return spelled.astype(np.float64)
    except ValueError:
        return None


def _flags(block: Array) -> Array | None:
    words = np.strings.lower(block.astype(str))
    flags: Array = words == "true"
    return flags if (flags | (words == "false")).all() else None


def _refuse_ambiguous(mark: str, text: Spool, name: str, path: Path) -> None:
    """The mark was taken to start decimals, which needs one value that reads no other way."""
    example = None
    for block in text:
        if block.dtype.kind == "U":
            for example in block[np.strings.find(block, mark) >= 0].tolist():
                if not _THOUSANDS.fullmatch(example):
                    return
    if example:
        raise InputError(
            f"In column '{name}' of {path}, the '{mark}' of {example!r} could mark decimals or "
            "thousands. Save it with commas between fields, decimal points and no other marks."
        )


def _refuse_damaged_numbers(text: Spool, name: str, path: Path) -> None:
    """Judge a column by its first block that is not all numbers, and the numbers at its top."""
    block = next(block for block in text if _numbers(block) is None)
    distinct = [value for value in np.unique(block).tolist() if value.lower() not in _MISSING]
    if name.lower() == "weight":
        word = next((value for value in distinct if not looks_numeric(value)), distinct[0])
        raise InputError(
            f"The weight {word!r} in {path} is not a plain number. Correct it or, if the column "
            "holds no weights, name it in a header or with 'columns'."
        )
    earlier = np.unique(next(iter(text))).astype(str).tolist()
    numbers = [value for value in earlier if looks_numeric(value)]
    refuse_strays(sorted({*distinct, *numbers}), f"The values of '{name}' in {path}", name)
