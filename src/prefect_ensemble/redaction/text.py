"""Finding secrets in text and in plain data, by their names and their shapes."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "***"
_WORDS = (
    r"(?:pass(?:word|wd|phrase)|pwd|secret|token|credentials?|authorization"
    r"|(?:api|access|account|auth|licen[cs]e|secret|private)[_-]?key|auth[_-]?string)(?:[_-]id)?"
)
_NAME = re.compile(rf"{_WORDS}$", re.IGNORECASE)
# What begins with one of these is a placeholder, to be filled in when the code runs.
_VALUE = r"(?![{$%<*])"
# Each pattern's one group is what stays.
_ANYWHERE = [
    # Up to the last @, because people leave /, # and @ in passwords unescaped.
    r"(://[^\s:/@'\"]{0,200}:)(?!\{\w+\}@)[^\s'\"]{1,2000}(?=@)",
    r"(://)(?!\{\w+\}@)[^\s:/@'\"]{1,2000}(?=@)",
    rf"([?&][\w-]{{0,40}}(?:{_WORDS}|key|sig|signature)=){_VALUE}[^\s&'\"]+",
    r"(\bBearer |\bAuthorization: ?(?:Basic|Token) )[\w.~+/=-]{8,}",
    rf"({_WORDS}['\"]?\]?\s?[:=]\s?[bru]?['\"]){_VALUE}[^'\"\s][^'\"\n]*(?=['\"])",
    rf"({_WORDS}=|--[\w-]{{0,40}}{_WORDS} (?!-)){_VALUE}[^\s'\"]+",
    rf"({_WORDS}, from )'.*' to '.*'",  # an accepted change, as an earlier release recorded it
    r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[^-]+",
    r"()\b(?-i:A[KS]IA[A-Z0-9]{16}|gh[opsu]_\w{30,}|(?:github_pat_|glpat-|xox[abp]-|sk-)[\w-]{20,}"
    r"|(?:pn[ub]|hf)_[A-Za-z0-9]{30,}|eyJ[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]+)",
]
# In a sentence this would take the word after "parameters.token: ".
_AS_A_SETTING = rf"({_WORDS}(?:: ?| = )){_VALUE}[^\s'\"]+"


def is_secret_name(name: object) -> bool:
    return isinstance(name, str) and bool(_NAME.search(name))


def redacted_prose(text: str) -> str:
    """Blank the credentials in URLs, the values after `password=` and the like, and known keys."""
    for pattern in _ANYWHERE:
        text = re.sub(pattern, rf"\1{HIDDEN}", text, flags=re.IGNORECASE)
    return text


def redacted(value: Any) -> Any:
    """Blank the secrets in plain data. In its text one needs no quotes, as in `password: x`."""
    if isinstance(value, Mapping):
        return {
            key: HIDDEN
            if is_secret_name(key) and isinstance(each, str | int) and each != ""
            else redacted(each)
            for key, each in value.items()
        }
    if isinstance(value, list):
        follows_flag = [False, *(str(v)[:2] == "--" and is_secret_name(v) for v in value)]
        return [
            HIDDEN if flag else redacted(v) for v, flag in zip(value, follows_flag, strict=False)
        ]
    if isinstance(value, str):
        return re.sub(_AS_A_SETTING, rf"\1{HIDDEN}", redacted_prose(value), flags=re.IGNORECASE)
    return value
