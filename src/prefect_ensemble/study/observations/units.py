"""Telling whether two spellings name the same units. Nothing is ever converted."""

import re
import unicodedata
from collections import Counter

_SPELLINGS = {
    "s": "sec secs second seconds",
    "min": "mins minute minutes",
    "h": "hr hrs hour hours",
    "d": "day days",
    "a": "y yr yrs year years",
    "m": "meter meters metre metres",
    "mm": "millimeter millimeters millimetre millimetres",
    "cm": "centimeter centimeters centimetre centimetres",
    "km": "kilometer kilometers kilometre kilometres",
    "ft": "foot feet",
    "l": "liter liters litre litres",
    "g": "gram grams",
    "kg": "kilogram kilograms",
    "c": "degc celsius",
    "f": "degf fahrenheit",
    "k": "degk kelvin",
    "%": "percent",
    "hpa": "mbar",
    "people": "person persons individuals",
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}
_RUN_TOGETHER = re.compile(r"\b(mm|cm|km|ft|kg|m|l|g)(?=(s|min|h|d|a|yr?|m|l|kg|ha)\^?-\d)")
"""As in ls-1."""
_FACTOR = re.compile(r"(/)?[\s(]*([^\W\d_]+|%)(?:\^|\*\*)?([-+]?\d+)?")


def are_same(first: object, second: object) -> bool:
    """Tell whether both have the same symbols with the same powers, as l/s and L s-1 have."""
    return _powers(first) == _powers(second)


def _powers(units: object) -> dict[str, int]:
    text = unicodedata.normalize("NFKC", str(units)).lower().replace("\N{MINUS SIGN}", "-")
    text = re.sub(r"deg(rees?)?[ _]+(?=[cfk])|°", "", text).replace(
        "\N{GREEK SMALL LETTER MU}", "u"
    )
    text = _RUN_TOGETHER.sub(r"\1 ", text).replace(" per ", "/")
    powers = Counter[str]()
    for divides, word, power in _FACTOR.findall(re.sub("cumecs?", "m3/s", text)):
        powers[_SYMBOLS.get(word, word)] += int(power or 1) * (-1 if divides else 1)
    return {symbol: power for symbol, power in powers.items() if power}
