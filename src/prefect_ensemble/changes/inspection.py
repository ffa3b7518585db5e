"""What looking at a loaded model tells, worked out once for all that a run asks about it."""

import functools
from dataclasses import replace

from prefect_ensemble.changes.constants import ValueSummary, constants_of
from prefect_ensemble.changes.mentions import Mentions
from prefect_ensemble.changes.reach import Reach
from prefect_ensemble.changes.scope import Scope
from prefect_ensemble.changes.uses import harmless_names, unsteady_names
from prefect_ensemble.model.code import Code


class Inspection:
    def __init__(self, code: Code, classes: tuple[type, ...], home: str, scope: Scope) -> None:
        self.code, self.home, self.reach = code, home, Reach(classes)
        functions = self.reach.own_functions
        harmless = harmless_names(functions)
        unsteady = unsteady_names(functions, code, scope.ignores_variable)
        self.scope = replace(scope, harmless=harmless, unsteady=unsteady)

    @functools.cached_property
    def mentions(self) -> Mentions:
        return Mentions(self.code, self.reach)

    @functools.cached_property
    def constants(self) -> dict[str, ValueSummary]:
        """A script has none, as the fingerprint has its values and workers get copies of them."""
        return constants_of(self.reach, self.scope, self.home) if self.code.modules else {}
