"""One bad member costs one member, and a store has one owner."""

import errno
import os
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from prefect_ensemble import InputError, Process, Study, param, simulate, state
from prefect_ensemble.cli import main
from prefect_ensemble.engine.dispatch import Dispatcher
from prefect_ensemble.engine.planning.probe import ModelError
from prefect_ensemble.engine.running.messages import BatchResult, Position
from prefect_ensemble.io import backoff
from prefect_ensemble.processes.child import WorkerDiedError
from prefect_ensemble.store.lease import LEASE_SECONDS, Lease
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.volumes.volume import OwnershipLostError, StorageFullError
from tests.support import (
    assert_same_members,
    calls,
    clock,
    in_memory,
    results,
    run,
    walk,
)


def failing(when, members=10, vectorized=False, **keys):
    class Fragile(Process):
        k: int = param(0)
        x: float = state()

        def initialize(self, ctx):
            self.x = 0.0 * self.k

        def step(self, ctx):
            if np.any(when(self.k, ctx.step)):
                calls["failures"] += 1
                raise RuntimeError("no convergence")
            self.x = self.x + self.k + ctx.rng.random()

    Fragile.vectorized = vectorized
    calls.clear()
    return Study(model=Fragile, clock=clock(8), sweep={"k": range(members)}, **keys)


def test_a_failing_member_is_retried_with_back_off_and_the_others_finish(
    tmp_path, monkeypatch, capsys
):
    waits = []
    # Not time.sleep itself, which the threads of shared servers also call.
    monkeypatch.setattr(backoff, "time", SimpleNamespace(sleep=waits.append, monotonic=lambda: 0))
    study = failing(lambda k, step: k == 4 and step == 5, retries=3)
    summary = run(study, tmp_path / "s.zarr")
    assert (summary.computed, summary.failed, calls["failures"]) == (9, 1, 4)
    assert waits == [0.1, 0.2, 0.4]
    assert main(["status", str(tmp_path / "s.zarr")]) == 0
    shown = capsys.readouterr().out
    assert "Member 4 (k=4): RuntimeError: no convergence" in shown
    assert 'raise RuntimeError("no convergence")' in shown
    assert "engine/block.py" not in shown


def test_a_retry_gives_the_numbers_of_a_clean_run():
    expected = simulate(failing(lambda k, step: False))
    once = failing(lambda k, step: (k, step) == (4, 5) and not calls["failures"])
    assert_same_members(simulate(once.replace(checkpoint={"every_steps": 2})), expected)


def test_a_rerun_tries_failed_members_again_and_clears_their_errors():
    place, study = in_memory(), failing(lambda k, step: k == 4 and not calls["failures"], retries=0)
    assert run(study, place).failed == 1
    summary = run(study, place)
    assert (summary.computed, summary.cached, summary.failed) == (1, 9, 0)
    assert set(results(place).error.values) == {""}


def test_a_bad_member_of_a_vectorized_model_is_isolated():
    expected = simulate(failing(lambda k, step: False, 100, vectorized=True))
    with pytest.warns(RuntimeWarning, match="2 of 100 members failed"):
        found = simulate(failing(lambda k, step: np.isin(k, [7, 70]) & (step == 5), 100, True))
    good = ~np.isin(np.arange(100), [7, 70])
    np.testing.assert_array_equal(found.status == 1, good)
    np.testing.assert_array_equal(found.x[good], expected.x[good])


def test_a_fault_in_the_first_steps_stops_the_run_before_it_begins(tmp_path):
    with pytest.raises(ModelError, match=r"(?s)each of the 16 members.*test_failures.py"):
        run(failing(lambda k, step: True, 1000), tmp_path / "s.zarr")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("vectorized", [False, True])
def test_a_later_fault_in_every_member_stops_the_run_early(vectorized):
    place, study = in_memory(), failing(lambda k, step: step == 6, 1000, vectorized, retries=0)
    summary = run(study, place)
    assert 0 < summary.failed < 20
    assert summary.pending == 1000 - summary.failed
    assert run(study, place).failed == 1000


@pytest.mark.slow
@pytest.mark.parametrize("step", [0, 6])
def test_a_bad_region_at_the_start_of_the_sweep_does_not_stop_the_rest(step):
    study = failing(lambda k, now: k < 700 and now == step, 1000, retries=0)
    summary = run(study, in_memory())
    assert (summary.computed, summary.failed) == (300, 700)


def test_a_timeout_between_steps_fails_the_member():
    def slow(k, step):
        if k == 1:
            time.sleep(0.2)

    with pytest.warns(RuntimeWarning, match="timeout of 0.5 s"):
        assert simulate(failing(slow, 2, timeout="0.5s", retries=0)).status.values.tolist() == [
            1,
            2,
        ]


def test_a_full_disk_gives_a_clear_error_and_a_store_that_resumes(tmp_path, monkeypatch):
    fsync, room = os.fsync, iter(range(70))

    def filling(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    study = walk(drift=range(6), outputs="position")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling)
        with pytest.raises(StorageFullError, match=r"disk is full.*same command"):
            run(study, tmp_path / "s.zarr")
    assert 0 < run(study, tmp_path / "s.zarr").cached < 6
    assert_same_members(results(tmp_path / "s.zarr"), simulate(study))


def test_a_store_in_use_is_refused_with_who_holds_it_or_waited_for(tmp_path):
    place = locate(tmp_path / "s.zarr")
    first = Lease(place)
    with pytest.raises(InputError, match=rf"in use by .*process {os.getpid()}.*--wait"):
        run(walk(), place)
    threading.Timer(0.2, first.release).start()
    with Lease(place, wait=True) as writer:
        writer.put("key", b"second")
    assert [path.name for path in tmp_path.iterdir()] == ["s.zarr"]


def test_a_dead_owner_is_replaced_at_once(tmp_path):
    script = (
        "import os, sys; from prefect_ensemble.store import lease, place;"
        "lease.Lease(place.locate(sys.argv[1])); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "s.zarr"], check=True)
    assert (tmp_path / "s.zarr.lock").exists()
    assert run(walk(), tmp_path / "s.zarr").computed == 3


def test_a_silent_owner_is_replaced_after_the_lease_and_can_write_no_more(tmp_path):
    place = locate(tmp_path / "s.zarr")
    with Lease(place) as old:
        old.put("key", b"old")
        long_ago = time.time() - LEASE_SECONDS - 1
        os.utime(tmp_path / old.grant, (long_ago, long_ago))
        with Lease(place) as new:
            new.put("key", b"new")
            with pytest.raises(OwnershipLostError):
                old.put("key", b"late")
            with pytest.raises(OwnershipLostError):
                old.delete("key")
    assert place.get("key") == b"new"


def test_of_many_rivals_one_gets_the_store(tmp_path):
    start, winners = threading.Barrier(8), []

    def compete():
        start.wait()
        try:
            winners.append(Lease(locate(tmp_path / "s.zarr")))
        except InputError as refusal:
            assert "in use" in str(refusal)

    rivals = [threading.Thread(target=compete) for _ in range(8)]
    for action in (threading.Thread.start, threading.Thread.join):
        for rival in rivals:
            action(rival)
    (winner,) = winners
    winner.release()


def dispatcher(blocks=240, seconds=1.0, retries=2, timeout=None, batch_size=None):
    pending = dict.fromkeys(range(blocks), 1)
    return Dispatcher(
        pending, seconds, batch_size=batch_size, retries=retries, timeout=timeout, is_proven=True
    )


def batches(policy):
    return list(iter(lambda: policy.next_blocks(workers=2), []))


def test_a_member_that_set_up_has_run_does_not_make_the_others_seem_cheap():
    policy = dispatcher(blocks=16, seconds=10)
    assert len(policy.next_blocks(workers=8)) == 1
    policy.returned(BatchResult(computed=1, seconds=0.01), is_timed=False)
    assert len(policy.next_blocks(workers=8)) == 1


def test_batches_cover_the_work_once_and_shrink_towards_the_end():
    made = batches(dispatcher())
    assert [block for batch in made for block in batch] == list(range(240))
    sizes = list(map(len, made))
    assert sizes == sorted(sizes, reverse=True)
    assert (sizes[0], sizes[-2]) == (60, 2)


@pytest.mark.parametrize("seconds", [7, 11, 18, 60])
def test_two_workers_finish_within_a_block_of_each_other(seconds):
    block = seconds / 240
    policy, free_at = dispatcher(seconds=block), [0.0, 0.0]
    while blocks := policy.next_blocks(2, left=(seconds - 2 * min(free_at)) / block):
        free_at[free_at.index(min(free_at))] += len(blocks) * block
    assert free_at == pytest.approx([seconds / 2] * 2, abs=block)


def test_cheap_work_makes_one_batch_for_each_worker_unless_it_proves_dear():
    assert list(map(len, batches(dispatcher(seconds=1e-5)))) == [120, 120]
    assert set(map(len, batches(dispatcher(seconds=1e-5, batch_size=8)))) == {8}
    policy = dispatcher(seconds=1e-5)
    policy.returned(BatchResult(computed=10, seconds=1000))
    assert len(policy.next_blocks(2)) == 3


def test_deaths_condemn_a_member_only_when_it_makes_no_progress():
    policy = dispatcher()
    for saved_step in range(10):
        policy.died(Position(5, 5, saved_step, 0), WorkerDiedError())
    policy.died(Position(5, 5, 9, 0), WorkerDiedError())
    assert not policy.suspects.condemned
    policy.died(Position(5, 5, 9, 0), WorkerDiedError())
    assert policy.suspects.condemned[5].startswith("WorkerDied")
