"""A few interpreted steps of one member, which show the type and shape of every attribute."""

from typing import Any

import numpy as np

from prefect_ensemble.engine.simulation.cohort import Cohort
from prefect_ensemble.engine.simulation.plain import PlainSimulation
from prefect_ensemble.engine.simulation.records import Address, CompileError, Field

STEPS = 3
LONGEST_TEXT = 32


class Trial:
    def __init__(self, cohort: Cohort) -> None:
        spec = self._spec = cohort.spec
        self.fields: dict[Address, Field] = {}
        for name in (n for n, each in cohort.members.columns.items() if each.dtype.hasobject):
            raise CompileError(f"In a compiled model '{name}' cannot be both text and numbers.")
        self._simulation = simulation = PlainSimulation(cohort, [0])
        self._others: set[Address] = set()
        try:
            self._look()
            simulation.initialize()
            self._look()
            self._refuse_unset()
            while not simulation.has_reached(min(STEPS, spec.clock.steps)):
                simulation.run_to(simulation.step + 1)
                self._look()
            for name in spec.outputs.sources:
                if spec.model.variables[name].compute:
                    self._note(spec.addresses[name], simulation.reader(name)())
            simulation.finalize()
            self._look()
        finally:
            simulation.abandon()
        self._complete()

    def _attributes(self) -> list[tuple[Address, Any]]:
        processes = enumerate(self._simulation.processes)
        return [((n, name), value) for n, each in processes for name, value in vars(each).items()]

    def _look(self) -> None:
        for address, value in self._attributes():
            self._note(address, value)

    def _note(self, address: Address, value: Any) -> None:
        variable = self._spec.classes[address[0]]._variables.get(address[1])
        if isinstance(value, str) and variable and variable.kind == "param":
            self.fields[address] = Field(np.dtype(f"U{LONGEST_TEXT}"), ())
            return
        is_plain = type(value) is np.ndarray or isinstance(
            value, int | float | complex | np.generic
        )
        if not is_plain or np.asarray(value).dtype.kind not in "biufc":
            self._others.add(address)
            return
        seen = Field(np.asarray(value).dtype, np.shape(value))
        known = self.fields.get(address, seen)
        if known.shape != seen.shape:
            raise CompileError(
                f"The model cannot be compiled. '{address[1]}' changes its shape from "
                f"{known.shape} to {seen.shape}. Give it one shape, or remove compiled = True."
            )
        dtype = np.result_type(known.dtype, seen.dtype)
        if variable and not seen.shape and variable.type in (int, float, complex):
            dtype = np.result_type(dtype, variable.type)
        if variable and variable.compute and dtype.kind in "iu":
            # Nothing checks what a diagnostic returns later on, so it gets the room for a float.
            dtype = np.dtype(float)
        self.fields[address] = Field(dtype, seen.shape)

    def _refuse_unset(self) -> None:
        """A record has no way to mark an integer or a boolean as missing."""
        for name, dim in self._spec.outputs.clock_of.items():
            variable = self._spec.outputs.variables[name]
            is_whole = variable.kind == "state" and variable.type in (int, bool)
            if dim and is_whole and self._spec.addresses[name] not in self.fields:
                raise CompileError(
                    f"'{name}' has no value at the start. Give it one in initialize."
                )

    def _complete(self) -> None:
        spec = self._spec
        for name, variable in spec.model.variables.items():
            address = spec.addresses[name]
            is_scalar = variable.type in (float, None) and not variable.dims
            if variable.kind == "state" and is_scalar and address not in self._others:
                self.fields.setdefault(address, Field(np.dtype(float), ()))
        for name in [*spec.outputs.sources, *spec.inputs]:
            if spec.addresses[name] not in self.fields:
                raise CompileError(
                    f"The model cannot be compiled. '{name}' must hold a number or a NumPy array "
                    "of numbers. Give it one in initialize, or remove compiled = True."
                )
        self.fields = dict(sorted(self.fields.items()))
