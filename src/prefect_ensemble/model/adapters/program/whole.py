"""A program that runs each member in one go."""

from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from prefect_ensemble.model.adapters.adapter import parameter_values
from prefect_ensemble.model.adapters.program.handover import Handover
from prefect_ensemble.model.adapters.program.launcher import Launcher
from prefect_ensemble.model.adapters.program.repeats import FailureRecord
from prefect_ensemble.model.adapters.results import OneShot, Result
from prefect_ensemble.model.adapters.workspace.member_folder import MemberFolder
from prefect_ensemble.model.adapters.workspace.templates import Values
from prefect_ensemble.model.context import Context


class WholeProgram(OneShot):
    """An external program."""

    _has_folder = True
    _launcher: ClassVar[Launcher]

    def _run(self, ctx: Context) -> Any:
        values, results = Values(parameter_values(self), ctx), None
        folder = MemberFolder(self._launcher.keep_in, ctx, values.supplied | values)
        try:
            with folder.noting_failure():
                results = self._start(folder.path, values, ctx)
        finally:
            folder.release(is_done=results is not None)
        return results

    def _start(self, folder: Path, values: Values, ctx: Context) -> dict[str, Result]:
        launcher, site = self._launcher, ctx._site
        handover = Handover(site, site.member(ctx._row), values.digest(), folder, launcher.restart)
        launcher.contents.place(folder, values)
        launcher.make_ready(folder, values, resumed=handover.restore())
        conditions = partial(launcher.conditions, folder, values)
        with FailureRecord(ctx).guarding(conditions, handover.has_advanced):
            with handover.during_run():
                launcher.run(folder, values, site, handover.attend)
            return launcher.read(folder)
