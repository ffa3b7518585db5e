"""Numbers as people type them."""

import re

import numpy as np

_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d+$)")
# Fortran drops the letter to make room for a third digit.
_BARE_EXPONENT = re.compile(r"^([-+]?\d?\.\d+)(?=[-+][1-3]\d\d$)")


def parse_number(text: str) -> int | float:
    """Read 12, 1e-3, 1.5D3, 0.25-150, 10_000 or 1/3. Raises ValueError."""
    text = _FORTRAN_EXPONENT.sub("e", text.strip().replace("\N{MINUS SIGN}", "-"))
    text = _BARE_EXPONENT.sub(r"\1e", text)
    numerator, slash, denominator = text.partition("/")
    if slash and float(denominator):
        return float(numerator) / float(denominator)
    try:
        return int(text)
    except ValueError:
        return float(text)


def as_number(value: object) -> int | float | None:
    """Return the number that `value` is or spells, or else None. True and False are no numbers."""
    if isinstance(value, bool | np.timedelta64):
        return None
    if isinstance(value, np.number):
        value = value.item()
    if isinstance(value, int | float):
        return value
    try:
        return parse_number(value) if isinstance(value, str) else None
    except ValueError:
        return None
