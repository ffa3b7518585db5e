"""What `help(Study)` shows: the keys and our own methods, and none of pydantic's machinery."""

import inspect
import textwrap
from typing import TypeVar

from pydantic import BaseModel

from prefect_ensemble._compat.pydantic import ModelMetaclass

Described = TypeVar("Described", bound=BaseModel)


class OwnMethodsOnly(ModelMetaclass):
    """Hides pydantic's methods from `dir`, and so a thousand lines from `help`."""

    def __dir__(self) -> list[str]:
        return [
            name
            for name, member in vars(self).items()
            if isinstance(member, property | classmethod) or inspect.isfunction(member)
            if not name.startswith(("_", "model_")) and ":meta private:" not in str(member.__doc__)
        ]


def with_keys_in_help(model: type[Described]) -> type[Described]:
    """Describe the fields in the docstring, and leave their validators out of the signature."""
    entries, parameters = [], []
    for key, field in model.model_fields.items():
        default = field.default if isinstance(field.default, int | str) else None
        text = f"{key}: {field.description}" + f" The default is {default}." * (default is not None)
        entries.append(textwrap.fill(text, 90, initial_indent=" " * 4, subsequent_indent=" " * 8))
        parameter = inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY)
        parameters.append(parameter if field.is_required() else parameter.replace(default=default))
    prose, heading, rest = inspect.cleandoc(model.__doc__ or "").partition("Raises:")
    model.__doc__ = "\n".join([f"{prose}Args:", *entries, "", heading + rest])
    model.__signature__ = inspect.Signature(parameters)
    return model
