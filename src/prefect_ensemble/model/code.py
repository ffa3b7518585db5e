"""The user's own modules: which ones a model reaches, and running exactly that text anywhere.

Workers import from the text that was fingerprinted, not from the disk. An edit during a run cannot
mix two versions in one store, and workers on other machines need no copy of the files.
"""

import ast
import copy
import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import io
import linecache
import marshal
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
import psutil

from prefect_ensemble._compat.python import parse
from prefect_ensemble.errors import InputError
from prefect_ensemble.model.machine_code.helpers import guard_caches
from prefect_ensemble.model.places import is_local
from prefect_ensemble.processes.channel import Call, Channel, Result

# These run models but do not decide their numbers.
_RUNNERS = frozenset({"prefect", "prefect_dask", "dask", "distributed"})

LOADING = threading.RLock()
"""A process has one table of modules, so studies that run side by side take turns at it."""


@dataclass(frozen=True)
class Source:
    path: str
    text: bytes
    is_package: bool = False
    constants: tuple[tuple[str, object], ...] = ()
    """Values that the user's process has in place of those in the text."""


@dataclass(frozen=True)
class Code:
    """Local modules by name, the folder that they start from, and the libraries they import."""

    folder: str = ""
    modules: dict[str, Source] = field(default_factory=dict)
    libraries: frozenset[str] = frozenset()
    compiled: frozenset[str] = frozenset()
    """The files of the local modules that are not Python."""
    data: dict[str, str] = field(default_factory=dict)
    """Digests of the files that importing read, so that a change to one means a new import."""
    imported: dict[str, ModuleType] = field(default_factory=dict, compare=False, repr=False)

    def activate(self) -> None:
        """Make imports in this process give these modules, in place of any earlier model's."""
        with LOADING:
            guard_caches()
            IMPORTER.switch_to(self)

    def pack(self, payload: object) -> bytes:
        """Pickle something that refers to these modules, together with their text."""
        with LOADING:
            # Pickle names a class by its module, which another study may have replaced since.
            self.activate()
            sys.modules.update(self.imported)
            IMPORTER.loaded.update(self.imported)
            try:
                return pickle.dumps((self, _dumps(payload)))
            except Exception as error:
                raise InputError(
                    f"The model cannot be sent to the workers: {error}. Make open files, locks and "
                    "connections in initialize, or move the model into a file of its own."
                ) from None

    def can_pack(self, payload: object) -> bool:
        """Tell whether something can go to another process. `simulate` also takes what cannot."""
        try:
            self.pack(payload)
        except InputError:
            return False
        return True

    def as_call(self, function: Callable[..., Result], *arguments: object) -> Call[Result]:
        """Wrap a function for another process, which loads these modules before the arguments."""
        return functools.partial(_call, self.pack((function, arguments)))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"imported": {}}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps where code was written, so that a worker's traceback shows the lines of a cell."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not CodeType:
            return super().reducer_override(value)
        file = value.co_filename
        lines = [] if Path(file).is_file() else linecache.getlines(file)
        return _load_code, (marshal.dumps(value), lines)


def _dumps(payload: object) -> bytes:
    _Pickler(stream := io.BytesIO()).dump(payload)
    return stream.getvalue()


def _load_code(packed: bytes, lines: list[str]) -> CodeType:
    code: CodeType = marshal.loads(packed)
    if lines:
        linecache.cache[code.co_filename] = (len(lines), None, lines, code.co_filename)
    return code


def unpack(packed: bytes) -> Any:
    code, payload = pickle.loads(packed)
    code.activate()
    return pickle.loads(payload)


def _call(packed: bytes, channel: Channel) -> Any:
    function, arguments = unpack(packed)
    return function(*arguments)


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        self.code = Code()
        self.loaded: set[str] = set()
        self._added_folder = ""

    def switch_to(self, code: Code) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        if code != self.code:
            self.forget()
        self.code = code
        if self._added_folder in sys.path and self._added_folder:
            sys.path.remove(self._added_folder)
        self._added_folder = "" if code.folder in sys.path else code.folder
        if self._added_folder:
            # Last, so that a file such as select.py beside the model shadows no library.
            sys.path.append(self._added_folder)

    def forget(self) -> None:
        for name in self.loaded:
            sys.modules.pop(name, None)
        self.loaded.clear()
        importlib.invalidate_caches()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        source = self.code.modules.get(name)
        # With a target, the user is reloading the module, and wants what the disk has.
        if source is None or target is not None:
            return None
        search = [str(Path(source.path).parent)] if source.is_package else None
        return importlib.util.spec_from_file_location(
            name, source.path, loader=self, submodule_search_locations=search
        )

    def exec_module(self, module: ModuleType) -> None:
        source = self.code.modules[module.__name__]
        self.loaded.add(module.__name__)
        lines = importlib.util.decode_source(source.text).splitlines(keepends=True)
        linecache.cache[source.path] = (len(source.text), None, lines, source.path)
        exec(compile(source.text, source.path, "exec", dont_inherit=True), vars(module))
        for name, value in source.constants:
            owner, _, attribute = name.rpartition(".")
            setattr(getattr(module, owner) if owner else module, attribute, copy.deepcopy(value))


IMPORTER = _Importer()


def import_afresh(name: str, folder: Path, file: Path | None = None) -> tuple[ModuleType, Code]:
    """Import a module as the disk has it now, and collect the code that it reaches."""
    IMPORTER.forget()
    given = {name: Source(str(file), file.read_bytes())} if file else {}
    Code(str(folder), given).activate()
    reached = collect([name], folder, given)
    for each, source in reached.modules.items():
        # The user may have imported it, and then edited it.
        if each in sys.modules and edited_lately(source.path):
            del sys.modules[each]
    reached.activate()
    before = set(sys.modules)
    try:
        module = importlib.import_module(name)
    finally:
        # What no import statement shows: importlib calls, and folders added to sys.path.
        found = {new for new in sys.modules.keys() - before if _is_local(sys.modules[new])}
        IMPORTER.loaded |= found
    IMPORTER.code = collect([name, *found], folder, IMPORTER.code.modules)
    IMPORTER.code.imported.update({n: sys.modules[n] for n in IMPORTER.loaded & sys.modules.keys()})
    return module, IMPORTER.code


def edited_lately(path: str) -> bool:
    """Tell whether the file has been written since this process began."""
    file = Path(path)
    return file.is_file() and file.stat().st_mtime >= psutil.Process().create_time() - 1


def collect(names: Iterable[str], folder: Path, known: dict[str, Source] | None = None) -> Code:
    """Follow import statements, those inside functions too, without running anything."""
    modules: dict[str, Source] = {}
    libraries, compiled = set[str](), set[str]()
    pending, seen = list(names), set()
    while pending:
        name = pending.pop()
        top = name.partition(".")[0]
        if name in seen or top in ("__main__", "prefect_ensemble"):
            continue
        seen.add(name)
        source = (known or {}).get(name)
        if source is None:
            package = _find(top)
            if package and not _is_local(package):
                libraries.add(top)
                continue
            spec = _find(name)
            source = _read(spec)
            if spec and spec.origin and not source:
                compiled.add(spec.origin)
        if "." in name:
            pending.append(name.rpartition(".")[0])
        if source:
            modules[name] = source
            pending.extend(_imported_names(name, source))
    counted = frozenset(libraries - _RUNNERS - sys.stdlib_module_names)
    return Code(str(folder), dict(sorted(modules.items())), counted, frozenset(compiled))


def _find(name: str) -> importlib.machinery.ModuleSpec | None:
    parent = name.rpartition(".")[0]
    if not parent:
        try:
            return importlib.util.find_spec(name)
        except ValueError:
            return None
    package = _find(parent)
    folders = list(package.submodule_search_locations or ()) if package else []
    # By its last part alone: the full name of a namespace package needs its parent imported.
    return importlib.machinery.PathFinder.find_spec(name.rpartition(".")[2], folders)


def _is_local(found: object) -> bool:
    spec = getattr(found, "__spec__", found)
    if not isinstance(spec, importlib.machinery.ModuleSpec):
        return False
    if spec.name.startswith("prefect_ensemble."):
        return False  # in a clone, flows and tasks lie beside the package
    place = spec.origin or f"{next(iter(spec.submodule_search_locations or ()), '')}/"
    return place != "/" and is_local(place)


def _read(spec: importlib.machinery.ModuleSpec | None) -> Source | None:
    if spec is None:
        return None
    if spec.origin is None:
        folder = next(iter(spec.submodule_search_locations or ()), "")
        return Source(str(Path(folder, "__init__.py")), b"", is_package=True)
    if not spec.origin.endswith(".py"):
        return None
    is_package = spec.submodule_search_locations is not None
    return Source(spec.origin, Path(spec.origin).read_bytes(), is_package)


def _imported_names(name: str, source: Source) -> Iterator[str]:
    package = name if source.is_package else name.rpartition(".")[0]
    for node in _import_statements(source.text):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


@functools.lru_cache(maxsize=256)
def _import_statements(text: bytes) -> list[ast.AST]:
    try:
        nodes = ast.walk(essential_tree(text))
    except SyntaxError:
        return []  # importing it reports the fault, with the place
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]


def essential_tree(text: str | bytes) -> ast.AST:
    """Parse a file, less its docstrings and the part that runs only as a script."""
    tree: ast.Module = parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [statement for statement in node.body if not _is_inert(statement)]
    return tree


def _is_inert(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If) and not statement.orelse:
        return ast.unparse(statement.test) == "__name__ == '__main__'"
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
