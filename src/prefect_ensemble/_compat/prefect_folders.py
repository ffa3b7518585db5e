"""Prefect does not tell a run whether its code lies in a temporary folder, so the name must."""

import re
from pathlib import Path

# Those of a process worker, of `prefect flow-run execute`, and of `serve`.
_TEMPORARY = re.compile(
    r".*/(tmp\w{8}prefect|prefect-flow-run-\w{8}|runner_storage/[0-9a-f-]{36})", re.DOTALL
)


def temporary_workspace_of(path: Path) -> Path | None:
    """Return the folder above `path` that Prefect will delete, if there is one."""
    return next((each for each in path.parents if _TEMPORARY.fullmatch(each.as_posix())), None)
