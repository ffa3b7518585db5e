"""Keeping users' text from being computed by a spreadsheet."""

import re

# A cell may also begin after a semicolon, tab or line break: spreadsheets guess the separator.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def escape_formulas(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would compute."""
    return _FORMULA.sub(r"\1'", text)
