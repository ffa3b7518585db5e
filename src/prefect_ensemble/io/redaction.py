"""Taking passwords, tokens and keys out of text that is to be stored."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "***"
_WORDS = (
    r"(?:pass(?:word|wd|phrase)|secret|token|credentials?|(?:api|access|secret|private)[_-]?key)"
)
_SECRET_NAME = re.compile(rf"{_WORDS}(?:_id)?$", re.IGNORECASE)
_IN_TEXT = [
    # Up to the last @, because people leave /, # and @ in passwords unescaped.
    r"(://[^\s:/@'\"]{0,200}:)[^\s'\"]{1,2000}(?=@)",
    r"(://)[^\s:/@'\"]{1,2000}(?=@)",
    rf"([?&][\w-]{{0,40}}(?:{_WORDS}|key|sig|signature)=)[^\s&'\"]+",
    rf"({_WORDS}(?:_id)?['\"]?\]?\s?(?::\s?str\s?)?[:=]\s?(?:param\()?[bru]?['\"])[^'\"\n]+(?=['\"])",
    r"(\bBearer )[\w.~+/=-]{8,}",
]
_IN_A_COMMAND = rf"({_WORDS}(?:_id)?(?:=|: ?)|--[\w-]{{0,40}}{_WORDS} )[^\s'\"]+"


def redacted_code(text: str) -> str:
    """Credentials in URLs, and quoted text that is given to a name such as `password`."""
    for pattern in _IN_TEXT:
        text = re.sub(pattern, rf"\1{HIDDEN}", text, flags=re.IGNORECASE)
    return text


def redacted(value: Any) -> Any:
    """Plain data. In its text a secret needs no quotes, as on a command line."""
    if isinstance(value, Mapping):
        return {
            key: HIDDEN
            if _SECRET_NAME.search(key) and isinstance(each, str | int)
            else redacted(each)
            for key, each in value.items()
        }
    if isinstance(value, list):
        follows_flag = [False, *(str(v)[:2] == "--" and _SECRET_NAME.search(str(v)) for v in value)]
        return [
            HIDDEN if flag else redacted(v) for v, flag in zip(value, follows_flag, strict=False)
        ]
    if isinstance(value, str):
        return re.sub(_IN_A_COMMAND, rf"\1{HIDDEN}", redacted_code(value), flags=re.IGNORECASE)
    return value
