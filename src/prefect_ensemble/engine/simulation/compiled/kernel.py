"""A model's machine code: compiled by the first process that needs it, and then read from disk."""

import contextlib
import functools
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from prefect_ensemble.engine.simulation import accumulators
from prefect_ensemble.engine.simulation.compiled.loop import SINGLE_STAGES, Loop
from prefect_ensemble.engine.simulation.records import CompileError, Fields
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.errors import import_extra
from prefect_ensemble.io.atomic import write_atomically
from prefect_ensemble.io.cache_folder import user_cache
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.machine_code.helpers import OWN_MODULE_PREFIX
from prefect_ensemble.model.machine_code.sources import Sources

CACHE_VARIABLE = "PREFECT_ENSEMBLE_COMPILE_CACHE"
_KEPT_SECONDS = 30 * 86_400


class Kernel:
    """The entries of `loop`, compiled."""

    def __init__(self, spec: SimulationSpec, fields: Fields) -> None:
        numba = import_extra("numba", "numba", "compiled = True")
        sources = Sources(spec.classes)
        self.loop = loop = Loop(spec, fields, sources)
        self.work = 1
        """How many member-steps one call should take. Simulations adjust it as they go."""
        called = [(each.__qualname__, *rest) for each, *rest in loop.functions.values()]
        parts = [sources.digest, loop.text, loop.dtype, list(fields), called, spec.links]
        key = digest(repr([*parts, _own_code(), numba.__version__]))
        if key not in _entries:
            _entries[key] = _compile(key, loop, spec, sources)
        self.entries = _entries[key]


_entries: dict[str, dict[str, Any]] = {}


def _compile(key: str, loop: Loop, spec: SimulationSpec, sources: Sources) -> dict[str, Any]:
    import numba
    from filelock import FileLock

    from prefect_ensemble.engine.simulation.compiled import operations
    from prefect_ensemble.engine.simulation.compiled.semantics.unbound import marker
    from prefect_ensemble.engine.simulation.compiled.translation import Translator

    translate, path = Translator(spec, loop, sources), _folder(key) / "loop.py"
    module = sys.modules[OWN_MODULE_PREFIX + key] = ModuleType(OWN_MODULE_PREFIX + key)
    space = vars(module)
    space |= {n: getattr(operations, n) for n in ("Context", "Date", "detach", "fill", "settle")}
    space |= translate.functions
    space |= {"ndindex": np.ndindex, "mark_unset": marker(lambda: translate.program.doubtful)}
    with FileLock(path.with_suffix(".lock")):
        try:
            if not path.exists():  # so no machine code is kept for a model that is refused
                translate.check_sharing(*_stage_signature(loop))
                write_atomically(path, loop.text.encode())
                _prune(path.parents[1])
            exec(compile(loop.text, path, "exec"), space)
            return {
                name: numba.njit(signature, cache=True, nogil=True)(space[name])
                for name, signature in _signatures(loop).items()
            }
        except Exception:
            if not translate.failures:
                raise
    raise CompileError(
        f"The model cannot be compiled. {translate.failures[0]}\n"
        "Change that line, or remove compiled = True."
    )


def _stage_signature(loop: Loop) -> tuple[Any, Any]:
    """The types of `self` and `ctx`."""
    import numba

    from prefect_ensemble.engine.simulation.compiled.operations import Context, Date

    member = np.zeros(1, loop.dtype)[0]
    now = Date._make([0] * len(Date._fields)) if loop.has_dates else 0.0
    generator = np.random.default_rng(0) if loop.draws else None
    return numba.typeof(member), numba.typeof(Context(now, 0.0, 0, generator, member))


def _signatures(loop: Loop) -> dict[str, tuple[Any, ...]]:
    import numba

    def array(dtype: Any, ndim: int = 1) -> Any:
        return numba.types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C")

    def arrays(names: Any) -> Any:
        kinds = (loop.dtype[loop.keys[name]] for name in names)
        return numba.types.Tuple([array(each.base, each.ndim + 2) for each in kinds])

    members, whole = array(loop.dtype), numba.int64
    generator = numba.typeof(np.random.default_rng(0) if loop.draws else None)
    context = array(float), array(float, 2), generator, array(np.uint64), array(np.uint64)
    outputs = array(np.int64, 2), arrays(loop.snapshots), array(bool)
    return {
        **dict.fromkeys(SINGLE_STAGES, (members, array(np.int64), *context)),
        "diagnose": (members, whole),
        "advance": (members, whole, whole, *context, arrays(loop.fed), *outputs),
    }


def _folder(key: str) -> Path:
    folder = Path(os.environ.get(CACHE_VARIABLE) or user_cache() / "compiled", key)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        folder.touch()
    except OSError as error:
        raise CompileError(
            f"Compiled code cannot be kept in {folder.parent} ({error.strerror}). Name another "
            f"folder in {CACHE_VARIABLE}."
        ) from None
    return folder


def _prune(cache: Path) -> None:
    """Remove what no run has used for a month. The folder may hold other things, which stay."""
    for loop in cache.glob(f"{'[0-9a-f]' * 32}/loop.py"):
        with contextlib.suppress(OSError):  # another run is at it too, or it is another user's
            if time.time() - loop.parent.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(loop.parent)


@functools.cache
def _own_code() -> str:
    files = [*sorted(Path(__file__).parent.rglob("*.py")), Path(accumulators.__file__)]
    return digest(b"".join(file.read_bytes() for file in files))
