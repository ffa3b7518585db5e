"""The text of the loop around a model's methods, and the record that it works on.

The loop is written out for each model, so that it does nothing but what that study asks. It holds
only our own names and numbers. Numba also needs a file to keep machine code beside.
"""

import textwrap
from types import FunctionType
from typing import Any

import numpy as np

from prefect_ensemble.engine.simulation.accumulators import ADD
from prefect_ensemble.engine.simulation.records import Fields, UnsuitableModelError, key_of
from prefect_ensemble.engine.simulation.spec import SimulationSpec
from prefect_ensemble.model.machine_code.sources import Sources, undecorated
from prefect_ensemble.model.process import overrides

# Members take each step in turn, a cache-full at a time: the processor overlaps their arithmetic.
_TILE_BYTES, _LARGEST_TILE = 16_384, 64

SINGLE_STAGES = ("initialize", "after_start_from", "finalize")
_SINGLE_STAGE = """\
def {stage}(members, moments, dts, times, rng, words, spare):
    for row in range(len(members)):
        m, t = members[row], moments[row]
{body}


"""
_TEXT = """\
def diagnose(members, wanted):
    for row in range(len(members)):
        m = members[row]
{diagnose}


def advance(members, first, count, dts, times, rng, words, spare, forcing, slots, shots, counts):
{unpack}
    for start in range(0, len(members), {tile}):
        for t in range(len(dts)):
            for row in range(start, min(start + {tile}, len(members))):
                m = members[row]
                if m.step != first + t:
                    continue
{snapshots}
                if m.is_stopped or t == count:
                    continue
{step}
                m.step += 1
"""


class Loop:
    def __init__(self, spec: SimulationSpec, fields: Fields, sources: Sources) -> None:
        self._spec, self.fields = spec, fields
        self.names = sources.names
        self.draws, self.reads_time = "rng" in sources.names, "time" in sources.names
        self.keys = {n: key_of(at, fields) for n, at in spec.addresses.items() if at in fields}
        """The field of each variable that has one."""
        self.forced = [name for name, source in spec.inputs.items() if source.varies_in_time]
        self.perturbed = [each for each in spec.perturbations if each.name in self.keys]
        self.fed = [*self.forced, *(each.name for each in self.perturbed)]
        """The variables that get an array for each step: of forcing, and then of noise."""
        self.snapshots = {
            name: list(spec.snapshot_steps).index(dim)
            for name, dim in spec.outputs.clock_of.items()
            if dim in spec.snapshot_steps
        }
        """The number of the clock, for each output that is saved as snapshots."""
        self.diagnostics = [name for name in self.keys if spec.model.variables[name].compute]
        self.functions: dict[str, tuple[FunctionType, int, int | None]] = {}
        """What the text calls: each function, its process, and which argument is `self`."""
        self.stages: dict[str, list[str]] = {}
        """Which of them run together, in a step and in each of the `SINGLE_STAGES`."""
        self.has_dates = self.reads_time and spec.clock.origin is not None
        self.dtype = np.dtype(self._record(), align=True)
        self.text = self._text()

    def _record(self) -> list[tuple[Any, ...]]:
        record: list[tuple[Any, ...]] = [("step", np.int64), ("is_stopped", bool)]
        record += [("rng", np.uint64, 5)] * self.draws
        record += [(f"case{number}", np.int64) for number in range(len(self.forced))]
        for address, (dtype, shape) in self.fields.items():
            key = key_of(address, self.fields)
            record += [(key, dtype, shape), *[(f"{key}_slot", np.uint64, 2)] * bool(shape)]
        for number, statistic in enumerate(self._spec.outputs.statistics.values()):
            shape = self._shape(statistic.source)
            record += [(f"total{number}", float, shape), (f"tally{number}", float, shape)]
        return record

    def _text(self) -> str:
        spec = self._spec
        step = [
            self._copy(name, f"m.{self.keys[name]}", f"forcing{number}[t, m.case{number}]")
            for number, name in enumerate(self.forced)
        ]
        step += self._hold("before") + self._perturb("forcing") + self._perturb("constant")
        step += self._hold("given") + self._stages("step", spec.stages) + self._restore()
        step += self._perturb("state")
        for number in range(len(spec.outputs.statistics)):
            step += _under(f"if counts[{number}]:", self._accumulate(number))
        snapshots, diagnose = [], []
        for number, (name, clock) in enumerate(self.snapshots.items()):
            take = self._copy(
                name, f"shots{number}[row, slots[t, {clock}]]", f"m.{self.keys[name]}"
            )
            snapshots += _under(f"if slots[t, {clock}] >= 0:", [*self._refresh(name), take])
        for number, name in enumerate(self.diagnostics):
            diagnose += _under(f"if wanted == {number}:", self._refresh(name))
        unpack = [f"forcing{n} = forcing[{n}]" for n in range(len(self.fed))]
        unpack += [f"shots{n} = shots[{n}]" for n in range(len(self.snapshots))]
        return "".join(map(self._single_stage, SINGLE_STAGES)) + _TEXT.format(
            diagnose=_indented(diagnose, 2),
            unpack=_indented(unpack, 1),
            snapshots=_indented(snapshots, 4),
            step=_indented(step, 4),
            tile=min(max(_TILE_BYTES // self.dtype.itemsize, 1), _LARGEST_TILE),
        )

    def _single_stage(self, stage: str) -> str:
        calls = [(n, stage) for n, each in enumerate(self._spec.classes) if overrides(each, stage)]
        body = ["mark_unset(m)"] * (stage == "initialize")
        body += self._stages(stage, calls[::-1] if stage == "finalize" else calls)
        return _SINGLE_STAGE.format(stage=stage, body=_indented(body, 2))

    def _stages(self, name: str, stages: list[tuple[int, str]]) -> list[str]:
        self.stages[name] = [self._method(process, stage) for process, stage in stages]
        if not stages:
            return []
        time = "times[t, 0]"
        if self.has_dates:
            time = f"Date({', '.join(f'int(times[t, {n}])' for n in range(7))})"
        lines = [f"ctx = Context({time}, dts[t], m.step, rng, m)"]
        lines += [f"{method}(m, ctx)" for method in self.stages[name]]
        arrays = [key_of(at, self.fields) for at, field in self.fields.items() if field.shape]
        lines += [f"{key} = detach(m.{key}, m.{key}_slot)" for key in arrays]
        lines += [f"settle(m.{key}, m.{key}_slot, {key})" for key in arrays]
        if not self.draws:
            return lines
        theirs = "words[0], words[1], words[2], words[3], spare[0]"
        own = ", ".join(f"m.rng[{number}]" for number in range(5))
        return [f"{theirs} = {own}", *lines, f"{own} = {theirs}"]

    def _perturb(self, role: str) -> list[str]:
        lines = []
        for number, each in enumerate(self.perturbed, len(self.forced)):
            if each.role != role:
                continue
            key, shape = self.keys[each.name], self._shape(each.name)
            if self.dtype[key].base.kind != "f":
                raise UnsuitableModelError(
                    f"perturb: '{each.name}' is of type {self.dtype[key].base}. Make it a float."
                )
            at = "[at]" if shape else ""
            value = f"m.{key}{at}"
            own = [
                f"{value} = {value} {'*' if each.is_factor else '+'} forcing{number}[t, row]{at}"
            ]
            for sign, limit in zip("<>", each.limits, strict=True):
                if np.isfinite(limit):
                    own += _under(
                        f"if {value} {sign} {float(limit)}:", [f"{value} = {float(limit)}"]
                    )
            lines += _under(f"for at in ndindex({shape}):", own) if shape else own
        return lines

    def _hold(self, label: str) -> list[str]:
        return [
            f"{label}{number} = m.{self.keys[each.name]}" + ".copy()" * bool(self._shape(each.name))
            for number, each in enumerate(self.perturbed)
            if each.role == "constant"
        ]

    def _restore(self) -> list[str]:
        """Take the noise of the constants back, unless the step has set a value of its own."""
        lines = []
        for number, each in enumerate(self.perturbed):
            if each.role == "constant":
                shape = self._shape(each.name)
                at = "[at]" if shape else ""
                value = f"m.{self.keys[each.name]}{at}"
                own = _under(f"if {value} == given{number}{at}:", [f"{value} = before{number}{at}"])
                lines += _under(f"for at in ndindex({shape}):", own) if shape else own
        return lines

    def _accumulate(self, number: int) -> list[str]:
        statistic = list(self._spec.outputs.statistics.values())[number]
        source, add = statistic.source, f"add{number}"
        self.functions[add] = (undecorated(ADD[statistic.method]), 0, None)
        at = "[at]" if self._shape(source) else ""
        running, value = f"m.total{number}{at}, m.tally{number}{at}", f"m.{self.keys[source]}{at}"
        lines = [f"{running} = {add}({running}, float({value}), dts[t], m.step + 1.0)"]
        if at:
            lines = _under(f"for at in ndindex({self._shape(source)}):", lines)
        return [*self._refresh(source), *lines]

    def _refresh(self, name: str) -> list[str]:
        """Bring the field of a diagnostic up to date."""
        if name not in self.diagnostics:
            return []
        value = f"{self._method(*self._spec.addresses[name])}(m)"
        return [self._copy(name, f"m.{self.keys[name]}", value)]

    def _copy(self, name: str, target: str, source: str) -> str:
        return f"fill({target}, {source})" if self._shape(name) else f"{target} = {source}"

    def _method(self, process: int, name: str) -> str:
        label = f"method{len(self.functions)}"
        self.functions[label] = undecorated(getattr(self._spec.classes[process], name)), process, 0
        return label

    def _shape(self, name: str) -> tuple[int, ...]:
        return self.fields[self._spec.addresses[name]].shape


def _under(heading: str, lines: list[str]) -> list[str]:
    return [heading, _indented(lines, 1)]


def _indented(lines: list[str], depth: int) -> str:
    return textwrap.indent("\n".join(lines), "    " * depth)
