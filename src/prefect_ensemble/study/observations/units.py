"""Telling whether two spellings name the same units. Nothing is ever converted."""

import math
import re
import unicodedata
from collections import defaultdict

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
"""Symbols with no space between them, as in ls-1."""
_FACTOR = re.compile(
    r"""(?P<divides>/)? [\s(]*
    (?: (?P<word>[^\W\d_]+|%) | (?P<number>\d*\.?\d+(?:e[-+]?\d+)?) )
    \^? (?P<power>[-+]?\d+)?""",
    re.VERBOSE,
)
_DENOMINATOR = re.compile(r"/\s*\(([^()/]*)\)")


def are_same(first: object, second: object) -> bool:
    """Tell whether both have the same symbols with the same powers, as l/s and L s-1 have.

    Numbers count too, so 0.1 mm is not mm.
    """
    return _powers(first) == _powers(second)


def _powers(units: object) -> dict[str, float]:
    """Give the power of each symbol. All the numbers together count as a power of "10"."""
    powers = defaultdict[str, float](float)
    for divides, word, number, power in _FACTOR.findall(_normalized(units)):
        exponent = float(power or 1) * (-1 if divides else 1)
        if word:
            powers[_SYMBOLS.get(word, word)] += exponent
        elif float(number):  # 0-1 is a range
            powers["10"] += exponent * math.log10(float(number))
    return {symbol: rounded for symbol, power in powers.items() if (rounded := round(power, 9))}


def _normalized(units: object) -> str:
    text = unicodedata.normalize("NFKC", str(units)).lower().replace("\N{MINUS SIGN}", "-")
    text = text.replace("\N{GREEK SMALL LETTER MU}", "u").replace("**", "^").replace(" per ", "/")
    text = re.sub(r"deg(rees?)?[ _]+(?=[cfk])|°|(?<=\d)[ ,](?=000)", "", text)
    text = _RUN_TOGETHER.sub(r"\1 ", re.sub("cumecs?", "m3/s", text))
    return _DENOMINATOR.sub(lambda part: "/" + re.sub(r"[\s*·]+", "/", part[1].strip()), text)
