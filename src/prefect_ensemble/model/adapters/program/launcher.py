"""One start of a program: filling its folder, running it, and reading what it wrote."""

import copy
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.adapters.program import data_files
from prefect_ensemble.model.adapters.program.command import Command
from prefect_ensemble.model.adapters.program.result_files import ResultFormat, read_results
from prefect_ensemble.model.adapters.results import Result
from prefect_ensemble.model.adapters.workspace.contents import Contents
from prefect_ensemble.model.adapters.workspace.templates import Values
from prefect_ensemble.model.site import Interrupted, Site
from prefect_ensemble.processes.command import log_tail, run_command
from prefect_ensemble.processes.signals import shutting_down
from prefect_ensemble.processes.starts import note_starts

LOG = "program.log"
GRACE_SECONDS = 20.0
"""How long a program that is told to stop may take to write its restart files."""
_LONG_AGO = 1_000_000_000

Prepare = Callable[[Path, Mapping[str, Any]], object]


class ProgramError(Exception):
    """The program failed for one member."""

    failure = ""
    """How it ended, as the end of a sentence."""
    is_general = False
    """Whether it points to the declaration, and so will be every member's."""


@dataclass(frozen=True)
class Launcher:
    command: Command
    contents: Contents
    prepare: Prepare | None
    results: Mapping[str, ResultFormat]
    outputs: tuple[str, ...]
    """Those that were declared."""
    restart: tuple[str, ...]
    stdin: str | None
    time_limit: float | None
    keep_in: Path | None

    def make_ready(self, folder: Path, values: Values, resumed: Collection[str] = ()) -> None:
        """Finish a folder that has its contents. Results in `resumed` need not be written again."""
        for name in self._inherited(folder):
            if name not in resumed:
                # Old results may have come with the files. Their date will show if they are new.
                os.utime(folder / name, (_LONG_AGO, _LONG_AGO))
        if self.prepare:
            self.prepare(folder, copy.deepcopy(values))

    def run(
        self, folder: Path, values: Values, site: Site, attend: Callable[[int], None] | None = None
    ) -> None:
        """Raises ProgramError if the program fails, and Interrupted if the run ends it."""

        def heed(pid: int) -> None:
            if site.must_stop():
                raise Interrupted
            if attend:
                attend(pid)

        words = self.command.words(values, folder)
        self.command.check()
        note_starts()
        with data_files.reporting(self.command.data_files(words)):
            failure = run_command(
                words,
                folder / LOG,
                time_limit=self.time_limit,
                folder=folder,
                environment=self.command.environment(site.cores),
                stdin=folder / self.stdin if self.stdin else None,
                attend=heed if self.restart else None,
                grace=GRACE_SECONDS if self.restart else 0,
            )
        # A queue signals every process of a job, and a program may then end early with code 0.
        if shutting_down.is_set() and (failure or self.restart):
            raise Interrupted
        if failure:
            raise self.error(folder, failure)

    def read(self, folder: Path) -> dict[str, Result]:
        # Neither may have changed under the program, nor by its doing.
        self.command.check()
        self.contents.check_links()
        absent = [name for name in self.results if not (folder / name).exists()]
        absent += [
            f"{name} (only the copy that came with its files is there)"
            for name in self._inherited(folder)
            if (folder / name).stat().st_mtime == _LONG_AGO
        ]
        if absent:
            error = self.error(folder, f"did not write {', '.join(absent)}")
            error.is_general = True  # most likely a name is misspelt
            raise error
        if not (results := read_results(folder, self.results, self.outputs)):
            raise ValueError(
                "No reader returned anything. Return a number, array, dict or Dataset."
            )
        return results

    def error(self, folder: Path, failure: str) -> ProgramError:
        kept = f" Its folder is {folder}." if self.keep_in else ""
        error = ProgramError(f"{self.command.name} {failure}.{kept}\n{log_tail(folder / LOG)}")
        error.failure = failure
        return error

    def conditions(self, folder: Path, values: Values) -> str:
        """Return a digest of what may differ between two starts of a member in one store."""
        named = self.command.data_files(self.command.words(values, folder))
        # Other variables, such as a job's id, differ in every run.
        settings = sorted(each for each in os.environ.items() if re.search("PATH|LICEN", each[0]))
        given = values.digest(), self.time_limit, list(map(os.path.exists, named))
        return digest(repr([given, settings]))

    def _inherited(self, folder: Path) -> list[str]:
        names = (name for name in self.results if name not in self.contents.templates)
        return [name for name in names if (folder / name).is_file()]
