"""One peer on one workload: `python peers.py PEER WORKLOAD MEMBERS STORE`.

Each imports only what it needs, and may run in an environment that lacks this package.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import workloads

SNAPSHOTS = 21
OUTPUTS = {"small": ["susceptible", "infected", "recovered"], "field": ["u"]}
DIMS = {"small": ("time",), "field": ("time", "y", "x")}


def function_of(workload: str) -> Callable[[float], Any]:
    return {"small": workloads.small, "field": workloads.field}.get(workload, workloads.heavy)


def discard(job: tuple[str, float]) -> None:
    function_of(job[0])(job[1])


def pool(workload: str, values: np.ndarray, store: str) -> None:
    import multiprocessing

    with multiprocessing.Pool(2) as workers:
        jobs = [(workload, value) for value in values.tolist()]
        workers.map(discard, jobs, chunksize=None if workload == "small" else 1)


def by_keyword(workload: str, value: float) -> Any:
    return function_of(workload)(value)


def xyzpy(workload: str, values: np.ndarray, store: str, workers: int | None = 2) -> None:
    import xyzpy

    names = OUTPUTS[workload]
    runner = xyzpy.Runner(
        by_keyword,
        var_names=names,
        var_dims=dict.fromkeys(names, DIMS[workload]),
        resources={"workload": workload},
    )
    results = runner.run_combos({"value": values.tolist()}, verbosity=0, num_workers=workers)
    results.to_zarr(store)


def xyzpy_alone(workload: str, values: np.ndarray, store: str) -> None:
    """It sends members to its workers one by one, so small ones are quicker without workers."""
    xyzpy(workload, values, store, workers=None)


def prefect_by_hand(workload: str, values: np.ndarray, store: str) -> None:
    import dask.array
    import xarray as xr
    from prefect import flow, task
    from prefect.cache_policies import NO_CACHE
    from prefect_dask import DaskTaskRunner

    dims, names, function = ("member", *DIMS[workload]), OUTPUTS[workload], function_of(workload)
    shape = (SNAPSHOTS,) if workload == "small" else (SNAPSHOTS, *[workloads.FIELD_SIZE] * 2)

    @task(cache_policy=NO_CACHE)
    def member(number: int, value: float) -> None:
        outputs = function(value) if len(names) > 1 else [function(value)]
        piece = xr.Dataset({k: (dims, v[None]) for k, v in zip(names, outputs, strict=True)})
        piece.to_zarr(store, region={"member": slice(number, number + 1)})

    cluster = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}

    @flow(task_runner=DaskTaskRunner(cluster_kwargs=cluster))
    def ensemble() -> None:
        empty = dask.array.empty((len(values), *shape), chunks=(1, *shape))
        xr.Dataset(dict.fromkeys(names, (dims, empty))).to_zarr(store, compute=False)
        member.map(range(len(values)), values.tolist()).result()

    ensemble()


def simlab(workload: str, values: np.ndarray, store: str) -> None:
    import xsimlab as xs
    from distributed import Client
    from simlab_models import MODELS

    steps, every = {
        "small": (workloads.SMALL_STEPS, workloads.SMALL_EVERY),
        "field": (workloads.FIELD_STEPS, workloads.FIELD_EVERY),
    }[workload]
    model, clock = MODELS[workload], np.arange(steps + 1)
    setup = xs.create_setup(
        model=model,
        clocks={"clock": clock, "time": clock[::every]},
        master_clock="clock",
        input_vars={"model__value": ("member", values)},
        output_vars={f"model__{name}": "time" for name in OUTPUTS[workload]},
    )
    with Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
        setup.xsimlab.run(
            model=model, batch_dim="member", store=store, parallel=True, scheduler=client
        )


if __name__ == "__main__":
    peer, workload, members, store = sys.argv[1:]
    peers = {each.__name__: each for each in (pool, xyzpy, xyzpy_alone, prefect_by_hand, simlab)}
    peers[peer](workload, workloads.values(workload, int(members)), store)
