"""Decide from a whole column whether its text is numbers, flags or just text."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph.arrays import Array
from prefect_ensemble.graph.scratch import Spool
from prefect_ensemble.io.missing import ValueTally
from prefect_ensemble.io.tables.cells import is_missing
from prefect_ensemble.io.tables.numbers import (
    CellError,
    decimal_mark,
    read_numbers,
    usual_decimal_mark,
)
from prefect_ensemble.io.tables.reader import TableFile

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# "7.0" comes from pandas and the long form from numpy.savetxt. "1.2E+11" has lost digits.
_WHOLE_FLOAT = re.compile(r"-?((0|[1-9]\d*)(\.0+)?|\d\.\d{18}e\+\d\d)")
_EXACT_IN_FLOAT = 2**53


def looks_numeric(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def as_integer_ids(block: Array) -> Array | None:
    """Convert ids to integers, or return None if that would lose the zeros of "007", say."""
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


def refuse_words_among_numbers(distinct: list[str], what: str, column: str) -> None:
    """Refuse a few words among numbers, which are likely a slip or a total."""
    words = [value for value in distinct if not looks_numeric(value)]
    if 0 < len(words) < len(distinct) / 2:
        raise InputError(
            f"{what} are mostly numbers, but one is {words[0]!r}. Correct it, or read them all as "
            f"text with 'as_text: [{column}]'."
        )


def typed_feature(text: Spool, name: str, file: TableFile) -> Array:
    """Read a column as int64, float64 (with NaN where missing), bool or text."""
    form, separator = file.source.form, file.layout.separator
    if words := [mark for mark in form.missing or () if isinstance(mark, str)]:
        blanked = (
            np.where(np.isin(block.astype(str), words), "", block.astype(str)) for block in text
        )
        text = Spool(text.scratch, blanked)
    shown = form.decimal or decimal_mark(_marked(text, ".,"))
    numbers = partial(_numbers, decimal=shown or ".")
    for parse in (numbers, _flags):
        parsed, tally = Spool(text.scratch), ValueTally()
        for block in text:
            if (values := parse(block)) is None:
                break
            parsed.append(values := file.marks.apply(values))
            tally.add(values)
        else:
            if not shown:
                usual_decimal_mark(_marked(text, ".," if separator == ";" else ","), separator)
            if not form.trusts_numbers:
                tally.refuse_undeclared_marks(name, measured=False)
            return parsed.joined()
    _refuse_damaged_numbers(next(block for block in text if numbers(block) is None), text, name)
    return text_feature(text)


def text_feature(text: Spool) -> Array:
    return Spool(text.scratch, (block.astype(str) for block in text)).joined()


def _marked(text: Spool, marks: str) -> Iterator[str]:
    for block in text:
        for mark in marks if block.dtype.kind == "U" else ():
            yield from block[np.strings.find(block, mark) >= 0].tolist()


def _numbers(block: Array, decimal: str) -> Array | None:
    if block.dtype.kind == "i":
        return block
    # The zero of 01234 matters, a float would round a long code, and 1_2, 3/4 and 5D6 are names.
    is_padded = np.strings.startswith(block, "0") & (block != "0")
    is_code = np.strings.isdigit(block) & (is_padded | ~_fits_an_integer(block))
    for mark in "_/dD ":
        if (suspects := block[np.strings.find(block, mark) >= 0]).size:
            is_code |= not all(map(is_missing, set(suspects.tolist())))
    try:
        return None if is_code.any() else read_numbers(block, decimal)
    except CellError as error:
        if looks_numeric(error.cell):  # with the other decimal mark
            raise
        return None


def _fits_an_integer(digits: Array) -> Array:
    length, largest = np.strings.str_len(digits), str(2**63 - 1)
    fits: Array = (length < len(largest)) | ((length == len(largest)) & (digits <= largest))
    return fits


def _flags(block: Array) -> Array | None:
    words = np.strings.lower(block.astype(str))
    flags: Array = words == "true"
    return flags if (flags | (words == "false")).all() else None


def _refuse_damaged_numbers(block: Array, text: Spool, name: str) -> None:
    """Judge a column by its first block that is not all numbers, and the numbers at its top."""
    distinct = [value for value in np.unique(block).tolist() if not is_missing(value)]
    if name.lower() == "weight":
        word = next((value for value in distinct if not looks_numeric(value)), distinct[0])
        raise InputError(
            f"the weight {word!r} is not a plain number. Correct it or, if the column "
            "holds no weights, name it in a header or with 'columns'."
        )
    earlier = np.unique(next(iter(text))).astype(str).tolist()
    numbers = [value for value in earlier if looks_numeric(value)]
    refuse_words_among_numbers(sorted({*distinct, *numbers}), f"the values of '{name}'", name)
