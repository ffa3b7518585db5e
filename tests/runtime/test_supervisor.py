"""One loop for every executor: the same numbers and stages, and listeners that cost nothing."""

import os
import threading

import pytest

from prefect_ensemble import EnsembleError, simulate
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.runtime import events
from prefect_ensemble.runtime.dask.connect import connection_to
from prefect_ensemble.runtime.executors.dask import DaskExecutor
from prefect_ensemble.runtime.executors.inline import InlineExecutor
from prefect_ensemble.runtime.executors.processes import ProcessExecutor
from prefect_ensemble.runtime.parts import PartLostError, map_parts
from prefect_ensemble.runtime.stages import Stages
from prefect_ensemble.store.place import locate
from prefect_ensemble.study.cluster import Cluster
from tests.support import Walk, assert_same_members, results, walk


class Brittle(Walk):
    def step(self, ctx):
        if self.drift == 3:
            raise ValueError("too steep")
        super().step(ctx)


@pytest.fixture(scope="module")
def connection():
    with connection_to(Cluster(workers=2)) as connection:
        yield connection


@pytest.fixture(params=["inline", "processes", "dask"])
def executor(request, connection):
    kinds = {"inline": InlineExecutor, "processes": lambda: ProcessExecutor(2)}
    with kinds.get(request.param, lambda: DaskExecutor(lambda: connection))() as made:
        yield made


@pytest.mark.slow
def test_capacity_is_known_before_any_workload(executor):
    assert AnalysisRunner(executor).capacity(8) == (2 if executor.is_isolated else 1)


@pytest.mark.slow
def test_every_executor_gives_the_same_numbers_and_stages(executor, tmp_path):
    study, heard = walk(model=Brittle, drift=range(6), batch_size=2, retries=0), []
    names, failures = [], {}

    class Watched(Stages):
        def run_batch(self, assignment):
            names.append(assignment.batch.name)
            return super().run_batch(assignment)

        def write_results(self, run, results):
            for result in results:
                failures.update(result.failures)
            super().write_results(run, results)

    summary = Watched(executor, [heard.append]).run(Setup(study, locate(tmp_path / "s.zarr")))
    assert (summary.computed, summary.failed) == (5, 1)
    with pytest.warns(RuntimeWarning):
        alone = simulate(study)
    assert_same_members(results(tmp_path / "s.zarr").drop_vars("error"), alone.drop_vars("error"))
    assert sorted(names) == [f"study: members {n} to {n + 1}" for n in (0, 2, 4)]
    assert {n: text.splitlines()[0] for n, text in failures.items()} == {3: "ValueError: too steep"}
    assert heard[-1] == events.Progress(6, 6, 6)


def test_a_listener_that_hangs_holds_nothing_up(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "_CLOSING_SECONDS", 0)
    released = threading.Event()
    setup = Setup(walk(batch_size=1), locate(tmp_path / "s.zarr"))
    assert Stages(InlineExecutor(), [lambda _: released.wait()]).run(setup).computed == 3
    released.set()


def test_parts_come_back_in_order(executor):
    assert list(map_parts(executor, lambda n: n * n, range(9), 1)) == [n * n for n in range(9)]


def test_a_part_is_tried_again_after_a_death_but_not_for_ever(tmp_path):
    def die_twice(name):
        with (tmp_path / name).open("a") as tries:
            tries.write(".")
        return name if len((tmp_path / name).read_text()) > 2 else os._exit(1)

    with ProcessExecutor(2) as executor:
        assert list(map_parts(executor, die_twice, "ab", 3)) == ["a", "b"]
        with pytest.raises(PartLostError):
            list(map_parts(executor, die_twice, "c", 2))


def test_workers_that_die_before_any_member_end_the_run_with_their_reason(tmp_path):
    setup = Setup(walk(), locate(tmp_path / "s.zarr"))

    class Doomed(ProcessExecutor):
        def submit(self, call, report):
            return super().submit(lambda _: os._exit(7), report)

    with pytest.raises(EnsembleError, match=r"died outside any member.*exit code 7"):
        Stages(Doomed(2)).run(setup)
