"""External programs: input files in, result files out."""

import math
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from prefect_ensemble.errors import InputError
from prefect_ensemble.format import Kind, Part
from prefect_ensemble.model.adapters.adapter import (
    HARMLESS,
    Adapted,
    Adapter,
    listed,
    make_process,
    parameter_values,
)
from prefect_ensemble.model.adapters.program.result_files import (
    ResultFormat,
    ResultOptions,
    read_results,
)
from prefect_ensemble.model.adapters.results import Declared, OneShot, declared_outputs
from prefect_ensemble.model.adapters.workspace.folders import (
    Files,
    PinnedFile,
    Template,
    Workspace,
    inside_folder,
    template_parameters,
    template_values,
)
from prefect_ensemble.model.context import Context
from prefect_ensemble.processes.command import log_tail, run_command

LOG = "program.log"
_LONG_AGO = 1_000_000_000


class ProgramError(Exception):
    """The program failed for one member."""


@dataclass(frozen=True, eq=False)
class ExternalProgram(Adapter):
    """A program that is run once for each member, in a folder of its own, and never by a shell.

    Its templates and arguments are Jinja text, in which `{{ name }}` stands for a parameter. A
    member fails if the program's exit code is not 0, or if one of its results is missing.

    Args:
        command: A list of the executable and then its arguments.
        results: The tables, JSON or NetCDF files that it writes. A mapping gives for each file the
            column that labels its rows, or None, or a table's options such as
            `{"index": "t", "skip": 4}`.
        templates: Text files that are filled in for each member: a list of paths, or a mapping from
            each name in the member's folder to a path.
        files: Files and folders that are copied as they are, given in the same way.
        parameters: A default or `param(...)` for names that the templates and arguments use.
        outputs: Which results to save, as for `FunctionModel`. By default they are found by running
            it once.
        stdin: A file in the member's folder, to be its standard input.
        environment: Variables to add to its environment.
        time_limit: The seconds after which it is killed, with all that it started.
        keep_in: Make the members' folders here, and keep them. By default they are temporary.
        varying_indexes: The dimensions whose labels may differ between members.
        folder: Where relative paths start. By default that is beside the file that declares it.

    Example:
        Here `cp` stands in for a solver that reads one file and writes another.

        >>> from pathlib import Path
        >>> from prefect_ensemble import ExternalProgram, Study, simulate
        >>> _ = Path("in.json").write_text('{"area": {{ side * side }}}')
        >>> command = ["cp", "in.json", "out.json"]
        >>> model = ExternalProgram(command, templates=["in.json"], results=["out.json"])
        >>> simulate(Study(model=model, sweep={"side": [0.5, 1.5]})).area.values
        array([0.25, 2.25])
    """

    command: Sequence[str | Path]
    _: KW_ONLY
    results: Sequence[str] | Mapping[str, ResultOptions]
    templates: Files = ()
    files: Files = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    outputs: Declared = None
    stdin: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    time_limit: float | None = field(default=None, metadata=HARMLESS)
    keep_in: str | Path | None = field(default=None, metadata=HARMLESS)
    runs_once = True

    def definition(self) -> dict[str, Any]:
        # Files count by their content, so a project may move.
        moved = {"command": self.command[1:], "templates": None, "files": None}
        return super().definition() | moved

    def adapt(self) -> Adapted:
        self._check()
        folder = Path(self.folder).absolute()
        executable = PinnedFile.pin(_find_executable(str(self.command[0]), folder))
        arguments = [
            Template.parse(str(each), f"The argument '{each}'") for each in self.command[1:]
        ]
        workspace = Workspace(folder, self.templates, self.files, self.keep_in)
        used = workspace.names.union(*(each.names for each in arguments))
        results = self.results
        results = results if isinstance(results, Mapping) else dict.fromkeys(listed(results))
        outputs = declared_outputs(self, self.outputs)
        process = make_process(
            executable.path.name,
            _Program,
            template_parameters(used, self.parameters),
            outputs,
            _options=self,
            _executable=executable,
            _arguments=arguments,
            _workspace=workspace,
            _used=used,
            _results={inside_folder(name): column for name, column in results.items()},
            _declared=tuple(outputs),
            _awaits_outputs=not outputs,
        )
        parts = {Part(Kind.PROGRAM, executable.path.name): executable.digest}
        return Adapted(process, parts | workspace.parts)

    def _check(self) -> None:
        if isinstance(self.command, str | Path) or not self.command:
            raise InputError(
                "The command is a list, as no shell reads it. Write it as in "
                "['./model', '--rate', '{{ rate }}']."
            )
        if not self.results:
            raise InputError("results is empty. List the files that it writes.")
        for options in self.results.values() if isinstance(self.results, Mapping) else ():
            ResultFormat.of(options)
        limit = self.time_limit
        if limit is not None and not (isinstance(limit, int | float) and 0 < limit < math.inf):
            raise InputError(f"time_limit cannot be {limit!r}. Give a number of seconds.")
        if self.stdin:
            inside_folder(self.stdin)


class _Program(OneShot):
    """An external program."""

    _options: ClassVar[ExternalProgram]
    _executable: ClassVar[PinnedFile]
    _arguments: ClassVar[list[Template]]
    _workspace: ClassVar[Workspace]
    _used: ClassVar[set[str]]
    _results: ClassVar[dict[str, ResultOptions]]

    def _run(self, ctx: Context) -> Any:
        values, options = template_values(parameter_values(self), self._used, ctx), self._options
        command = [str(self._executable.checked()), *(a.fill(values) for a in self._arguments)]
        folder = self._workspace.create(values)
        try:
            copied = self._backdate_copies(folder)
            failure = run_command(
                command,
                folder / LOG,
                time_limit=options.time_limit,
                folder=folder,
                environment={name: str(value) for name, value in options.environment.items()},
                stdin=folder / options.stdin if options.stdin else None,
            )
            absent = [name for name in self._results if not (folder / name).is_file()]
            absent += [
                f"{name} (only the copy that came with its files is there)"
                for name in copied
                if name not in absent and (folder / name).stat().st_mtime == _LONG_AGO
            ]
            if failure or absent:
                failure = failure or f"did not write {', '.join(absent)}"
                kept = f" Its folder is {folder}." if self._workspace.is_kept else ""
                name = self._executable.path.name
                raise ProgramError(f"{name} {failure}.{kept}\n{log_tail(folder / LOG)}")
            return read_results(folder, self._results)
        finally:
            self._workspace.release(folder)

    def _backdate_copies(self, folder: Path) -> list[str]:
        """Old results may have come with the files. Their date will show if they were written."""
        names = (name for name in self._results if name not in self._workspace.templates)
        copied = [name for name in names if (folder / name).is_file()]
        for name in copied:
            os.utime(folder / name, (_LONG_AGO, _LONG_AGO))
        return copied


def _find_executable(name: str, folder: Path) -> Path:
    beside = folder / Path(name).expanduser()
    if os.sep not in name and (found := shutil.which(name)):
        return Path(found).absolute()
    if not beside.is_file():
        also = "" if os.sep in name else ", nor one of that name on the PATH"
        raise InputError(f"There is no program {beside}{also}. Build it, or correct the command.")
    if not os.access(beside, os.X_OK):
        raise InputError(f"{beside} is not executable. Run chmod +x on it.")
    return beside
