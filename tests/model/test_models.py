"""Processes, and how a model puts them together."""

from typing import Literal

import numpy as np
import pytest

from prefect_ensemble import (
    EnsembleError,
    InputError,
    Model,
    Process,
    Study,
    diagnostic,
    group,
    index,
    link,
    param,
    simulate,
    state,
)
from tests.support import Walk, calls, clock


class Stock(Process):
    flows: tuple = group("flows")
    amount: float = state()

    def initialize(self, ctx):
        self.amount = 8.0

    def step(self, ctx):
        self.amount += sum(self.flows) * ctx.dt


class Leak(Process):
    share: float = param(0.5)
    amount: float = link(Stock, previous=True)
    flow: float = state(groups="flows")

    def step(self, ctx):
        self.flow = -self.share * self.amount


class Tap(Process):
    flow: float = param(1.0, groups="flows")


class Gauge(Process):
    seen: float = link("stock", "amount")
    reading: float = state()

    def step(self, ctx):
        self.reading = self.seen


tank = Model(gauge=Gauge, stock=Stock, leak=Leak, tap=Tap)


def test_processes_run_in_the_order_that_their_links_imply():
    stored = simulate(Study(model=tank, clock=clock(2), sweep={"tap__flow": [0, 1]}))
    assert stored.stock__amount.values.tolist() == [[8, 4, 2], [8, 5, 3.5]]
    np.testing.assert_array_equal(stored.gauge__reading, [[np.nan, 4, 2], [np.nan, 5, 3.5]])


def test_a_process_can_be_swapped_or_removed():
    class SlowLeak(Leak):
        share = 0.25

    def amounts(model):
        return simulate(Study(model=model, clock=clock(1))).stock__amount.values.tolist()

    assert amounts(tank.replace(leak=SlowLeak, tap=None)) == [[8, 6]]
    assert amounts(tank) == [[8, 5]]


class Greedy(Leak):
    amount: float = link(Stock)


class Misspelt(Process):
    amuont: float = link(Stock)


class Many(Tap):
    vectorized = True


@pytest.mark.parametrize(
    ("processes", "message"),
    [
        ({"stock": Stock, "leak": Greedy}, r"cycle.*leak reads stock__amount.*previous=True"),
        ({"leak": Leak}, "Leak.amount reads 'amount' from Stock, but the model has no such"),
        ({"stock": Stock, "other": Misspelt}, "Did you mean 'amount'"),
        ({"a": Stock, "b": Stock, "leak": Leak}, "fits a and b"),
        ({"stock": Stock()}, "without brackets"),
        ({"stock": Stock, "tap": Many}, "vectorized, but not stock"),
    ],
)
def test_a_fault_of_structure_is_named_when_the_model_is_built(processes, message):
    with pytest.raises(InputError, match=message):
        Model(**processes)


@pytest.mark.parametrize(
    "name", ["member", "replicate", "status", "error", "time", "step", "finalize"]
)
def test_names_that_would_collide_are_refused(name):
    with pytest.raises(InputError, match=f"'{name}'"):
        simulate(Study(model=type("Clash", (Process,), {name: state()}), clock=clock(1)))


def test_a_link_cannot_be_written():
    class Meddler(Gauge):
        def step(self, ctx):
            self.seen = 0

    with pytest.raises(EnsembleError, match="belongs to another process"):
        simulate(Study(model=tank.replace(gauge=Meddler), clock=clock(1), retries=0))


def test_hooks_surround_the_steps_and_finalize_follows_an_error(capsys):
    def logging(name):
        def stage(label):
            def record(self, ctx):
                print(name, label)
                if (name, label, ctx.step) == ("b", "step", 1):
                    raise RuntimeError

            return record

        stages = ("initialize", "before_step", "step", "after_step", "finalize")
        return type(name, (Process,), {"x": state()} | {label: stage(label) for label in stages})

    with pytest.raises(EnsembleError):
        simulate(Study(model=Model(a=logging("a"), b=logging("b")), clock=clock(3), retries=0))
    labels = ["initialize", "before_step", "step", "after_step", "before_step", "step"]
    expected = [f"{name} {label}" for label in labels for name in "ab"]
    assert capsys.readouterr().out.splitlines() == [*expected, "b finalize", "a finalize"]


def test_finalize_may_set_an_end_only_output():
    class Summing(Walk):
        doubled: float = state()

        def finalize(self, ctx):
            self.doubled = 2 * self.position

    outputs = {"variables": ["position", "doubled"], "at": "end"}
    stored = simulate(Study(model=Summing, clock=clock(5), outputs=outputs))
    assert stored.doubled == 2 * stored.position


def test_a_saved_variable_that_is_never_set_is_an_error():
    class Typo(Process):
        mass: float = state()

        def step(self, ctx):
            self.mas = 1.0

    with pytest.raises(EnsembleError, match="'mass' is saved, but the model never"):
        simulate(Study(model=Typo, clock=clock(2), retries=0))


def test_a_diagnostic_is_computed_only_when_saved():
    class Costly(Walk):
        @diagnostic(units="m2")
        def square(self):
            calls["square"] += 1
            return self.position**2

    calls.clear()
    positions = simulate(Study(model=Costly, clock=clock(100))).position
    assert not calls["square"]
    stored = simulate(
        Study(model=Costly, clock=clock(100), outputs={"variables": "square", "every": 50})
    )
    assert calls["square"] == 3 + 1  # the snapshots, and the probe's look
    np.testing.assert_array_equal(stored.square, positions[:, ::50] ** 2)


@pytest.mark.parametrize(("given", "dims"), [(2.0, ()), ([1.0, 2.0], ("x",))])
def test_a_variable_may_have_alternative_dimensions(given, dims):
    class Either(Process):
        x: np.ndarray = index()
        uplift: float | np.ndarray = param(dims=[(), "x"])
        height: float | np.ndarray = state(dims=[(), "x"])

        def initialize(self, ctx):
            self.x, self.height = np.array(["west", "east"]), 2 * self.uplift

    stored = simulate(Study(model=Either, parameters={"uplift": given}))
    assert stored.height.dims == ("member", *dims)
    np.testing.assert_array_equal(stored.height[0], 2 * np.array(given))
    assert stored.x.values.tolist() == ["west", "east"]


def test_a_variable_along_the_main_clock_beside_a_sparser_output():
    class Tide(Process):
        table: np.ndarray = state(dims="time")
        level: float = state()

        def initialize(self, ctx):
            self.table, self.level = ctx.clock**2, 0.0

    outputs = [{"variables": "level", "every": 2}, {"variables": "table", "at": "end"}]
    stored = simulate(Study(model=Tide, clock=clock(4), outputs=outputs))
    assert stored.table.sel(clock=3) == 9
    assert stored.time.values.tolist() == [0, 2, 4]


def test_a_member_never_sees_anothers_changes_to_an_input():
    class Eroding(Process):
        k: float = param(0.0)
        terrain: np.ndarray = param(dims="x")
        notes: list = param([])
        total: float = state()

        def initialize(self, ctx):
            self.terrain -= self.k
            self.notes.append(1)
            self.total = self.terrain.sum() + len(self.notes)

    terrain = np.full(2, 10.0)
    study = Study(model=Eroding, parameters={"terrain": terrain}, sweep={"k": [1, 2, 3]})
    assert simulate(study).total.values.tolist() == [19, 17, 15]
    assert terrain.tolist() == [10, 10]


class Dice(Process):
    a: float = param(1.0)
    mode: Literal["x", "y"] = param("x")
    table: np.ndarray = param([0.0], dims="n")
    face: float = state()

    def initialize(self, ctx):
        assert isinstance(ctx.rng, np.random.Generator)
        self.face = ctx.rng.random()


def rolls(**keys):
    return simulate(Study(model=Dice, **keys)).face.values.tolist()


def test_the_random_stream_depends_on_seed_replicate_and_scalars_alone():
    (default,) = rolls()
    assert rolls(parameters={"a": 1, "table": [5, 6]}) == [default]
    assert rolls(sweep={"a": [3, "1"]})[1] == default
    others = [*rolls(seed=1), rolls(replicates=2)[1], *rolls(sweep={"a": [2], "mode": ["x", "y"]})]
    assert len({default, *others}) == 5


def test_choices_of_several_types_reach_the_model_as_they_are():
    class Layers(Process):
        count: Literal["auto", 2] = param("auto")
        is_two: bool = state()

        def initialize(self, ctx):
            self.is_two = self.count == 2

    study = Study(model=Layers, sweep={"count": ["auto", 2]})
    assert simulate(study).is_two.values.tolist() == [False, True]
    with pytest.raises(InputError, match="'count' cannot be '3'"):
        simulate(study.replace(sweep={"count": [3]}))


def test_common_noise_is_shared_by_scenarios():
    first, second, third, fourth = rolls(sweep={"a": [1, 2]}, replicates=2, noise="common")
    assert first == third != second == fourth


def test_a_stage_without_ctx_is_refused_where_it_is_defined():
    with pytest.raises(InputError, match=r"Write def step\(self, ctx\)"):

        class Forgetful(Process):
            def step(self):
                pass
