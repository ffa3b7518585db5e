import json
import os
import signal
import subprocess
import sys
import uuid

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import LocalCluster

from prefect_ensemble import Study, open_results
from prefect_ensemble.flows import score
from tests.analysis.scoring.test_live import scalars
from tests.analysis.support import Plane, gauge, line
from tests.analysis.test_commands import latest_artifact
from tests.conftest import wait_until
from tests.support import run, write

pytestmark = pytest.mark.xdist_group("analysis")

MEMORY_LIMIT = 350_000_000


@pytest.mark.slow
def test_a_store_larger_than_the_memory_of_the_worker(tmp_path, prefect_api):
    store, slopes, times = tmp_path / "large.zarr", np.arange(24), np.arange(32)
    study = Study(
        model=Plane,
        clock={"values": times},
        parameters={"size": 256},
        sweep={"slope": slopes},
        encoding={"depth": {"compressor": "none"}},
        store=store,
    )
    run(study, store)
    assert sum(file.stat().st_size for file in store.rglob("*")) > MEMORY_LIMIT
    truth = open_results(store).depth.isel(member=5).reset_coords(drop=True)
    xr.Dataset({"depth": truth}).drop_encoding().to_netcdf(tmp_path / "truth.nc")
    survey = {"name": "map", "file": tmp_path / "truth.nc", "compare": "depth"}

    # Dask would have every array given back to the system, which is several times slower.
    with (
        dask.config.set({"distributed.nanny.pre-spawn-environ": {}}),
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            memory_limit=MEMORY_LIMIT,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
    ):
        workers = set(cluster.scheduler.workers)
        card = score(
            study.replace(
                validation=survey | {"metrics": "bias"},
                cluster={"address": cluster.scheduler_address},
            )
        )
        assert cluster.scheduler.n_tasks >= 4
        assert set(cluster.scheduler.workers) == workers
    assert card.best[0].parameters == {"slope": 5}
    bias = open_results(store).map__depth__bias
    np.testing.assert_allclose(bias, (slopes - 5) * times.mean(), atol=1e-9)


def test_a_metric_travels_with_its_helpers_and_outlives_a_worker(
    tmp_path, prefect_api, monkeypatch
):
    monkeypatch.setattr("prefect_ensemble.analysis.runner.LITTLE_BYTES", 0)
    file = write(
        tmp_path,
        whereabouts_py="from os import getpid",
        metric_py="""
            import os, pathlib

            def process(simulated, observed):
                from whereabouts import getpid

                if not (died := pathlib.Path(__file__).with_name("died")).exists():
                    died.touch()
                    os._exit(1)
                return getpid()
        """,
    )
    study = line(gauge(metrics=[f"{file}:process", "crps"]), cluster={"workers": 1})
    run(study, tmp_path / "s.zarr")
    card = score(study.replace(store=tmp_path / "s.zarr"))
    assert (tmp_path / "died").exists()
    assert card.best[0].scores["gauge__height__process"] not in (None, os.getpid())
    # At time t the members are t, 2t and 4t, and 2t is observed: the CRPS is t - 2t/3.
    assert card.ensemble == pytest.approx({"gauge__height__crps": 2 / 3})


@pytest.mark.slow
def test_a_killed_run_goes_on_logging_where_it_was(tmp_path, prefect_api):
    name = f"slow-{uuid.uuid4().hex[:8]}"
    (tmp_path / "slowly").touch()
    study = write(
        tmp_path,
        seen_csv="time,height\n" + "".join(f"{time},0\n" for time in range(2001)),
        slow_py="""
            import pathlib, time
            from prefect_ensemble import Process, state

            class Slow(Process):
                height: float = state()

                def initialize(self, ctx):
                    self.height = 0.0

                def step(self, ctx):
                    self.height += 2
                    if ctx.step > 10 and pathlib.Path(__file__).with_name("slowly").exists():
                        time.sleep(0.1)
        """,
        **{
            f"{name}_yaml": """
                model: slow.py
                clock: {stop: 2000, step: 1}
                checkpoint: {every_wall: 0.2}
                store: slow.zarr
                watch: {ignore: slowly}
                validation: {name: gauge, file: seen.csv, compare: height, metrics: bias}
                tensorboard: logs
            """
        },
    )
    command = [sys.executable, "-m", "prefect_ensemble", "run", study, "--json"]
    log = tmp_path / "log"
    with log.open("w") as errors:
        process = subprocess.Popen(command, stderr=errors, start_new_session=True)
    try:
        wait_until(lambda: log.read_text().count("So far, gauge__height__bias") > 1)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert "Scores so far" in latest_artifact(f"{name}-scores")
    before = scalars(tmp_path / "logs" / "gauge")

    (tmp_path / "slowly").unlink()
    summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert summary["scores"]["best"][0]["scores"] == {"gauge__height__bias": 2000}
    *live, last = scalars(tmp_path / "logs" / "gauge")
    assert (live[: len(before)], last) == (before, (2000, 2000))
    # After n steps the store has the heights 0, 2, ..., 2(n - 1).
    assert live == sorted({(step, step - 1) for step, _ in live if step < 2000})
