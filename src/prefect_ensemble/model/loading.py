"""Finding a model: in a file, in a module, under an entry point, or as an object."""

import importlib.metadata
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import FunctionType, ModuleType

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.format import Fingerprint, Kind, Part
from prefect_ensemble.model.adapters.adapter import Adapter, Discoverable, make_process
from prefect_ensemble.model.adapters.recognition import adapter_for, is_simlab_model
from prefect_ensemble.model.code import Code, collect, import_afresh
from prefect_ensemble.model.composition import Model, as_model
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.model.fingerprint import (
    FILE_MODULE_PREFIX,
    ObjectWalk,
    code_fingerprint,
    digest,
)
from prefect_ensemble.model.live import as_imported
from prefect_ensemble.model.process import Process
from prefect_ensemble.model.variables import Variable

ENTRY_POINT_GROUP = "prefect_ensemble.models"


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    code: Code
    fingerprint: Fingerprint
    adapter: Adapter | None = None

    @property
    def undiscovered(self) -> type[Discoverable] | None:
        """The process, if it has to be started before its outputs are known."""
        process = self.model.processes.get("", Process)
        return process if issubclass(process, Discoverable) and process._awaits_outputs else None

    def with_outputs(self, outputs: Mapping[str, Variable]) -> "LoadedModel":
        assert self.adapter is not None
        bare, outputs = self.model.processes[""], self.adapter.with_varying(outputs)
        whole = make_process(bare.__name__, bare, {}, outputs, _awaits_outputs=False)
        return replace(self, model=as_model(whole))


def load_model(reference: object, folder: Path) -> LoadedModel:
    """Load `file.py:name`, `package.module:name`, an installed model's name, or an object."""
    walk = ObjectWalk()
    found, code, name = reference, None, ""
    if isinstance(reference, str):
        found, code, name = _import(reference.strip(), folder)
    parts = {}
    if adapter := adapter_for(found):
        adapted = adapter.adapt()
        declaration = digest(walk.visit(adapter.definition()))
        found, parts = adapted.process, adapted.parts | {Part(Kind.DECLARATION): declaration}
    elif code is None:
        walk.visit(list(found.processes.values()) if isinstance(found, Model) else found)
    model, code = as_model(found), code or as_imported(collect(walk.modules, folder))
    parts |= walk.parts | code_fingerprint(code)
    # An adapter's class lies in a module of ours, whose name is no part of the user's model.
    parts[Part(Kind.CHOICE)] = (name or repr(model)) if adapter else _choice(model, name)
    for process in model.processes.values():
        if process.model_version:
            parts[Part(Kind.VERSION, process.__name__)] = process.model_version
    return LoadedModel(model, code, parts, adapter)


def _choice(model: Model, name: str) -> str:
    """Which of the models in some code this is: their classes may well share a name."""
    processes = [
        f"{each.__module__.removeprefix(FILE_MODULE_PREFIX)}.{each.__qualname__}"
        for each in model.processes.values()
    ]
    return f"{name or repr(model)} ({', '.join(processes)})"


def _import(reference: str, folder: Path) -> tuple[object, Code, str]:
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
    candidates = candidates or _own_functions(module)
    if not name and len(candidates) == 1:
        name = candidates[0]
    if not hasattr(module, name):
        problem = f"has no '{name}'" if name else "needs the model's name after a colon"
        raise InputError(f"{file or place} {problem}. {suggest(name, candidates)}")
    return getattr(module, name), code, name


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
    return isinstance(value, Model | Adapter) or is_simlab_model(value)


def _own_functions(module: ModuleType) -> list[str]:
    return [
        name
        for name, value in vars(module).items()
        if isinstance(value, FunctionType)
        and value.__module__ == module.__name__
        and not name.startswith("_")
    ]
