"""The files and environment variables that a model names, whether or not it is seen to use them.

Nothing tells of a file that a C library opens. So each text in the model that could be a file's
name is tried in each folder that it names. A formatted text, as in f"rain_{year}.nc", is a pattern.
"""

import ast
import contextlib
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from prefect_ensemble.changes.contents import matches_of
from prefect_ensemble.changes.reach import Reach
from prefect_ensemble.changes.record import Watched
from prefect_ensemble.changes.source import syntax_of
from prefect_ensemble.changes.uses import top_level
from prefect_ensemble.model.bytecode import nested_code
from prefect_ensemble.model.code import Code
from prefect_ensemble.model.places import is_local

_SUFFIX = re.compile(r"\.[A-Za-z]\w*$")
_HOLE = re.compile(r"\{[^{}]*\}|%[-\d.]*[sdifg]")
_WRITER = re.compile(r"to_\w+|save\w*|tofile")
_WRITE_MODE = re.compile(r"[wax][bts]?\+?")
_VARIABLE = re.compile(r"[A-Za-z_]\w*")
_DATASETS = (".zarr", ".parquet")
"""Folders that are read as one file."""
_COMPILED_FORMATS = (
    *(*_DATASETS, ".nc", ".nc4", ".h5", ".hdf5", ".hdf", ".grib", ".grib2", ".grb"),
    *(".tif", ".tiff", ".shp", ".gpkg", ".fits"),
)
"""What C libraries read. A slighter hint is enough for these."""
_SETTINGS = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".nml", ".txt", ".csv")
_WORD = re.compile(r"[^\s'\",;=:\[\]{}]+")
_MOST_FOLDERS, _DEPTH = 100, 4
_MOST_SETTINGS, _SETTINGS_BYTES = 100, 65_536


class Mentions:
    def __init__(self, code: Code, reach: Reach) -> None:
        self.variables: set[str] = set()
        self._uses_home = False
        self._texts, self._patterns, self._outputs = set[str](), set[str](), set[str]()
        self._output_parts = set[str]()  # without a suffix, so each may name a folder of inputs too
        for function in reach.own_functions:
            if tree := syntax_of(function.__code__, id(function.__code__)):
                self._scan(tree, has_run=False)
            else:
                constants = (c for part in nested_code(function.__code__) for c in part.co_consts)
                self._texts.update(each for each in constants if isinstance(each, str))
        for source in code.modules.values():
            for statement in top_level(source.text):
                self._scan(statement, has_run=True)
        self._texts.update(texts_in(reach))

    def files(self, homes: list[str], more: Iterable[str]) -> dict[str, set[str]]:
        """Return the files that exist, by the pattern that names them, or under "" if none does.

        `more` are further texts, such as the values of parameters.
        """
        texts = {each for each in (*self._texts, *more) if _is_fit(each)} - self._outputs
        texts = set(map(os.path.expanduser, texts))
        by_start = defaultdict[str, list[str]](list)
        for text in sorted(texts):
            by_start[text.partition("/")[0]].append(text)
        homes = [*homes, str(Path.home())] if self._uses_home else homes
        folders = _folders(homes, by_start)
        named = {"": {path for each in folders for path in _joined(each, by_start)}}
        named[""] = {path for path in named[""] if Path(path).name not in self._output_parts}
        # As in (folder / "rain").with_suffix(".nc").
        for suffix in texts.intersection(_COMPILED_FORMATS):
            found = (
                Path(each, name) for each in folders for name in matches_of(f"*{suffix}", each)
            )
            named[""].update(str(each) for each in found if each.stem in texts)
        for pattern in self._patterns:
            # Beside the model, a bare *.nc would take in the study's exports and observations.
            is_bare = not pattern.rpartition(".")[0].strip("*/_-")
            named[pattern] = {
                str(Path(folder, name))
                for folder in folders
                for name in matches_of(pattern, folder)
                if not (is_bare and folder in homes) or Path(name).stem in texts
            }
        return {pattern: set(filter(_is_data, paths)) for pattern, paths in named.items()}

    def _scan(self, tree: ast.AST, *, has_run: bool) -> None:
        texts, visible, uses_environment = set[str](), set[str](), False
        for node in ast.walk(tree):
            match node:
                case ast.Constant(str(text)):
                    texts.add(text)
                case ast.Name("environ" | "getenv") | ast.Attribute(_, "environ" | "getenv"):
                    uses_environment = True
                case ast.Attribute(_, "home") | ast.Call(_, [ast.Constant("~")]):
                    self._uses_home = True
                case ast.Call() if _writes(node):
                    for text in map(_template, ast.walk(node)):
                        (self._outputs if _SUFFIX.search(text) else self._output_parts).add(text)
                case ast.Call(ast.Name("open"), [path, *_]):
                    visible.add(_template(path))
            if "\0" in (template := _template(node)) and template not in visible:
                pattern = re.sub("\0+", "*", glob.escape(template)).removeprefix("*/")
                if _is_fit(pattern) and _SUFFIX.search(pattern):
                    self._patterns.update([] if template in self._outputs else [pattern])
        self._texts |= texts
        if uses_environment:
            # What a function reads is seen as it runs, unless it reads a copy of the environment.
            names = list(filter(_VARIABLE.fullmatch, texts))
            prefixes = tuple(each for each in names if each.endswith("_") and each.isupper())
            names += [each for each in os.environ if each.startswith(prefixes)]
            self.variables.update(n for n in names if n in os.environ or (has_run and n.isupper()))


def texts_met(watched: Watched) -> frozenset[str]:
    """Return what a model has met in its runs and may have handed on to a C library.

    That is the values of its variables, and the files that it has found or read the names of.
    """
    names = [*watched.sought, *(name for each in watched.searched.values() for name in each)]
    texts = {str(watched.path_of(name)) for name in names}
    settings = [name for name in watched.files if name.endswith(_SETTINGS)]
    for path in map(watched.path_of, settings[:_MOST_SETTINGS]):
        with contextlib.suppress(OSError), path.open(errors="replace") as file:
            words = _WORD.findall(file.read(_SETTINGS_BYTES))
            texts.update(
                words, (str(path.parent / w) for w in words if w.endswith(_COMPILED_FORMATS))
            )
    values = filter(None, map(os.environ.get, watched.variables))
    return frozenset([*values, *(each for each in texts if each.endswith(_COMPILED_FORMATS))])


def texts_in(reach: Reach) -> set[str]:
    held = (*reach.atoms, *reach.objects)
    return {str(v) for name, v in held if isinstance(v, str | PurePath) and name[:2] != "__"}


def _is_fit(text: str) -> bool:
    return bool(text.strip("/")) and text.isprintable() and len(text) < 1000


def _folders(homes: list[str], by_start: dict[str, list[str]]) -> list[str]:
    """Return the folders that joining the texts leads to, as in HERE.parent / "data" / "2024"."""
    found = dict.fromkeys(homes)
    newest = [*homes, *map(os.path.dirname, homes)]
    for _ in range(_DEPTH):
        joined = dict.fromkeys(path for each in newest for path in _joined(each, by_start))
        newest = [each for each in joined if each not in found and os.path.isdir(each)]  # noqa: PTH112
        newest = newest[: _MOST_FOLDERS - len(found)]
        found |= dict.fromkeys(newest)
    return list(found)


def _joined(folder: str, by_start: dict[str, list[str]]) -> Iterator[str]:
    """Yield the paths that the texts make from a folder, if the folder has their first part."""
    with contextlib.suppress(OSError):
        for start in sorted(by_start.keys() & {*os.listdir(folder), "", ".", ".."}):  # noqa: PTH208
            for text in by_start[start]:
                yield os.path.normpath(Path(folder, text))
                # As in FOLDER + "/rain.nc".
                yield os.path.normpath(f"{folder}/{text}")


def _template(node: ast.AST) -> str:
    """Return the text that an expression makes, with a NUL for each part that is filled in."""
    match node:
        case ast.Constant(str(text)):
            return _HOLE.sub("\0", text)
        case ast.JoinedStr(parts):
            return "".join(_template(each) or "\0" for each in parts)
        case ast.BinOp(left, ast.Add(), right):
            return "".join(_template(each) or "\0" for each in (left, right))
    return ""


def _writes(call: ast.Call) -> bool:
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    modes = [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "mode")]
    if name == "open" and isinstance(call.func, ast.Attribute):
        modes += call.args[:1]  # as in Path(name).open("a")
    is_writer = _WRITER.fullmatch(name) and not any(_inner_calls(call))
    return bool(is_writer or any(_WRITE_MODE.fullmatch(_template(each)) for each in modes))


def _inner_calls(call: ast.Call) -> Iterator[ast.Call]:
    """Yield the calls inside a call, which may read what it writes."""
    return (each for each in ast.walk(call) if isinstance(each, ast.Call) and each is not call)


def _is_data(path: str) -> bool:
    is_file = os.path.isfile(path) or (path.endswith(_DATASETS) and os.path.isdir(path))  # noqa: PTH112, PTH113
    return (
        is_file
        and is_local(path)
        and not path.endswith(".log")
        and not path.startswith(("/proc/", "/sys/", "/dev/"))
    )
