"""The declaration of an external program, from which its process is made."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.adapters.adapter import (
    HARMLESS,
    Adapted,
    FileAdapter,
    listed,
    make_process,
)
from prefect_ensemble.model.adapters.program.command import Command
from prefect_ensemble.model.adapters.program.launcher import Launcher, Prepare
from prefect_ensemble.model.adapters.program.result_files import ResultFormat, ResultOptions
from prefect_ensemble.model.adapters.program.stepped import SteppedProgram
from prefect_ensemble.model.adapters.program.whole import WholeProgram
from prefect_ensemble.model.adapters.results import Declared, declared_outputs
from prefect_ensemble.model.adapters.workspace.contents import Contents
from prefect_ensemble.model.adapters.workspace.files import Files, inside_folder
from prefect_ensemble.model.adapters.workspace.member_folder import kept_folder
from prefect_ensemble.model.adapters.workspace.templates import template_parameters


@dataclass(frozen=True, eq=False)
class ExternalProgram(FileAdapter):
    """A program that is run for each member, in a folder of its own, and never by a shell.

    Its templates and arguments are Jinja text, in which `{{ name }}` stands for a parameter. A
    member fails if the program's exit code is not 0, or if one of its results is missing.

    Args:
        command: A list of the executable and then its arguments.
        results: The tables, JSON or NetCDF files that it writes. A mapping gives for each file the
            column that labels its rows, or None, or a table's options such as
            `{"index": "t", "skip": 4}`. For any other format it gives a function, which takes the
            file's `Path` and returns what a function model may, or raises to fail the member.
        templates: Text files that are filled in for each member: a list of paths, or a mapping from
            each name in the member's folder to a path.
        files: Files and folders that are copied as they are, given in the same way.
        links: Large files and folders that all members share, given in the same way. They are
            linked into the member's folder, and must not be written to.
        prepare: A function that writes further inputs. Before each start it is called with the
            folder's `Path` and a dict of the parameters' values.
        parameters: A default or `param(...)` for the names that the templates, the arguments and
            `prepare` use.
        restart: Patterns such as `*.rst` for the files from which the program can go on. They are
            kept in the store's checkpoints, and are there at its next start.
        stepped: Run it once for each step of the clock, from `clock_start` to `clock_stop`. The
            `restart` files are then its state, and its results are the snapshot at the step's end.
        outputs: Which results to save, as for `FunctionModel`. By default they are found by running
            it once.
        stdin: A file in the member's folder, to be its standard input.
        environment: Variables to add to its environment.
        time_limit: The seconds after which a start is killed, with all that it started.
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
    links: Files = ()
    prepare: Prepare | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    restart: Sequence[str] = ()
    stepped: bool = False
    outputs: Declared = None
    stdin: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    time_limit: float | None = field(default=None, metadata=HARMLESS)
    keep_in: str | Path | None = field(default=None, metadata=HARMLESS)
    is_program = True

    @property
    def runs_once(self) -> bool:
        """:meta private:"""
        return not self.stepped

    def definition(self) -> dict[str, Any]:
        # Files count by their content, so a project may move.
        moved = {"command": self.command[1:], "templates": None, "files": None}
        # A program that runs in one go gives the same, whether or not it is ever restarted.
        left_out = {"links"} if self.stepped else {"links", "restart"}
        return {k: v for k, v in (super().definition() | moved).items() if k not in left_out}

    def adapt(self) -> Adapted:
        self._check()
        launcher = self._launcher()
        command, contents = launcher.command, launcher.contents
        parameters = template_parameters(
            command.names | contents.names, self.parameters, all_count=self.prepare is not None
        )
        outputs = declared_outputs(self, self.outputs)
        has_labels = any(each.kind == "index" for each in outputs.values())
        awaits_outputs = not outputs or (self.stepped and has_labels)
        functions = (self.prepare, *(form.reader for form in launcher.results.values()))
        process = make_process(
            command.name,
            SteppedProgram if self.stepped else WholeProgram,
            parameters,
            {} if awaits_outputs else outputs,
            _launcher=launcher,
            _declared=outputs if self.stepped else tuple(outputs),
            _awaits_outputs=awaits_outputs,
            _texts=contents.texts,
            _functions=tuple(filter(None, functions)),
        )
        return Adapted(process, command.parts | contents.parts)

    def _launcher(self) -> Launcher:
        home, results = Path(self.folder).absolute(), self.results
        contents = Contents(home, self.templates, self.files, self.links)
        results = results if isinstance(results, Mapping) else dict.fromkeys(listed(results))
        restart = tuple(map(inside_folder, listed(self.restart)))
        for name in (*results, *restart):
            contents.require_unlinked(name)
        return Launcher(
            Command(self.command, self.environment, home, contents, results),
            contents,
            self.prepare,
            {inside_folder(name): ResultFormat.of(each) for name, each in results.items()},
            tuple(declared_outputs(self, self.outputs)),
            restart,
            self.stdin and inside_folder(self.stdin),
            self.time_limit,
            kept_folder(home, self.keep_in),
        )

    def _check(self) -> None:
        if isinstance(self.command, str | Path) or not self.command:
            raise InputError(
                "The command is a list, as no shell reads it. Write it as in "
                "['./model', '--rate', '{{ rate }}']."
            )
        if not self.results:
            raise InputError("results is empty. List the files that it writes.")
        limit = self.time_limit
        if limit is not None and not (isinstance(limit, int | float) and 0 < limit < math.inf):
            raise InputError(f"time_limit cannot be {limit!r}. Give a number of seconds.")
        if self.prepare is not None and not _takes_two(self.prepare):
            raise InputError("prepare must be a function such as def prepare(folder, values).")
        is_listed = isinstance(self.restart, str | list | tuple)
        if not (is_listed and all(map(_is_pattern, listed(self.restart)))):
            raise InputError(f"restart cannot be {self.restart!r}. List patterns such as '*.rst'.")
        if self.stepped and not self.restart:
            raise InputError(
                "Each step of a stepped program would start from the beginning. List the files "
                "that hold its state, as in restart=['state.rst']."
            )


def _takes_two(function: Any) -> bool:
    try:
        inspect.signature(function).bind("folder", "values")
    except (TypeError, ValueError):
        return False
    return True


def _is_pattern(text: object) -> bool:
    parts = Path(text).parts if isinstance(text, str | Path) else ()
    return bool(parts) and all(part == "**" or "**" not in part for part in parts)
