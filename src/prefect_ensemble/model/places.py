"""Which files are the user's own, told by where they lie, and what they held when imported."""

import contextlib
import functools
import os
import re
import sys
import sysconfig
from pathlib import Path
from types import FunctionType, ModuleType

_INSTALLED = re.compile(r"/(site-packages|dist-packages|__pycache__|[^/]*\.(dist|egg)-info)/")
_OURS = f"{Path(__file__).parents[1]}/"
_PYTHON = (
    *(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib", "scripts")),
    *(f"{root}/lib/python3" for root in (sys.base_prefix, sys.base_exec_prefix)),
)
_SYSTEM = (
    *("/proc/", "/sys/", "/etc/", "/lib/", "/lib64/", "/bin/", "/System/"),
    *(f"{root}/{part}/" for root in ("/usr", sys.base_prefix) for part in ("lib", "share", "bin")),
)


@functools.lru_cache(maxsize=4096)
def is_local(path: str) -> bool:
    """Tell whether an absolute path lies outside Python and its libraries."""
    is_foreign = path.startswith((_OURS, *_PYTHON)) or _INSTALLED.search(path)
    return path.startswith("/") and not is_foreign


def is_local_data(path: str) -> bool:
    """Tell whether a file is the user's data.

    It is not if it is Python's or the system's, or lies in a hidden folder of the home, where
    libraries keep things.
    """
    hidden = os.path.expanduser("~/.")  # noqa: PTH111
    is_hidden = path.startswith(hidden) and not str(Path.cwd()).startswith(hidden)
    return is_local(path) and not (is_hidden or path.startswith(_SYSTEM))


# With the spec of each module, which a reload replaces.
_texts: dict[str, tuple[object, bytes]] = {}


def note_import(module: ModuleType | None) -> None:
    """Keep the text of a module that is being imported, and of the user's that it has drawn on."""
    if module is None or text_at_import(module) is not None:
        return
    homes = (
        value if type(value) is ModuleType else sys.modules.get(value.__module__)
        for value in list(vars(module).values())
        if type(value) in (ModuleType, FunctionType, type)
    )
    for each in {module, *filter(None, homes)}:
        file, spec = vars(each).get("__file__") or "", vars(each).get("__spec__")
        if spec and file.endswith(".py") and is_local(file) and text_at_import(each) is None:
            with contextlib.suppress(OSError):
                _texts[each.__name__] = spec, Path(file).read_bytes()


def text_at_import(module: ModuleType) -> bytes | None:
    spec, text = _texts.get(module.__name__, (None, None))
    return text if spec is vars(module).get("__spec__") else None
