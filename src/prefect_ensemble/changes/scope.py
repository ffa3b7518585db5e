"""Which changes count: what a study exempts, and what differs between jobs anyway."""

import functools
import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

# What differs from job to job or from machine to machine, and credentials, which are renewed.
_JOB_VARIABLES = """
    TMP TEMP TMPDIR TEMPDIR SCRATCH *_SCRATCH SCRATCH_* XDG_RUNTIME_DIR XDG_SESSION_* PWD OLDPWD _
    SHLVL HOST HOSTNAME USER LOGNAME PATH TERM COLUMNS LINES DISPLAY SSH_* PYTEST_*
    SLURM_* SLURMD_* SGE_* JOB_* NSLOTS NHOSTS NQUEUES QUEUE PE_HOSTFILE PBS_* LSB_* LSF_* _CONDOR_*
    OMPI_* PMI_* PMIX_* *_NUM_THREADS *_VISIBLE_DEVICES KUBERNETES_* PREFECT_* DASK_*
    AWS_* TOKEN *_TOKEN *SECRET* *PASSWORD* *API_KEY *ACCESS_KEY
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Scope:
    """What one run watches. It travels to the workers."""

    folder: str = "/"
    """The study's folder, at which its relative paths start."""
    listed: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    store: str = ""
    since: float = 0.0
    """The time at which the model was loaded."""
    harmless: frozenset[str] = frozenset()
    """The names through which no member can pass anything on to another."""
    unsteady: frozenset[str] = frozenset()
    """The names whose values are no constants."""

    def ignores(self, name: str) -> bool:
        """Tell whether the study exempts a value, by its own name or by that of its container."""
        names = name, name.partition("[")[0]
        return any(
            each == pattern or fnmatchcase(each, pattern)
            for pattern in self.ignore
            for each in names
        )

    def ignores_variable(self, name: str) -> bool:
        return self.ignores(name) or any(fnmatchcase(name, each) for each in _JOB_VARIABLES)

    def ignores_file(self, path: Path) -> bool:
        """Tell whether a file is the store's, or is exempt by its name, path or folder."""
        if self.store and f"{path}/".startswith((f"{self.store}/", f"{self.store}.")):
            return True
        return self.ignores(path.name) or _lies_in(path, self._ignored_paths)

    def lists(self, path: Path) -> bool:
        """Tell whether `watch.files` covers a file, which then needs no record of its own."""
        return any(
            path.is_relative_to(each) or (path.match(each) and not path.name.startswith("."))
            for each in self._listed_paths
        )

    def locate(self, entry: str) -> str:
        return os.path.normpath(Path(self.folder, os.path.expanduser(entry)))  # noqa: PTH111

    @functools.cached_property
    def _ignored_paths(self) -> list[str]:
        return list(map(self.locate, self.ignore))

    @functools.cached_property
    def _listed_paths(self) -> list[str]:
        return list(map(self.locate, self.listed))


def _lies_in(path: Path, patterns: list[str]) -> bool:
    return any(
        str(place) == pattern or fnmatchcase(str(place), pattern)
        for pattern in patterns
        for place in (path, *path.parents)
    )
