"""Finding a model: in a file, in a module, under an entry point, or as an object."""

import importlib.metadata
import logging
import re
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FunctionType, ModuleType

from prefect_ensemble.changes.contents import content_of, value_of
from prefect_ensemble.changes.fingerprint import Declaration
from prefect_ensemble.changes.inspection import Inspection
from prefect_ensemble.changes.objects import ObjectWalk
from prefect_ensemble.changes.observing.observer import Observer, forget_late_imports
from prefect_ensemble.changes.reach import Reach
from prefect_ensemble.changes.record import Watched
from prefect_ensemble.changes.source import FILE_MODULE_PREFIX
from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.format import Fingerprint
from prefect_ensemble.model.adapters.adapter import Adapter, Discoverable, make_process
from prefect_ensemble.model.adapters.recognition import adapter_for, is_simlab_model
from prefect_ensemble.model.code import Code, import_afresh
from prefect_ensemble.model.composition import STEP_STAGES, Model, as_model
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.model.machine_code.helpers import refresh_helpers
from prefect_ensemble.model.places import is_local
from prefect_ensemble.model.process import Process
from prefect_ensemble.model.variables import Variable

ENTRY_POINT_GROUP = "prefect_ensemble.models"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    code: Code
    fingerprint: Fingerprint
    unwatched: dict[str, str]
    """The values that the fingerprint cannot describe, with their types."""
    declaration: Declaration
    home: Path
    """The folder from which its own files are named."""
    at_import: Watched
    """What importing it read."""
    loaded_at: float
    adapter: Adapter | None = None
    inspections: dict[object, Inspection] = field(default_factory=dict)
    """Kept, as each round of a search asks again."""

    def refresh_fingerprint(self) -> None:
        """Note that it has run in this process, so that what it did to its values is no edit."""
        self.declaration.refresh(self.fingerprint)

    @property
    def takes_steps(self) -> bool:
        """Whether it advances step by step. A function or a whole program runs in one go."""
        return self.model._overrides(*STEP_STAGES) and not (self.adapter and self.adapter.runs_once)

    @property
    def undiscovered(self) -> type[Discoverable] | None:
        """The process whose outputs are known only once it has been started, if there is one."""
        process = self.model.processes.get("", Process)
        return process if issubclass(process, Discoverable) and process._awaits_outputs else None

    def with_outputs(self, outputs: Mapping[str, Variable]) -> "LoadedModel":
        assert self.adapter is not None
        bare, outputs = self.model.processes[""], self.adapter.with_varying(outputs)
        whole = make_process(bare.__name__, bare, {}, outputs, _awaits_outputs=False)
        return replace(self, model=as_model(whole))


def load_model(reference: object, folder: Path) -> LoadedModel:
    """Load `file.py:name`, `package.module:name`, an installed model's name, or an object."""
    found, code, name, began = reference, None, "", time.time()
    may_have_compiled = "numba" in sys.modules
    forget_late_imports()
    with Observer() as observer:
        if isinstance(reference, str):
            found, code, name = _import(reference.strip(), folder)
    seen = observer.take_trial()
    # The import may have set some itself, and later runs look at them after the import too.
    seen = seen.but(variables={each: value_of(each) for each in seen.variables})
    for each in found.processes.values() if isinstance(found, Model) else [found]:
        _warn_if_redefined(each)
    adapter = adapter_for(found)
    adapted = adapter.adapt() if adapter else None
    model = as_model(adapted.process if adapted else found)
    if may_have_compiled:
        refresh_helpers(each for _, each in Reach(model.processes.values()).objects)
    if code:
        modules = {source.path for source in code.modules.values()}
        code.data.update(
            {k: v for k, v in (seen.files | seen.variables).items() if k not in modules}
        )

    parts = adapted.parts if adapted else {}
    declaration = Declaration(found, model, adapter, parts, code, name, folder)
    its_code, parts, unwatched = declaration.fingerprint()
    seen = seen.but(files=seen.files | {path: content_of(Path(path)) for path in its_code.compiled})
    home = Path(code.folder) if code else _home_of(model) or folder
    return LoadedModel(model, its_code, parts, unwatched, declaration, home, seen, began, adapter)


def _warn_if_redefined(given: object) -> None:
    """Warn if a notebook has redefined the model, since a study keeps the old one."""
    if not isinstance(given, type | FunctionType) or given.__module__ != "__main__":
        return
    latest = getattr(sys.modules["__main__"], name := given.__qualname__, given)
    if latest is not given and getattr(latest, "__qualname__", None) == name:
        old, new = ObjectWalk(), ObjectWalk()
        if (old.visit(given), old.parts) != (new.visit(latest), new.parts):
            logger.warning(
                "%s has been edited, but this study keeps the version that it was made with. To "
                "run the new one, make the study again.",
                name,
            )


def _home_of(model: Model) -> Path | None:
    """Find the folder of the first of a model's functions that lies in a file of the user's."""
    for each in Reach(model.processes.values()).of_type(FunctionType):
        file = each.__globals__.get("__file__")
        if file and is_local(str(Path(file).absolute())):
            return Path(file).absolute().parent
    return None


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
