"""The base of every part of a study, and the wording of what is wrong with one."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from prefect_ensemble.errors import InputError, suggest

_MOST_COMPLAINTS = 10
# The others stand for the bytes of a file's name that are not UTF-8.
_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")
# By pydantic's types of error. Its own words speak of an "input", which here means a data file.
_EXPECTED = {
    "greater_than": "greater than {gt}",
    "greater_than_equal": "greater than or equal to {ge}",
    "less_than": "less than {lt}",
    "less_than_equal": "less than or equal to {le}",
    "literal_error": "{expected}",
    "finite_number": "a finite number",
    "string_type": "text",
    "path_type": "a path",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
    **dict.fromkeys(("list_type", "tuple_type"), "a list"),
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True, populate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in keys and key not in cls.model_fields:
                raise InputError(f"unknown key '{key}'.", remedy=suggest(key, keys))
            with under(key):
                _require_characters(given[key])
        # A key with nothing after it, as when its entries are commented out, counts as absent.
        return {key: value for key, value in given.items() if value is not None}


def _require_characters(value: object) -> None:
    """Refuse half of a character, which YAML or JSON can spell and no file can hold."""
    if isinstance(value, str) and (half := _SURROGATE.search(value)):
        raise InputError(f"{half[0]!a} is no character.", remedy="Remove it.")
    if isinstance(value, dict | list):
        for each in itertools.islice(value.values() if isinstance(value, dict) else value, 1000):
            _require_characters(each)


def also_written_as(kind: str) -> ConfigDict:
    """Tell the JSON Schema of a section's short form, which its own validator takes."""
    return ConfigDict(json_schema_extra={"type": ["object", kind]})


def refusal(error: ValidationError) -> InputError:
    """Turn pydantic's complaints into one refusal, which lists the first for each key."""
    found: dict[str, InputError] = {}
    for complaint in error.errors():
        # Pydantic also puts the alternatives of a union into the location.
        key = ".".join(str(each) for each in complaint["loc"] if not _names_a_type(each))
        found.setdefault(key, _keyed(_as_refusal(complaint), key))
    first, *others = list(found.values())[:_MOST_COMPLAINTS]
    first._others += tuple(others)
    return first


def _as_refusal(complaint: ErrorDetails) -> InputError:
    kind, context = complaint["type"], complaint.get("ctx", {})
    if kind == "value_error":
        cause = context["error"]
        return cause if isinstance(cause, InputError) else InputError(str(cause))
    if kind == "missing":
        return InputError("this key is required.", remedy="Add it.")
    if kind in ("model_type", "dict_type"):
        expected = "expected keys with values, such as {key: value}"
    elif kind in _EXPECTED:
        expected = f"the value should be {_EXPECTED[kind].format_map(context)}"
    else:
        expected = complaint["msg"]
    return InputError(f"{expected}, not {complaint['input']!r:.60}.")


def _keyed(error: InputError, key: object) -> InputError:
    error.keys = (key, *error.keys) if key else error.keys
    return error


def _names_a_type(key: object) -> bool:
    return isinstance(key, str) and ("[" in key or key in ("float", "str", "int", "bool"))


@contextmanager
def under(key: object) -> Iterator[None]:
    """Say under which key, or in which file, a refusal arose."""
    try:
        yield
    except ValidationError as error:
        raise _keyed(refusal(error), key) from None
    except InputError as error:
        _keyed(error, key)
        raise
