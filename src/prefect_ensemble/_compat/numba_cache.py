"""Numba's cache on disk, and its table of extensions. Numba is imported only when it is needed."""

import contextlib
import functools
import glob
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

CACHING = "numba.core.caching"


def extensions() -> Iterator[tuple[str, FunctionType]]:
    """Yield the name and the code of each function that `overload` and its kin gave to Numba."""
    from numba.core import entrypoints
    from numba.core.typing.templates import builtin_registry

    entrypoints.init_all()
    for template in (*builtin_registry.functions, *builtin_registry.attributes):
        if isinstance(function := getattr(template, "_overload_func", None), FunctionType):
            if function.__qualname__.startswith("register_jitable."):
                function = inspect.getclosurevars(function).nonlocals["fn"]
            yield getattr(template, "_attr", getattr(template.key, "__name__", "")), function


def key_caches(caching: ModuleType, key_of: Callable[[FunctionType], str]) -> None:
    """Make each function that has `cache=True` keep its code in files named by `key_of`.

    With the key in Numba's index instead, two runs could give different code the same file.
    """
    load, save = caching.Cache._load_overload, caching.Cache._save_overload
    if hasattr(load, "__wrapped__"):
        return

    def choose_files(cache: Any) -> str:
        name = f"{cache._impl.filename_base}.key-{key_of(cache._py_func)}"
        stamp = cache._cache_file._source_stamp
        cache._cache_file = caching.IndexDataCacheFile(cache.cache_path, name, stamp)
        return name

    @functools.wraps(load)
    def keyed_load(cache: Any, *arguments: Any) -> Any:
        choose_files(cache)
        return load(cache, *arguments)

    def keyed_save(cache: Any, *arguments: Any) -> None:
        name = choose_files(cache)
        for file in Path(cache.cache_path).glob(f"{glob.escape(cache._impl.filename_base)}.key-*"):
            if not file.name.startswith(name) and file.suffix in (".nbi", ".nbc"):
                with contextlib.suppress(OSError):  # another run is at it too
                    file.unlink()
        save(cache, *arguments)

    caching.Cache._load_overload, caching.Cache._save_overload = keyed_load, keyed_save


def declared_signatures(dispatcher: Any) -> list[Any] | None:
    """Return the types of arguments and results to which the user has confined a function."""
    return None if dispatcher._can_compile else list(dispatcher.nopython_signatures)


def load_again(dispatcher: Any) -> None:
    """Do as `recompile` does, but leave the cache to serve what it has."""
    signatures = declared_signatures(dispatcher) or dispatcher.signatures
    could_compile = dispatcher._can_compile
    dispatcher._make_finalizer()()
    dispatcher._reset_overloads()
    dispatcher._can_compile = True
    try:
        for signature in signatures:
            dispatcher.compile(signature)
    finally:
        dispatcher._can_compile = could_compile
