"""Finding a model: in a file, in a module, under an entry point, or as an object."""

import importlib.metadata
import re
from dataclasses import dataclass
from pathlib import Path

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.model.code import Code, collect, import_afresh
from prefect_ensemble.model.composition import Model, as_model
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.model.fingerprint import FILE_MODULE_PREFIX, ObjectWalk, code_fingerprint
from prefect_ensemble.model.process import Process

ENTRY_POINT_GROUP = "prefect_ensemble.models"


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    code: Code
    fingerprint: dict[str, str]
    """A digest or version for each named part of the code that decides the numbers."""


def load_model(reference: object, folder: Path) -> LoadedModel:
    """Load `file.py:name`, `package.module:name`, an installed model's name, or an object."""
    walk = ObjectWalk()
    if isinstance(reference, str):
        found, code = _import(reference.strip(), folder)
    else:
        found = reference
        walk.visit(list(found.processes.values()) if isinstance(found, Model) else found)
        code = collect(walk.modules, folder)
    model = as_model(found)
    parts = walk.parts | code_fingerprint(code)
    parts["the choice of model"] = repr(model)
    for process in model.processes.values():
        if process.model_version:
            parts[f"the version of {process.__name__}"] = process.model_version
    return LoadedModel(model, code, parts)


def _import(reference: str, folder: Path) -> tuple[object, Code]:
    place, _, name = reference.rpartition(":")
    if reference.endswith(".py"):
        place, name = reference, ""
    elif not place:
        place, _, name = _entry_point(reference).partition(":")
    file = None
    if place.endswith(".py"):
        file = (folder / Path(place).expanduser()).resolve()
        if not file.is_file():
            nearby = [each.name for each in file.parent.glob("*.py")]
            raise InputError(f"There is no file {file}. {suggest(file.name, nearby)}")
        # A prefix keeps a file named random.py from replacing the library of that name.
        place, folder = FILE_MODULE_PREFIX + re.sub(r"\W", "_", file.stem), file.parent
    try:
        module, code = import_afresh(place, folder, file)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"'{reference}' failed to import. Mend the fault, or install what is missing:\n"
            + user_traceback(error)
        ) from None
    candidates = [key for key, value in vars(module).items() if _is_model(value)]
    if not name and len(candidates) == 1:
        name = candidates[0]
    if not hasattr(module, name):
        problem = f"has no '{name}'" if name else "needs the model's name after a colon"
        raise InputError(f"{file or place} {problem}. {suggest(name, candidates)}")
    return getattr(module, name), code


def _entry_point(name: str) -> str:
    entries = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    if name not in entries.names:
        raise InputError(
            f"No installed model is named '{name}'. {suggest(name, entries.names)} "
            "For your own, write file.py:ClassName or package.module:name."
        )
    return entries[name].value


def _is_model(value: object) -> bool:
    if isinstance(value, type):
        return issubclass(value, Process) and value is not Process
    return isinstance(value, Model)
