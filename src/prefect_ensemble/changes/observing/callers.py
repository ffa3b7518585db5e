"""Telling from the call stack whether the model wanted something, or a library, or we did."""

import inspect
import os
from dataclasses import dataclass
from types import FrameType

from prefect_ensemble.model.places import is_local

# These act for whoever calls them.
_HELPERS = {"os", "posixpath", "genericpath", "pathlib", "glob", "collections", "_collections_abc"}
_SOURCE_READERS = {"linecache", "inspect", "tokenize"}
# Ours, but they call an installed model directly.
_RUNNERS = tuple(
    f"prefect_ensemble.{name}"
    for name in ("engine.simulation.", "engine.running.", "model.adapters.", "model.code")
)
_STANDARD = os.path.dirname(os.__file__)  # noqa: PTH120


@dataclass(frozen=True)
class Call:
    """A call that was made while the model ran, by it or on its behalf."""

    helpers: list[FrameType]
    """The frames of Python's own path functions that it went through, innermost first."""
    library: FrameType | None
    """The function of a library that the model called, unless the model made the call itself."""

    @property
    def is_part_of_a_search(self) -> bool:
        return any(
            _package(each) == "glob" or each.f_code.co_name in ("glob", "rglob")
            for each in self.helpers
        )

    @property
    def function(self) -> str:
        """The name of the path function that was called, if any."""
        return self.helpers[-1].f_code.co_name if self.helpers else ""

    def asks_for(self, path: str) -> bool:
        """Tell whether the model gave this path, as against a library wanting its own settings."""
        if self.library is None:
            return True
        names, stars, keywords, values = inspect.getargvalues(self.library)
        given = [values.get(name or "") for name in (*names, stars, keywords)]
        given += [item for each in given if type(each) is tuple for item in each]
        given += [item for each in given if type(each) is dict for item in each.values()]
        return any(
            os.path.abspath(os.path.expanduser(each)) == path  # noqa: PTH100, PTH111
            for each in given
            if isinstance(each, str | os.PathLike)
        )


def call_of_model(frame: FrameType | None) -> Call | None:
    """Describe the call that `frame` is making, or return None if it is not the model's."""
    helpers, others = list[FrameType](), list[FrameType]()
    while frame:
        module, code = frame.f_globals.get("__name__") or "", frame.f_code
        if module == "__main__" or module.startswith("prefect_ensemble.gallery."):
            break
        if module.startswith("prefect_ensemble."):
            runs_model = module.startswith(_RUNNERS) and code.co_name != "<module>"
            return _of_installed_model(helpers, others) if runs_model else None
        if is_local(code.co_filename):
            break
        is_import = code.co_name == "<module>" and not code.co_filename.startswith("<")
        if is_import or module in _SOURCE_READERS:
            return None  # what a library reads on import is its own
        (helpers if _package(frame) in _HELPERS and not others else others).append(frame)
        frame = frame.f_back
    return Call(helpers, others[-1] if others else None)


def _of_installed_model(helpers: list[FrameType], others: list[FrameType]) -> Call | None:
    """Take the package that we called for the model."""
    packages = [_package(each) for each in others if not _is_standard(each)]
    if not packages:
        return None
    first = next(n for n, each in enumerate(others) if _package(each) == packages[-1])
    return Call(helpers, others[first - 1] if first else None)


def _is_standard(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith(("<", _STANDARD)) and "-packages/" not in file


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
