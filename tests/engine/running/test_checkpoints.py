"""What a checkpoint holds, what happens when one is bad, and which are kept."""

import shutil
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import (
    EnsembleError,
    InputError,
    Model,
    Process,
    Study,
    index,
    link,
    param,
    simulate,
    state,
)
from prefect_ensemble.cli import main
from prefect_ensemble.processes.signals import shutting_down
from prefect_ensemble.store.archive import all_files
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.volumes.volume import StorageError
from tests.support import (
    Walk,
    assert_same_members,
    calls,
    clock,
    contents,
    in_memory,
    results,
    run,
    walk,
)


def assert_continues(model, steps_redone=0, **keys):
    """Stop half-way, go on, and compare with an unbroken run."""
    place, study = in_memory(), Study(model=model, clock=clock(10), **keys)
    run(study.replace(clock=clock(5)), place)
    calls.clear()
    assert not run(study, place).failed
    assert calls["steps"] == 5 + steps_redone
    assert_same_members(results(place), simulate(study))


FARM = """
class Sheep:
    pass

def graze(flock):
    flock.append(Sheep())

class Farm(Process):
    sheep: int = state()

    def initialize(self, ctx):
        self.flock, self.rule, self.sheep = [], graze, 0

    def step(self, ctx):
        calls["steps"] += 1
        if self.rule is graze:
            self.rule(self.flock)
        self.sheep = sum(isinstance(each, Sheep) for each in self.flock)
"""


def test_restored_objects_belong_to_the_classes_of_the_present_session():
    place = in_memory()
    for stop in (2, 4):
        calls.clear()
        session = {"__name__": "__main__", "calls": calls, "Process": Process, "state": state}
        exec(FARM, session)
        assert run(Study(model=session["Farm"], clock=clock(stop)), place).computed
    assert calls["steps"] < 4 + 3  # with the three that each run repeats
    assert results(place).sheep.values.tolist() == [[0, 1, 2, 3, 4]]


def test_objects_that_are_linked_beyond_the_limit_of_recursion_survive():
    class Ring(Process):
        laps: float = state()

        def initialize(self, ctx):
            self.counts = np.zeros(2)
            self.cell = first = SimpleNamespace(count=self.counts[1:], owner=self)
            for _ in range(sys.getrecursionlimit() // 2):
                self.cell = SimpleNamespace(after=self.cell)
            first.after = self.first = self.cell
            self.last = first

        def step(self, ctx):
            calls["steps"] += 1
            self.last.count += self.last.after is self.first
            self.last.owner.laps = self.counts[1]

    assert_continues(Ring)


def test_views_aliases_changed_inputs_and_a_kept_generator_survive():
    class Tangled(Process):
        grid: np.ndarray = param(np.arange(6.0), dims="x")
        fixed: np.ndarray = param(np.ones(3), dims="y")
        rate: float = param(1.0)
        total: float = state()

        def initialize(self, ctx):
            self.field = np.asfortranarray(np.zeros((3, 4)))
            self.inner, self.same = self.field[1:, ::-2], self.field
            self.edge, self.part = self.grid[1::2], self.fixed[1:]
            self.noise, self.me, self.gone = ctx.rng, self, 1
            self.square = lambda x: x * x

        def step(self, ctx):
            calls["steps"] += 1
            if ctx.step == 2:
                del self.gone
            self.inner += self.noise.random() + ctx.rng.random() + ctx.rng.spawn(1)[0].random()
            self.edge += 1
            self.me.rate *= 1.5
            self.total = self.square(self.same.sum()) + self.grid.sum() + self.part.sum()
            self.total += self.rate + hasattr(self, "gone")

    assert_continues(Tangled)


def test_an_unchanged_input_is_not_copied_into_checkpoints(tmp_path):
    class Large(Process):
        terrain: np.ndarray = param(np.random.default_rng(0).random(100_000), dims="x")
        height: float = state()

        def initialize(self, ctx):
            self.height, self.alias = 0.0, self.terrain

    run(Study(model=Large, clock=clock(1)), tmp_path / "s.zarr")
    assert sum(map(len, contents(tmp_path / "s.zarr.checkpoints").values())) < 1000


def test_composed_models_continue():
    class Follower(Process):
        position: float = link(Walk)
        total: float = state()

        def initialize(self, ctx):
            self.total = 0.0

        def step(self, ctx):
            self.total += self.position

    assert_continues(Model(follower=Follower, walk=Walk))


class Native(Process):
    x: float = state()

    def initialize(self, ctx):
        self.handle, self.x = threading.Lock(), 0.0

    def step(self, ctx):
        calls["steps"] += 1
        with self.handle:
            self.x += ctx.rng.random()


def test_hooks_save_what_cannot_be_pickled():
    class Hooked(Native):
        def save_state(self):
            return self.x

        def load_state(self, saved):
            self.x = saved

    assert_continues(Hooked)


def test_a_model_that_cannot_be_saved_starts_again_and_says_why(caplog):
    assert_continues(Native, steps_redone=5)
    assert "Native.handle cannot be saved" in caplog.text


def test_a_model_may_decline_checkpoints(caplog):
    class Declining(Native):
        checkpointable = False

    assert_continues(Declining, steps_redone=5)
    assert "cannot be checkpointed" in caplog.text


@pytest.mark.parametrize(("damaged", "from_step"), [(1, 8), (2, 0)])
def test_a_damaged_checkpoint_falls_back_with_a_warning(tmp_path, caplog, damaged, from_step):
    store, rule = tmp_path / "s.zarr", {"every_steps": 4, "keep_last": 2}
    run(walk(10, [1], checkpoint=rule), store)
    for file in sorted((tmp_path / "s.zarr.checkpoints").iterdir())[-damaged:]:
        file.write_bytes(file.read_bytes()[:-9])
    calls.clear()
    run(walk(12, [1], checkpoint=rule), store)
    assert calls["steps"] == 12 - from_step
    assert "it is damaged" in caplog.text
    assert_same_members(results(store), simulate(walk(12, [1])))


@pytest.mark.parametrize(("unloadable", "from_step"), [({10}, 8), ({8, 10}, 0)])
def test_a_checkpoint_that_no_longer_loads_falls_back_too(caplog, unloadable, from_step):
    class Upgraded(Walk):
        def after_step(self, ctx):
            self.done = ctx.step + 1

        def load_state(self, saved):
            if saved["done"] in unloadable:
                raise ImportError("no module named old_solver")
            super().load_state(saved)

    place, keys = in_memory(), {"model": Upgraded, "checkpoint": {"every_steps": 4, "keep_last": 2}}
    run(walk(10, [1], **keys), place)
    calls.clear()
    run(walk(12, [1], **keys), place)
    assert calls["steps"] == 12 - from_step
    assert "old_solver" in caplog.text
    assert_same_members(results(place), simulate(walk(12, [1], **keys)))


def test_without_its_archive_a_store_still_grows(tmp_path):
    run(walk(5), tmp_path / "s.zarr")
    shutil.rmtree(tmp_path / "s.zarr.checkpoints")
    assert run(walk(5), tmp_path / "s.zarr").cached == 3
    run(walk(9), tmp_path / "s.zarr")
    assert_same_members(results(tmp_path / "s.zarr"), simulate(walk(9)))


class Interrupted(Walk):
    def after_step(self, ctx):
        if ctx.step == 11 and not calls["interrupted"]:
            calls["interrupted"] += 1
            shutting_down.set()
            ctx._alert = True


def interrupt(study, store):
    calls.clear()
    try:
        with pytest.raises((KeyboardInterrupt, EnsembleError)):  # the latter if Ctrl-C is ignored
            run(study, store)
    finally:
        shutting_down.clear()
    calls["steps"] = 0


@pytest.mark.parametrize(
    "since", [walk(drift=[0, 1, 2, 3]), walk(stop=12)], ids=["wider", "longer"]
)
def test_a_restored_backup_ignores_the_checkpoints_that_came_after_it(tmp_path, caplog, since):
    store, backup, final = tmp_path / "s.zarr", tmp_path / "backup", walk(12, [0, 1, 2, 9])
    run(walk(), store)
    shutil.copytree(store, backup)
    run(since, store)
    shutil.rmtree(store)
    backup.rename(store)
    run(final, store)
    assert_same_members(results(store), simulate(final))
    assert "from after its backup" in caplog.text


def test_a_copy_that_shares_the_archive_cannot_change_the_original(tmp_path):
    kept = {"checkpoint": {"archive": str(tmp_path / "kept")}}
    run(walk(drift=[0], **kept), tmp_path / "a.zarr")
    shutil.copytree(tmp_path / "a.zarr", tmp_path / "b.zarr")
    run(walk(drift=[0, 1], **kept), tmp_path / "a.zarr")
    run(walk(drift=[0, 100], **kept), tmp_path / "b.zarr")
    run(walk(12, [0, 1], **kept), tmp_path / "a.zarr")
    assert_same_members(results(tmp_path / "a.zarr"), simulate(walk(12, [0, 1])))


@pytest.mark.parametrize("stage", ["initialize", "finalize"])
def test_a_stopped_member_that_read_the_clock_runs_again_for_a_longer_one(stage):
    class Share(Process):
        share: float = state()

        def step(self, ctx):
            ctx.stop()

    setattr(Share, stage, lambda self, ctx: setattr(self, "share", 1 / ctx.clock[-1]))
    place, outputs = in_memory(), {"variables": "share", "at": "end"}
    for stop in (4, 8):
        run(Study(model=Share, clock=clock(stop), outputs=outputs), place)
        assert results(place).share == 1 / stop


def test_an_index_that_moves_does_not_prevent_continuing():
    class Drifting(Process):
        x: np.ndarray = index()
        height: np.ndarray = state(dims="x")

        def initialize(self, ctx):
            self.x = self.height = np.arange(3.0)

        def step(self, ctx):
            calls["steps"] += 1
            self.x = self.height = self.x + 1

    assert_continues(Drifting)


def test_an_interrupted_member_repeats_no_step(tmp_path):
    study = walk(20, [1], model=Interrupted)
    interrupt(study, tmp_path / "s.zarr")
    run(study, tmp_path / "s.zarr")
    assert calls["steps"] == 8
    assert_same_members(results(tmp_path / "s.zarr"), simulate(study))


@pytest.mark.parametrize("chunk", ["position/c/0/0", "position/c/0/2"])
def test_a_torn_chunk_under_a_checkpoint_is_replaced_by_the_rerun(tmp_path, chunk):
    study = walk(20, [1], model=Interrupted, encoding={"position": {"chunks": {"time": 5}}})
    interrupt(study, tmp_path / "s.zarr")
    torn = tmp_path / "s.zarr" / chunk
    torn.write_bytes(torn.read_bytes()[:10])
    run(study, tmp_path / "s.zarr")
    assert_same_members(results(tmp_path / "s.zarr"), simulate(study))


def test_an_uneven_falling_clock_has_the_right_time_and_dt_after_a_resume():
    class Ticks(Process):
        time_was: float = state()
        dt_was: float = state()

        def step(self, ctx):
            self.time_was, self.dt_was = ctx.time, ctx.dt

    place = in_memory()
    for values in ([6, 3], [6, 3, 1, 0]):
        run(Study(model=Ticks, clock={"values": values}), place)
    assert results(place).time_was.values[0, 1:].tolist() == [6, 3, 1]
    assert results(place).dt_was.values[0, 1:].tolist() == [-3, -2, -1]


def kept_steps(store):
    place = locate(store)
    return [file.step for file in all_files(place, read_catalog(place))]


@pytest.mark.parametrize("archive", [None, "kept"])
@pytest.mark.parametrize(
    ("rule", "steps"),
    [({}, [14]), ({"keep_last": 3}, [10, 12, 14]), ({"keep_every": 3}, [6, 12, 14])],
)
def test_the_archive_keeps_what_the_rule_says(tmp_path, rule, steps, archive):
    rule = {**rule, "every_steps": 2, "archive": archive and tmp_path / archive}
    run(walk(14, [1], checkpoint=rule), tmp_path / "s.zarr")
    assert kept_steps(tmp_path / "s.zarr") == steps
    assert len(contents(tmp_path / (archive or "s.zarr.checkpoints"))) == len(steps)
    calls.clear()
    run(walk(15, [1], checkpoint=rule), tmp_path / "s.zarr")
    assert calls["steps"] == 1


def test_a_failure_to_archive_is_raised_and_loses_nothing(tmp_path):
    (tmp_path / "kept").write_text("a file is in the way")
    study = walk(5, checkpoint={"archive": tmp_path / "kept"})
    with pytest.raises(StorageError, match="kept"):
        run(study, tmp_path / "s.zarr")
    (tmp_path / "kept").unlink()
    assert run(study, tmp_path / "s.zarr").cached == 3
    assert len(contents(tmp_path / "kept")) == 3
    assert not contents(tmp_path / "s.zarr.checkpoints")


def test_the_command_lists_and_prunes(tmp_path, capsys):
    store = str(tmp_path / "s.zarr")
    run(walk(14, [1], checkpoint={"every_steps": 2, "keep_last": 9}), store)
    assert main(["checkpoints", store]) == 0
    assert "Checkpoints: 7," in capsys.readouterr().out
    assert main(["checkpoints", store, "--prune", "--keep-last", "2"]) == 0
    assert kept_steps(store) == [12, 14]
    assert main(["checkpoints", store, "--prune"]) == 0
    assert kept_steps(store) == [14]


@pytest.mark.parametrize(
    "chunk", ["position/c/1/0", "trail/c/1/0/0", "highest/c/1", "end_time/c/1"]
)
@pytest.mark.parametrize("harm", ["damaged", "missing"])
def test_verify_finds_a_fault_and_repair_has_it_run_again(tmp_path, capsys, chunk, harm):
    store = tmp_path / "s.zarr"
    run(walk(), store)
    assert main(["verify", str(store)]) == 0
    if harm == "missing":
        (store / chunk).unlink()
    else:
        (store / chunk).write_bytes(b"\1" + (store / chunk).read_bytes()[1:])
    assert main(["verify", str(store)]) == 1
    assert f"{chunk} is {harm}" in capsys.readouterr().out
    assert main(["verify", str(store), "--repair"]) == 0
    assert xr.open_zarr(store).load().status.values.tolist() == [1, 0, 1]
    assert run(walk(), store).computed == 1
    assert_same_members(results(store), simulate(walk()))


def test_a_rerun_restores_damaged_labels(tmp_path):
    run(walk(), tmp_path / "s.zarr")
    (tmp_path / "s.zarr/drift/c.0").write_bytes(b"torn")
    assert main(["verify", str(tmp_path / "s.zarr")]) == 1
    assert run(walk(), tmp_path / "s.zarr").cached == 3
    assert main(["verify", str(tmp_path / "s.zarr")]) == 0


def spring():
    calls["unpickled"] += 1


class Booby:
    def __reduce__(self):
        return spring, ()


def test_only_continuing_unpickles(tmp_path):
    class Trapped(Interrupted):
        def before_step(self, ctx):
            self.trap = Booby()

    store, study = str(tmp_path / "s.zarr"), walk(20, [1], model=Trapped)
    interrupt(study, store)
    for command in (["status"], ["verify"], ["verify", "--repair"], ["checkpoints", "--prune"]):
        assert main([*command, store]) == 0
    results(store)
    assert not calls["unpickled"]
    run(study, store)
    assert calls["unpickled"] == 1


class Lake(Process):
    inflow: float = param(1.0)
    size: float = param(1.0)
    level: float = state()

    def initialize(self, ctx):
        self.level = 0 * self.size
        self.rise = self.inflow / self.size
        self.age = 0 * self.size

    def step(self, ctx):
        self.age = self.age + 1
        self.level = self.level + self.rise + self.age * 100


class Lakes(Lake):
    vectorized = True


@pytest.mark.parametrize("model", [Lake, Lakes])
def test_one_spin_up_feeds_many_scenarios(tmp_path, model):
    run(Study(model=model, clock=clock(2), sweep={"size": [1, 2]}), tmp_path / "spin.zarr")
    scenarios = Study(
        model=model,
        clock={"start": 2, "stop": 3, "step": 1},
        sweep={"size": [2, 1], "inflow": [10, 20]},
        start_from=tmp_path / "spin.zarr",
    )
    # The level and the age carry over; the rise follows the new inflow.
    expected = [[301, 606], [301, 611], [302, 612], [302, 622]]
    assert simulate(scenarios).level.values.tolist() == expected
    one = scenarios.replace(start_from={"store": tmp_path / "spin.zarr", "member": 0})
    assert simulate(one).level.values[:, 0].tolist() == [302] * 4
    with pytest.raises(InputError, match="none has the same size"):
        simulate(scenarios.replace(sweep={"size": [3]}))


def test_a_spin_up_that_has_moved_on_is_a_change(tmp_path):
    scenario = Study(
        model=Lake, clock=clock(1), start_from={"store": tmp_path / "spin.zarr", "spin_up": True}
    )
    with pytest.raises(InputError, match="start_from: There is no ensemble store"):
        run(scenario, tmp_path / "s.zarr")
    run(Study(model=Lake, clock=clock(2)), tmp_path / "spin.zarr")
    run(scenario, tmp_path / "s.zarr")
    run(Study(model=Lake, clock=clock(3)), tmp_path / "spin.zarr")
    with pytest.raises(InputError, match="the state that start_from names"):
        run(scenario, tmp_path / "s.zarr")
