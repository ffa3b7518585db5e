"""What a scenario takes over from its spin-up, and what is its own."""

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import InputError, Model, Process, Study, index, param, simulate, state
from tests.support import clock, run

LATER = {"start": 4, "stop": 6, "step": 1}


def scenario(folder, model, spin_up=None, **keys):
    run(Study(**{"model": model, "clock": clock(4)} | (spin_up or {})), folder / "spin.zarr")
    return simulate(Study(model=model, clock=LATER, start_from=folder / "spin.zarr", **keys))


class Column(Process):
    weights: np.ndarray = param(np.ones(2), dims="layer")
    rain: float = param(1.0)
    length: float = param(1.0)
    x: np.ndarray = index()
    mass: float = state()
    noise: float = state()

    def initialize(self, ctx):
        self.x, self.mass = np.linspace(0, self.length, 3), 0.0
        self.gain, self.generator = self.weights.sum() * self.rain, ctx.rng.spawn(1)[0]

    def step(self, ctx):
        self.mass, self.noise = self.mass + self.gain, self.generator.normal()


def test_what_initialize_derives_follows_the_new_arrays_inputs_and_generator(tmp_path):
    old = {"parameters": {"rain": xr.DataArray([3, 0, 0, 0], {"time": range(4)})}}
    new = {"weights": [50, 50], "rain": 1, "length": 10}
    found = scenario(tmp_path, Column, old, parameters=new, replicates=3)
    assert found.mass.values.tolist() == [[24, 124, 224]] * 3
    assert found.x.values.tolist() == [0, 5, 10]
    assert len(set(found.noise.values[:, -1])) == 3


class Delays(Process):
    vectorized = True
    k: float = param(1.0)
    x: np.ndarray = state(dims="z")
    notes: list = state()

    def initialize(self, ctx):
        self.x = np.zeros((len(self.k), 3))
        self.top, self.bottom = self.x[:, 0], self.x[:, 2]
        self.queue = {"past": [0 * self.k, 0 * self.k]}
        self.notes, self.extra = [[] for _ in self.k], 0 * self.k

    def step(self, ctx):
        self.queue["past"].append(self.top + self.k)
        self.top[:] = self.queue["past"].pop(0)
        self.extra = self.extra + (self.k < 5)
        self.bottom += (self.k + self.extra) * (ctx.time >= 4)
        for notes, k in zip(self.notes, self.k, strict=True):
            notes.append(k)


@pytest.mark.parametrize("batch_size", [None, 2, 1])
def test_vectorized_members_take_their_own_rows_in_views_and_containers(tmp_path, batch_size):
    old = {"sweep": {"k": [1, 10, 100]}, "batch_size": batch_size}
    found = scenario(tmp_path, Delays, old, sweep={"k": [100, 1]})
    straight = simulate(Study(model=Delays, clock=clock(6), sweep={"k": [100, 1]}))
    for name in ("x", "notes"):
        np.testing.assert_array_equal(found[name], straight[name].sel(time=found.time))


class Tank(Process):
    water: float = state()

    def initialize(self, ctx):
        self.water = 0.0

    def step(self, ctx):
        self.water += 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (Model(soil=Tank, snow=Tank), Model(snow=Tank, soil=Tank), "in the same order"),
        (Tank, Column, "shares no state variable"),
    ],
)
def test_states_never_go_to_other_processes(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        scenario(tmp_path, new, {"model": old})


def test_another_order_of_processes_cannot_be_accepted(tmp_path):
    run(Study(model=Model(soil=Tank, snow=Tank), clock=clock(1)), tmp_path / "s")
    swapped = Study(model=Model(snow=Tank, soil=Tank), clock=clock(2))
    with pytest.raises(InputError, match="the order of the processes"):
        run(swapped, tmp_path / "s", accept_change=True)


class Solver:
    def __init__(self, rate, rng=None):
        self.rate, self.rng, self.total = rate, rng, 0.0


class Wrapper(Process):
    rate: float = param(1.0)
    is_noisy: bool = param(False)
    x: float = state()

    def initialize(self, ctx):
        self.inner, self.x = Solver(self.rate, ctx.rng if self.is_noisy else None), 0.0

    def step(self, ctx):
        self.inner.total += self.inner.rng.random() if self.is_noisy else self.inner.rate
        self.x = self.inner.total


class HandsOn(Wrapper):
    def after_start_from(self, ctx):
        self.inner.rate, self.inner.rng = self.rate, ctx.rng


NOISY = {"parameters": {"is_noisy": True}}


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ({}, {"sweep": {"rate": [1, 0, 5]}}, "rate"),
        ({}, {"parameters": {"rate": 5}}, "rate"),
        (NOISY, NOISY | {"replicates": 4}, "rng"),
        (NOISY, NOISY | {"seed": 1}, "rng"),
    ],
)
def test_a_helper_that_hides_what_has_changed_is_refused(tmp_path, old, new, part):
    with pytest.raises(InputError, match=rf"self\.inner\.{part} would stay.*after_start_from"):
        scenario(tmp_path, Wrapper, old, **new)


def test_a_helper_that_hides_nothing_is_taken_over(tmp_path):
    assert scenario(tmp_path, Wrapper, replicates=2).x[:, -1].values.tolist() == [6, 6]


def test_the_hook_hands_parameters_and_the_generator_on(tmp_path):
    swept = scenario(tmp_path / "a", HandsOn, sweep={"rate": [0, 1, 5]})
    assert swept.x[:, -1].values.tolist() == [4, 6, 14]
    noisy = scenario(tmp_path / "b", HandsOn, NOISY, replicates=4, **NOISY)
    assert len(set(noisy.x[:, -1].values)) == 4


def test_a_state_of_another_time_is_refused_unless_it_is_a_spin_up(tmp_path):
    with pytest.raises(InputError, match=r"(?s)state is of 2, .* starts at 4.*spin_up: true"):
        scenario(tmp_path, Tank, {"clock": clock(2)})
    origin = {"store": tmp_path / "spin.zarr", "spin_up": True}
    found = simulate(Study(model=Tank, clock=LATER, start_from=origin))
    assert found.water.values.tolist() == [[2, 3, 4]]


def test_clocks_that_write_one_moment_differently_follow_on(tmp_path):
    hours = {"start": "2025-01-01 18:00", "stop": "2025-01-02 00:00", "step": "3h"}
    run(Study(model=Tank, clock=hours), tmp_path / "s")
    days = {"start": "2025-01-02", "stop": "2025-01-03", "step": "1d"}
    assert simulate(Study(model=Tank, clock=days, start_from=tmp_path / "s")).water[0, -1] == 3


class Luck(Process):
    rate: float = param(1.0)
    is_scaled: bool = param(False)
    x: float = state()

    def initialize(self, ctx):
        self.x, self.talent = 0.0, ctx.rng.random()
        self.fund = ctx.rng.random() * (self.rate if self.is_scaled else 1)

    def step(self, ctx):
        self.x, self.fund = self.talent, self.fund + 1


def test_a_helper_that_was_drawn_stays_with_its_member_in_every_scenario(tmp_path):
    found = scenario(tmp_path, Luck, sweep={"rate": [1, 2]})
    assert len(np.unique(found.x)) == 1


def test_a_helper_that_began_from_a_changed_parameter_must_be_declared(tmp_path):
    scaled = {"parameters": {"is_scaled": True}}
    with pytest.raises(InputError, match=r"self\.fund would stay.*declare it with state"):
        scenario(tmp_path, Luck, scaled, sweep={"rate": [2]}, **scaled)


def test_a_table_as_long_as_the_members_is_not_dealt_out_to_them(tmp_path):
    class Growing(Process):
        vectorized = True
        rate: float = param(1.0)
        mass: float = state()

        def initialize(self, ctx):
            self.soil = {"gains": np.array([1, 10, 100]), "sum": 0.0}

        def step(self, ctx):
            self.soil["sum"] = self.soil["sum"] + self.rate
            self.mass = self.soil["sum"] * self.soil["gains"][ctx.step % 3]

    found = scenario(tmp_path, Growing, {"sweep": {"rate": [1, 2, 3]}}, sweep={"rate": [3, 1]})
    np.testing.assert_array_equal(found.mass[:, 1:], found.rate.values[:, None] * [5, 60])


@pytest.mark.parametrize("before", [[1], [1, 5]])
def test_a_delay_line_gets_a_column_for_each_new_member(tmp_path, before):
    class Delayed(Process):
        vectorized = True
        rate: float = param(1.0)
        mass: float = state()

        def initialize(self, ctx):
            self.line = np.zeros((2, len(self.rate)))
            self.head = self.line[1]

        def step(self, ctx):
            self.head += self.rate
            self.mass = self.line.sum(axis=0)

    origin = {"store": tmp_path / "old.zarr", "member": 0}
    simulate(Study(model=Delayed, clock=clock(4), sweep={"rate": before}), origin["store"])
    keys = {"clock": clock(5) | {"start": 4}, "sweep": {"rate": [1, 2, 3]}, "start_from": origin}
    assert simulate(Study(model=Delayed, **keys)).mass[:, -1].values.tolist() == [5, 6, 7]
