"""The base of every part of a study, and the wording of what is wrong with one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from prefect_ensemble.errors import InputError, suggest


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
                raise ValueError(f"unknown key '{key}'. {suggest(key, keys)}")
        # A key with nothing after it, as when its entries are commented out, counts as absent.
        return {key: value for key, value in given.items() if value is not None}


def also_written_as(kind: str) -> ConfigDict:
    """Tell the JSON Schema of a section's short form, which its own validator takes."""
    return ConfigDict(json_schema_extra={"type": ["object", kind]})


def explain(error: ValidationError) -> str:
    """Pydantic's complaints, each as `key: what is wrong`."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        # Pydantic also puts the alternatives of a union into the location.
        keys = [str(key) for key in problem["loc"] if not _names_a_type(key)]
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            message = "this key is required. Add it."
        elif problem["type"] in ("model_type", "dict_type"):
            message = (
                f"expected keys with values, such as {{key: value}}, not {problem['input']!r:.60}."
            )
        elif problem["type"] != "value_error":
            message = f"{message.replace('Input', 'the value')}, not {problem['input']!r:.60}."
        lines.setdefault(".".join(keys), message)
    return "\n".join(f"{key}: {text}" if key else text for key, text in list(lines.items())[:10])


def _names_a_type(key: object) -> bool:
    return isinstance(key, str) and ("[" in key or key in ("float", "str", "int", "bool"))


@contextmanager
def under(key: object) -> Iterator[None]:
    """Say under which key, or in which file, a refusal arose."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{key}: {explain(error)}" if key else explain(error)) from None
    except InputError as error:
        error.args = (f"{key}: {error}" if key else str(error),)
        raise
