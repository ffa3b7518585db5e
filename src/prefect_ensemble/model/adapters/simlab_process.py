"""Stepping an xarray-simlab model as its own runner would.

After every stage the model's state is mirrored in the attributes of one Process. Snapshots and
checkpoints then work as for any other: the live model, with its native parts, is never pickled.
"""

import datetime
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from prefect_ensemble._compat.xsimlab import grouped_hooks, state_key
from prefect_ensemble.model.adapters.adapter import seed_global_generator
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.process import Process
from prefect_ensemble.model.values import is_scalar

Key = tuple[str, str]
"""A process's name, and one of its variables."""

BATCH_PARAMETERS = {"batch": "runtime__batch", "batch_size": "runtime__batch_size"}
_RANDOM_STATE = "global random state"
_OF_THE_STEP = ("step", "step_start", "step_end", "step_delta")


class Runtime(Mapping[str, Any]):
    """The runtime context. Lazy, as a model that never asks for the end can outlast it."""

    def __init__(self, ctx: Context, batch: Mapping[str, int], integers: bool) -> None:
        self._ctx, self._number = ctx, np.int64 if integers else np.float64
        self._known = {**batch, "sim_start": self._time(ctx.time), **dict.fromkeys(_OF_THE_STEP, 0)}

    def begin_step(self) -> None:
        ctx = self._ctx
        start = self._time(ctx.time)
        if isinstance(ctx.time, float):
            end, delta = self._time(ctx.time + ctx.dt), self._number(ctx.dt)
        else:
            end = self._time(self._labels[ctx.step + 1])
            delta = end - start
        self._known.update(step=ctx.step, step_start=start, step_end=end, step_delta=delta)

    def __getitem__(self, key: str) -> Any:
        if key == "sim_end":
            return self._time(self._clock[-1])
        return np.int64(len(self._clock) - 1) if key == "nsteps" else self._known[key]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._known, "sim_end", "nsteps"])

    def __len__(self) -> int:
        return len(self._known) + 2

    @cached_property
    def _clock(self) -> Any:
        return self._ctx.clock

    @cached_property
    def _labels(self) -> Any:
        """For the end of a step, which unlike `ctx.clock` is the same on a longer clock."""
        return self._ctx._labels()

    def _time(self, label: Any) -> Any:
        if isinstance(label, datetime.datetime):
            return np.datetime64(label, "ns" if 1678 <= label.year < 2262 else "s")
        if not isinstance(label, float):
            return label
        if self._number(label) != label:
            raise ValueError(f"The time {label} is not an integer. Set integer_clock=False.")
        return self._number(label)


class SimlabProcess(Process):
    __slots__ = ("_execute", "_live", "_outer_random", "_runtime", "_skips_rest", "_unsent")
    _snapshot_within_step = _keeps_global_generator = True
    _classes: ClassVar[dict[str, type]]
    _inputs: ClassVar[dict[str, Key]]
    _keys: ClassVar[dict[str, Key]]
    _hooks: ClassVar[list[Any]]
    _validate: ClassVar[str | None]
    _integer_clock: ClassVar[bool]

    def __init__(self) -> None:
        self._unsent: dict[Key, Any] = {}
        self._execute: Any = None

    def __setattr__(self, name: str, value: Any) -> None:
        """Take an input from the engine or, with `start_from`, the state that is taken over."""
        if name in self._inputs:
            self._unsent[self._inputs[name]] = value
        elif name != _RANDOM_STATE:
            super().__setattr__(name, value)
            self._restore(name, value)

    def initialize(self, ctx: Context) -> None:
        import xsimlab

        live = self._live = xsimlab.Model(self._classes)
        for name, process in live.items():
            # A bound method in the state must come back bound to the live process, not to a copy.
            process.__reduce_ex__ = partial(_as_reference, self, name)
        batch = {key: getattr(self, name, -1) for key, name in BATCH_PARAMETERS.items()}
        self._runtime = Runtime(ctx, batch, self._integer_clock)
        self._send_inputs(ignore_static=True)
        self._outer_random = seed_global_generator(ctx)
        self._execute = partial(
            live.execute,
            runtime_context=self._runtime,
            hooks=grouped_hooks(self._hooks),
            validate=self._validate == "all",
        )
        self._execute("initialize")
        # No snapshot is of this moment, and variables often have another shape until they step.
        self._mirror({name: key for name, key in self._keys.items() if key in live.index_vars})
        self._mirror({n: key for n, key in self._inputs.items() if not is_scalar(live.state[key])})
        self._mirror_hidden()

    def step(self, ctx: Context) -> None:
        self._runtime.begin_step()
        if self._unsent:
            self._send_inputs(ignore_static=False)
        signal = self._execute("run_step").name
        self._skips_rest = signal in ("CONTINUE", "BREAK")
        if signal == "BREAK":
            ctx.stop()
        self._mirror(self._inputs | self._keys)

    def after_step(self, ctx: Context) -> None:
        if not self._skips_rest and self._execute("finalize_step").name == "BREAK":
            ctx.stop()
        self._mirror(self._inputs | self._keys)
        self._mirror_hidden()

    def finalize(self, ctx: Context) -> None:
        if self._execute is None:
            return
        # End-only outputs are from before this stage, which may change arrays or free their memory.
        for name, value in vars(self).items():
            if name in self._variables and isinstance(value, np.ndarray):
                vars(self)[name] = value.copy()
        try:
            self._execute("finalize")
        finally:
            np.random.set_state(self._outer_random)
        self._mirror({name: key for name, key in self._keys.items() if name not in vars(self)})

    def load_state(self, saved: Any) -> None:
        # The engine has just set the inputs again. Left for the next step, they would undo this.
        self._send_inputs(ignore_static=True)
        vars(self).update(saved)
        for name, value in saved.items():
            self._restore(name, value)
        np.random.set_state(saved[_RANDOM_STATE])

    def read(self, key: Key) -> Any:
        process = self._live[key[0]]
        source = state_key(process, key[1])
        try:
            return self._live.state.get(source) if source else getattr(process, key[1])
        except KeyError as error:
            if error.args[:1] and error.args[0] in self._live.cache:
                raise AttributeError(f"'{'__'.join(error.args[0])}' has no value yet.") from error
            raise

    def _send_inputs(self, *, ignore_static: bool) -> None:
        unsent, self._unsent = self._unsent, {}
        self._live.update_state(unsent, validate=bool(self._validate), ignore_static=ignore_static)

    def _mirror(self, keys: Mapping[str, Key]) -> None:
        state = self._live.state
        vars(self).update({name: state[key] for name, key in keys.items() if key in state})

    def _mirror_hidden(self) -> None:
        """Copy what only checkpoints need to attributes, under names that no variable can have."""
        mirror, live = vars(self), self._live
        for key, value in live.state.items():
            metadata = live.cache[key]["metadata"]
            # An input that the model changes is state too, which `start_from` must take over.
            is_changed_input = metadata["intent"].value == "inout" and key in live.input_vars
            if is_changed_input or metadata["var_type"].value == "object":
                mirror[":".join(key)] = value
        for name, process in live.items():
            for attribute, value in vars(process).items():
                if not attribute.startswith("__"):
                    mirror[f"{name}.{attribute}"] = value
        mirror[_RANDOM_STATE] = np.random.get_state()

    def _restore(self, name: str, value: Any) -> None:
        if key := self._keys.get(name) or self._inputs.get(name):
            self._live.state[key] = value
        elif ":" in name:
            self._live.state[tuple(name.split(":"))] = value
        elif "." in name:
            process, _, attribute = name.rpartition(".")
            vars(self._live[process])[attribute] = value


def live_process(owner: SimlabProcess, name: str) -> Any:
    """Checkpoints refer to this function by its name and module."""
    return owner._live[name]


def _as_reference(owner: SimlabProcess, name: str, protocol: int) -> tuple[Any, ...]:
    return live_process, (owner, name)
