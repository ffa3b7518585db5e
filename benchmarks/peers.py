"""One peer on one workload: `python peers.py PEER WORKLOAD MEMBERS STORE`.

Each imports only what it needs, and may run in an environment that lacks this package.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import workloads

OUTPUTS = {"small": ["susceptible", "infected", "recovered"], "field": ["u"], "heavy": ["seconds"]}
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


def numba_by_hand(workload: str, values: np.ndarray, store: str) -> None:
    import numba

    numba.njit(workloads.runoff_by_hand)(values, **workloads.weather())


def dapper(workload: str, values: np.ndarray, store: str) -> None:
    """Its own set-up of Sakov and Oke (2008), with a member for each value."""
    import dapper
    from dapper.da_methods import EnKF
    from dapper.mods.Lorenz96.sakov2008 import HMM

    dapper.set_seed(3000)
    HMM.tseq.Ko = 999
    truth, observed = HMM.simulate()
    method = EnKF("Sqrt", N=len(values), infl=1.02)
    method.assimilate(HMM, truth, observed, liveplots=False)
    method.stats.average_in_time()
    assert method.avrgs.rmse.a.val < 0.25


if __name__ == "__main__":
    peer, workload, members, store = sys.argv[1:]
    peers = {each.__name__: each for each in (pool, xyzpy, xyzpy_alone, numba_by_hand, dapper)}
    peers[peer](workload, workloads.values(workload, int(members)), store)
