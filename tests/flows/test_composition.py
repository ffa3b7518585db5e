"""Ensembles among a user's own flows, tasks and task runners."""

import os
import shutil
import uuid

import pytest
from prefect import flow, task
from prefect.events.clients import AssertingEventsClient
from prefect.events.worker import EventsWorker
from prefect_dask import DaskTaskRunner, get_dask_client

from prefect_ensemble import Study, simulate
from prefect_ensemble.flows import run_ensemble
from prefect_ensemble.integration.assets import asset_at
from prefect_ensemble.tasks import (
    STORE_CONTENTS,
    EnsembleTaskRunner,
    create_store,
    export_results,
    finalize_store,
    run_batches,
    set_up,
)
from tests.support import assert_same_members, results, walk, write

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("prefect_api"),
    pytest.mark.filterwarnings("ignore:.*without a flow run id"),
]


def test_the_stock_task_runner_runs_the_members(tmp_path, dask_scheduler):
    study = walk(store=tmp_path / "s.zarr")
    run_ensemble.with_options(task_runner=DaskTaskRunner(address=dask_scheduler))(study)
    assert_same_members(results(study.store), simulate(study))


@pytest.mark.parametrize("shares_the_cluster", [False, True])
def test_inside_tasks_on_every_thread_of_the_stock_task_runner(
    tmp_path, dask_scheduler, shares_the_cluster
):
    @task
    def inside(name):
        cluster = {"address": dask_scheduler} if shares_the_cluster else {"workers": 1}
        clock, store = {"stop": 2, "step": 1}, tmp_path / name
        return run_ensemble(Study(model="sir", clock=clock, store=store, cluster=cluster)).computed

    @flow(task_runner=DaskTaskRunner(address=dask_scheduler))
    def outside():
        return inside.map(["a.zarr", "b.zarr"]).result()

    assert outside() == [1, 1]


def test_a_flows_own_tasks_get_processes_of_their_own():
    assert flow(lambda: task(lambda: os.getpid()).submit().result()).with_options(
        task_runner=EnsembleTaskRunner()
    )() not in (None, os.getpid())


def test_prefect_dask_finds_the_runners_cluster(dask_scheduler):
    @flow(task_runner=EnsembleTaskRunner(address=dask_scheduler))
    def on_the_cluster():
        task(lambda: None).submit().wait()
        with get_dask_client() as client:
            return client.scheduler.address

    assert on_the_cluster() == dask_scheduler


def test_stores_and_exports_are_assets(tmp_path):
    store, out = tmp_path / "my store.zarr", tmp_path / "out.csv"

    @flow
    def pipeline():
        with create_store(set_up(walk(store=store))) as run:
            run_batches(run)
            export_results(finalize_store(run).store, out, variables="highest")

    EventsWorker.set_client_override(AssertingEventsClient)
    try:
        pipeline()
        EventsWorker.instance().drain()
    finally:
        EventsWorker.set_client_override(None)
    made, exported = (
        event
        for event in AssertingEventsClient.last.events
        if event.event == "prefect.asset.materialization.succeeded"
    )
    assert made.resource.id.startswith(f"file://{tmp_path}/my_store.zarr")
    assert made.payload["computed"] == 3
    assert exported.resource.id == f"file://{out}"
    assert made.resource.id in [each.id for each in exported.related]
    assert asset_at("/a b.zarr").key != asset_at("/a_b.zarr").key


@pytest.fixture
def is_computed():
    calls = []

    @task(cache_policy=STORE_CONTENTS)
    def downstream(source, token):
        calls.append(source)

    def call(source, token=uuid.uuid4().hex):  # noqa: B008
        before = len(calls)
        downstream(source, token)
        return len(calls) > before

    return call


def test_a_task_is_cached_for_as_long_as_its_store_is_unchanged(tmp_path, is_computed):
    store = tmp_path / "s.zarr"
    assert is_computed(store) and is_computed(store)  # an absent store vouches for nothing
    simulate(walk(), store)
    assert is_computed(store)
    simulate(walk(), store)
    assert not is_computed(str(store))
    assert is_computed(store, token="another argument")
    for change in ({"drift": range(4)}, {"stop": 9}):
        simulate(walk(**change), store)
        assert is_computed(store)
    shutil.rmtree(store)
    assert is_computed(store)


@pytest.mark.parametrize("store", ["", "store: s.zarr"])
def test_a_study_counts_by_its_model_and_inputs_and_not_by_its_path(tmp_path, is_computed, store):
    model = "def f(x=0): return {'y': x + 1}"
    file = write(tmp_path, m_py=model, s_yaml=f"model: m.py:f\n{store}")
    simulate(file, tmp_path / "s.zarr")
    assert is_computed(file)
    write(tmp_path, m_py=f"{model}  # a comment")
    assert not is_computed(Study.from_file(file))
    write(tmp_path, m_py=model.replace("+ 1", "+ 2"))
    assert is_computed(file)


def test_a_study_counts_by_all_that_its_scores_and_searches_depend_on(tmp_path, is_computed):
    study = """
        model: m.py:f
        validation: {name: site, file: "seen-*.csv", compare: y, metrics: "own.py:gap"}
        posterior: {ranges: {x: [0, 1]}}
    """
    files = {
        "m_py": f"def f(x=0): return {{'y': x + float(open('{tmp_path}/level.txt').read())}}",
        "level_txt": "1",
        "seen-a_csv": "y\n1\n",
        "own_py": "def gap(simulated, observed): return 1",
        "s_yaml": study,
    }
    file = write(tmp_path, **files)
    assert is_computed(file) and not is_computed(file)
    for name in ("level_txt", "seen-a_csv", "own_py", "s_yaml"):
        write(tmp_path, **{name: files[name].replace("1", "2")})
        assert is_computed(file), name
