"""Turning a thread's events into what the model reads, writes, lists and looks for.

What a C library or another program opens is not seen. For those, `mentions` finds the names.
"""

import contextlib
import glob
import linecache
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Self

from prefect_ensemble.changes.contents import content_of, stamp_of
from prefect_ensemble.changes.observing.callers import Call, call_of_model
from prefect_ensemble.changes.observing.hooks import listening
from prefect_ensemble.changes.observing.ledger import Ledger
from prefect_ensemble.changes.record import VARIABLE, Watched
from prefect_ensemble.changes.scope import Scope
from prefect_ensemble.model.code import Code
from prefect_ensemble.model.places import is_local, is_local_data

_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_QUESTIONS = {"exists", "lexists", "isfile", "isdir", "is_file", "is_dir"}
_MEASURES = {"", "stat", "getsize", "getmtime"}
_NO_FILES = ("/proc/", "/sys/", "/dev/")
_WORD = re.compile(r"""(>\s*)?([^\s'"<>|;&=()`]+)""")
_EXPANDED = re.compile(r"\$\{?([A-Za-z_]\w*)")
_executed: set[str] = set()


class Observer:
    """Notes what a model uses in this thread, and in threads that it starts."""

    def __init__(
        self,
        code: Code | None = None,
        known: Watched | None = None,
        scope: Scope | None = None,
        on_claim: Callable[[str], None] = lambda name: None,
    ) -> None:
        """Without `code`, the model is being loaded."""
        self._modules = {source.path for source in code.modules.values()} if code else set()
        self._is_loading, self._scope = code is None, scope or Scope()
        self.ledger = Ledger(known or Watched(), self._scope.since, on_claim)
        self._variables_seen, self._copiers = set[str](), set[CodeType]()
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(listening(self._notice))
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def settle(self, *, failed: bool) -> None:
        self.ledger.end_member(failed=failed)

    def take_trial(self) -> Watched:
        """Return all that was seen of a run whose results are not kept."""
        self.settle(failed=False)
        seen = self.ledger.take()
        # What changed under it is noted as it is now, and the next run tells whose work that was.
        changed = {path: content_of(Path(path)) for path in self.ledger.changed if path[0] == "/"}
        return seen.but(
            files={path: changed.get(path, each) for path, each in seen.files.items()},
            named={path: changed.get(path, each) for path, each in seen.named.items()},
            suspected=seen.suspected | {path: stamp_of(path) for path in changed},
        )

    def _notice(self, event: str, given: tuple[Any, ...], frame: FrameType) -> None:
        match event:
            case "open":
                self._open(given[0], given[2], frame, is_sought=bool(given[1]))
            case "prefect_ensemble.file":  # an adapter tells what its program reads or writes
                self._use(given[0], given[1], Call([], None))
            case "stat":
                self._ask(given[0], frame)
            case "getenv":
                self._read_variable(given[1], frame)
            case "environ":
                self._copy_environment(frame)
            case "os.putenv" if not self._is_loading and call_of_model(frame):
                self.ledger.claim(VARIABLE + os.fsdecode(given[0]))
            case "exec" if given[0].co_name == "<module>":
                self._execute(given[0].co_filename, frame)
            case "import":  # it has a file only if the module is compiled
                self._open(given[1], os.O_RDONLY, frame)
            case "ctypes.dlopen":
                self._open(given[0], os.O_RDONLY, frame)
            case "sqlite3.connect":
                self._open(given[0], os.O_RDWR, frame)
            case "os.rename":
                self._open(given[1], os.O_WRONLY, frame)
            case "os.remove" if given[1] == -1:
                self._open(given[0], os.O_WRONLY, frame)
            case "os.mkdir":
                self._make_folder(given[0], frame)
            case "subprocess.Popen":
                self._run(given[1], given[2], frame)
            case "os.system":
                self._run(given[0], None, frame)
            case "os.listdir" | "os.scandir":
                self._list(given[0] or ".", frame)
            case "glob.glob/2":
                self._search(given[2] or ".", given[0], frame)
            case "pathlib.Path.glob":
                self._search(given[0], given[1], frame)
            case "pathlib.Path.rglob":
                self._search(given[0], f"**/{given[1]}", frame)

    def _open(self, target: object, flags: int, frame: FrameType, is_sought: bool = False) -> None:
        self._use(target, flags, call_of_model(frame), is_sought)

    def _use(self, target: object, flags: int, call: Call | None, is_sought: bool = False) -> None:
        path = call and _absolute(target)
        if not path or self.ledger.owns(path) or not self._counts(path, call):
            return
        if flags & _WRITES:
            self.ledger.claim(path)
        elif not self._scope.lists(Path(path)):
            self.ledger.read(path, may_write=bool(flags & os.O_RDWR), is_sought=is_sought)

    def _execute(self, file: str, frame: FrameType) -> None:
        is_late = not (self._is_loading or file in self._modules)
        if is_late and is_local(file) and call_of_model(frame):
            _executed.add(file)
        self._open(file, os.O_RDONLY, frame)

    def _ask(self, target: object, frame: FrameType) -> None:
        call = call_of_model(frame)
        if call is None or call.library or not (path := _absolute(target)):
            return
        if call.function in _MEASURES and self._is_news(path, call):
            self.ledger.read(path)
        elif (
            call.function in _QUESTIONS
            and not self.ledger.has("sought", path)
            and self._is_news(path, call)
        ):
            self.ledger.look_for(path, is_awaited=_is_waiting(_caller(call, frame)))

    def _list(self, target: object, frame: FrameType) -> None:
        call = call_of_model(frame)
        if call and call.library is None and not call.is_part_of_a_search:
            self._search(target, "*", frame)

    def _search(self, root: object, pattern: Any, frame: FrameType) -> None:
        if folder := _absolute(root):
            whole = os.path.normpath(Path(glob.escape(folder), os.fsdecode(pattern)))
            if not self.ledger.has("searched", whole) and self._is_news(
                whole, call_of_model(frame)
            ):
                self.ledger.search(whole)

    def _make_folder(self, target: object, frame: FrameType) -> None:
        """Note a new folder, even if it is we who make it, as for a program's member."""
        if (path := _absolute(target)) and not Path(path).exists():
            self.ledger.make_folder(path)
            self._open(path, os.O_WRONLY, frame)

    def _run(self, command: Any, folder: object, frame: FrameType) -> None:
        if not (call := call_of_model(frame)):
            return
        start = _absolute(folder or ".") or "/"
        for argument in map(
            os.fsdecode, command if isinstance(command, list | tuple) else [command]
        ):
            for is_output, word in [("", argument), *_WORD.findall(argument)]:
                path = os.path.normpath(Path(start, word))
                if is_output and self._counts(path, call):
                    self.ledger.claim(path)
                elif is_local_data(path) and self._is_news(path, call):
                    self.ledger.hand_over(path)
            for name in _EXPANDED.findall(argument):
                self._note_variable(name)

    def _read_variable(self, name: object, frame: FrameType) -> None:
        if isinstance(name, str) and name not in self._variables_seen:
            call = call_of_model(frame)
            if call and call.library is None and _caller(call, frame).f_code not in self._copiers:
                self._note_variable(name)

    def _copy_environment(self, frame: FrameType) -> None:
        """Note that a function goes through the whole environment.

        It is not taken to depend on all of it.
        """
        if call := call_of_model(frame):
            self._copiers.add(_caller(call, frame).f_code)

    def _note_variable(self, name: str) -> None:
        if not (self._scope.ignores_variable(name) or self.ledger.owns(VARIABLE + name)):
            self.ledger.read_variable(name)
        if name in os.environ:  # an unset one is forgotten if the member fails
            self._variables_seen.add(name)

    def _is_news(self, path: str, call: Call | None) -> bool:
        is_covered = self.ledger.owns(path) or self._scope.lists(Path(path))
        return not is_covered and self._counts(path, call)

    def _counts(self, path: str, call: Call | None) -> bool:
        """Among the system's files and the hidden ones, count only those that the model gave."""
        if call is None or path in self._modules or path.startswith(_NO_FILES):
            return False
        is_data = is_local_data(path) or (is_local(path) and call.asks_for(path))
        return is_data and not self._scope.ignores_file(Path(path))


def forget_late_imports() -> None:
    """Forget the modules that a model imported as it ran, so that it is seen to read them."""
    for name, module in list(sys.modules.items()) if _executed else ():
        if getattr(module, "__dict__", {}).get("__file__") in _executed and name != "__main__":
            del sys.modules[name]
    _executed.clear()


def _caller(call: Call, frame: FrameType) -> FrameType:
    return (call.helpers[-1].f_back if call.helpers else None) or frame


def _is_waiting(frame: FrameType) -> bool:
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return line.lstrip().startswith("while not ")


def _absolute(target: object) -> str | None:
    is_path = isinstance(target, str | bytes | os.PathLike)
    return os.path.abspath(os.fsdecode(target)) if is_path else None  # type: ignore[arg-type]  # noqa: PTH100
