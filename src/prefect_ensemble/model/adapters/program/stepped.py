"""A program that is started once for each step of the clock, and whose state is its restart files.

Each step has a new folder, into which only those files are carried. So a member that is restored
from a checkpoint finds exactly what one that was never interrupted does.
"""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from prefect_ensemble.model.adapters.adapter import Discoverable, parameter_values
from prefect_ensemble.model.adapters.program import restart
from prefect_ensemble.model.adapters.program.launcher import Launcher
from prefect_ensemble.model.adapters.program.repeats import FailureRecord
from prefect_ensemble.model.adapters.results import Result, take_results
from prefect_ensemble.model.adapters.workspace.member_folder import MemberFolder
from prefect_ensemble.model.adapters.workspace.templates import Values
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.variables import Variable


class SteppedProgram(Discoverable):
    """An external program that runs once for each step."""

    # Slots stay out of checkpoints: each start of a member makes these anew.
    __slots__ = ("_ctx", "_failures", "_folder", "_holder", "_labels", "_names", "_uses_seed")
    _has_folder = True
    _launcher: ClassVar[Launcher]
    _declared: ClassVar[dict[str, Variable]]
    _restart_files: bytes
    """As `restart.pack` gave them. This is the state, and is brought up to date before a save."""
    _saved_by: str | None
    """The store and member that packed them, or None if the program has run since."""

    def initialize(self, ctx: Context) -> None:
        self._ctx, self._labels = ctx, ctx._labels()
        self._failures: FailureRecord | None = None
        self._folder: MemberFolder | None = None
        self._holder: Path | None = None
        """The folder in which the restart files are."""
        self._names: list[str] = []
        self._restart_files, self._saved_by = b"", None
        for name, variable in self._variables.items():
            if variable.kind == "index" and not variable.varies:
                setattr(self, name, np.array(variable.default))

    def step(self, ctx: Context) -> None:
        self._step_to(ctx, ctx.step + 1)

    def finalize(self, ctx: Context) -> None:
        if self._folder:
            shutil.rmtree(self._folder.path / "restored", ignore_errors=True)
            self._folder.release(is_done=ctx.step == len(self._labels) - 1)

    def load_state(self, saved: Any) -> None:
        super().load_state(saved)
        self._unpack()

    def after_start_from(self, ctx: Context) -> None:
        self._unpack()

    def _before_save(self) -> None:
        site = self._ctx._site
        # Large files last only as long as the checkpoints of the member that saved them.
        saver = f"{site.store_id}/{site.member(self._ctx._row)}"
        if self._holder and self._saved_by != saver:
            self._restart_files = restart.pack(self._holder, self._names, site.shelf)
            self._saved_by = saver

    @classmethod
    def _why_not_assignable(cls, name: str) -> str | None:
        if cls._variables[name].kind == "param":
            return None
        return "the program goes on from its restart files, and not from its results."

    def _discover(self, ctx: Context) -> dict[str, Variable]:
        self.initialize(ctx)
        try:
            with self._member_folder().noting_failure():
                results = self._advance(ctx, 1)
        finally:
            self.finalize(ctx)
        found = self._declared or {name: each.variable for name, each in results.items()}
        for name in found.keys() - results.keys():
            raise ValueError(f"The program gave {', '.join(results)}, but no '{name}'.")
        # The labels are needed before the first step, which is the first to give them.
        return {
            name: replace(each, default=results[name].value) if each.kind == "index" else each
            for name, each in found.items()
        }

    def _step_to(self, ctx: Context, end: int) -> None:
        with self._member_folder().noting_failure():
            results = self._advance(ctx, end)
            for name, result in results.items():
                self._require_same_labels(name, result.value)
            take_results(self, results, bool(self._declared))

    def _advance(self, ctx: Context, end: int) -> dict[str, Result]:
        """Run the program from `ctx.time` to the clock's label number `end`."""
        stop = self._labels[end : end + 1].tolist()[0]
        launcher, values = self._launcher, Values(parameter_values(self), ctx, stop)
        folder = self._new_folder(f"step-{ctx.step}")
        launcher.contents.place(folder, values)
        if self._holder:
            is_record = self._member_folder().is_kept and self._holder.name != "restored"
            restart.carry(self._holder, self._names, folder, keep=is_record)
        self._holder, self._saved_by = folder, None
        launcher.make_ready(folder, values)
        self._failures = self._failures or FailureRecord(ctx)
        with self._failures.guarding(partial(launcher.conditions, folder, values)):
            launcher.run(folder, values, ctx._site)
            results = launcher.read(folder)
            self._names = restart.find(folder, launcher.restart)
            if not self._names:
                patterns = " or ".join(launcher.restart)
                raise launcher.error(folder, f"left no restart file {patterns} for its next step")
        self._uses_seed = "member_seed" in values.looked_up
        return _at_the_end(results)

    def _unpack(self) -> None:
        if self._holder and not self._member_folder().is_kept:
            shutil.rmtree(self._holder)
        self._holder, self._names = None, []
        if self._restart_files:
            self._holder = self._new_folder("restored")
            self._names = restart.unpack(self._restart_files, self._holder, self._ctx._site)

    def _member_folder(self) -> MemberFolder:
        if self._folder is None:
            values = parameter_values(self)
            self._folder = MemberFolder(self._launcher.keep_in, self._ctx, values, empty=False)
        return self._folder

    def _new_folder(self, name: str) -> Path:
        folder = self._member_folder().path / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder

    def _require_same_labels(self, name: str, labels: Any) -> None:
        variable = self._variables.get(name)
        is_fixed = variable and variable.kind == "index" and not variable.varies
        if is_fixed and not np.array_equal(labels, getattr(self, name)):
            raise ValueError(
                f"The labels of '{name}' differ from those of another step or member. If each "
                f"member has its own, add varying_indexes=['{name}']."
            )


def _at_the_end(results: dict[str, Result]) -> dict[str, Result]:
    """Keep the last of any times that the program reports within its step.

    Whole numbers become floats, since the snapshot before the first step is NaN.
    """
    last = {}
    for name, (value, variable) in results.items():
        dims = variable.dims[0] if variable.dims else ()
        if "time" in dims:
            value = np.take(value, -1, dims.index("time"))
            variable = replace(variable, dims=(tuple(dim for dim in dims if dim != "time"),))
        if variable.kind != "index" and np.asarray(value).dtype.kind in "biu":
            value = np.asarray(value, float)
        if name != "time":
            last[name] = Result(value, variable)
    return last
