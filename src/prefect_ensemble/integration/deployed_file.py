"""Finding the study that a deployable flow is made of."""

import os
import sys
import traceback
from pathlib import Path

from prefect_ensemble.study.study import Study


def source_of(study: Study | str | os.PathLike[str]) -> Study | Path:
    """Look for a relative path in the working folder, and then beside the caller's own file.

    `flow.from_source` imports that file from its copy of the code, and stays in the working folder.
    """
    if isinstance(study, Study):
        return study
    path = Path(study).expanduser()
    modules = (frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe()))
    caller = next(m for m in modules if not m.get("__name__", "").startswith("prefect_ensemble."))
    beside = Path(caller.get("__file__", "")).parent / path
    return (beside if beside.exists() and not path.exists() else path).absolute()
