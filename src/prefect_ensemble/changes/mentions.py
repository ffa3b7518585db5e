"""The environment variables and files that a model mentions, whether or not it is seen to use them.

No audit event tells of a look at the environment, or of a file that a C library opens.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from types import FunctionType
from typing import TypeGuard

from prefect_ensemble.changes.files import content_of
from prefect_ensemble.changes.reach import Global, names_in, reachable
from prefect_ensemble.changes.source import nested_code
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.code import Code
from prefect_ensemble.model.places import is_local, is_local_data

VARIABLE = "$"
"""Starts the name of an environment variable."""
_LOOK_UP = re.compile(rb"""(?:environ(?:\.get)?|getenv)\s*[\[(]\s*["'](\w+)["']""")
# Too few to give a secret away.
_VARIABLE_DIGITS = 4


def mentioned(code: Code, classes: Iterable[type], parameters: Iterable[object]) -> dict[str, str]:
    """A digest of each that exists, by the text that mentions it."""
    objects = [value for _, value in reachable(classes)]
    texts = {str(text) for text in (*_constants(objects), *parameters) if _is_text(text)}
    sources = code.modules.values()
    variables = {name.decode() for source in sources for name in _LOOK_UP.findall(source.text)}
    for function in filter(_is_users, objects):
        if names_in(function.__code__) & {"environ", "getenv"}:
            variables.update(map(str, _constants([function])))
    found = {
        VARIABLE + name: digest(os.environ[name])[:_VARIABLE_DIGITS]
        for name in variables & os.environ.keys()
    }
    for text in texts:
        places = (os.path.join(folder, text) for folder in (code.folder, Path.cwd()))  # noqa: PTH118
        if files := [each for each in places if is_local_data(each) and os.path.isfile(each)]:  # noqa: PTH113
            found[text] = content_of(Path(files[0]))
    return dict(sorted(found.items()))


def _constants(objects: list[object]) -> Iterator[object]:
    for value in objects:
        if isinstance(value, Global):
            yield None if value.name == "__file__" else value.namespace.get(value.name)
        elif _is_users(value):
            for code in nested_code(value.__code__):
                for constant in code.co_consts:
                    yield from constant if isinstance(constant, tuple) else [constant]
        else:
            yield value


def _is_users(value: object) -> TypeGuard[FunctionType]:
    if not isinstance(value, FunctionType):
        return False
    return value.__module__ == "__main__" or is_local(os.path.abspath(value.__code__.co_filename))  # noqa: PTH100


def _is_text(value: object) -> bool:
    return isinstance(value, str | PurePath)
