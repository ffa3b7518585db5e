"""Rows without a target, which run only when they are named."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import workloads
import xarray as xr
from contenders import ours, peer
from measuring import Cost
from rows import Row


def runoff(members: int, folder: Path) -> Cost:
    weather = workloads.weather()
    days = {"time": np.arange(workloads.RUNOFF_DAYS)}
    xr.Dataset({name: ("time", each) for name, each in weather.items()}, days).to_netcdf(
        folder / "weather.nc"
    )
    cost = ours(
        "simulate",
        folder,
        "models.py:Runoff",
        clock={"stop": workloads.RUNOFF_DAYS, "step": 1},
        parameters={name: {"file": "weather.nc"} for name in weather},
        sweep={"capacity": {"linspace": [*workloads.RANGES["runoff"], members]}},
        outputs=[{"variables": ["squared_error"], "at": "end"}],
    )
    expected = workloads.runoff_by_hand(workloads.values("runoff", 2), **weather)
    np.testing.assert_array_equal(
        xr.open_zarr(folder / "out.zarr").squared_error[[0, -1]], expected
    )
    return cost


def after_start(run: Callable[[int, Path], Cost], folder: Path) -> Cost:
    """For each 100,000 members, from the difference between a million more and a few."""
    costs = []
    for members in (2, 2, 1_000_002):  # the first fills the compiler's cache
        costs.append(run(members, Path(tempfile.mkdtemp(dir=folder))))
    return costs[2]._replace(seconds=(costs[2].seconds - costs[1].seconds) / 10)


def one_round(folder: Path) -> Cost:
    """The difference between a search of 55 rounds and one of 5, for each round."""
    rows = "".join(f"{t},{each}\n" for t, each in enumerate(workloads.small(1.0)[1]))
    (folder / "seen.csv").write_text(f"time,infected\n{rows}")
    costs = []
    for rounds in (5, 55):
        search = {"ranges": {"value": [0.2, 2]}, "budget": 16 * rounds, "method": "cmaes"}
        cost = ours(
            "calibrate",
            folder,
            "models.py:Noisy",
            clock={"stop": 20, "step": workloads.SMALL_DT},
            outputs=[{"variables": ["infected"], "every": 1}],
            validation={"name": "seen", "file": "seen.csv", "compare": "infected"},
            calibrate=search | {"store": f"{rounds}.zarr"},
        )
        assert xr.open_zarr(folder / f"{rounds}.zarr").sizes["member"] == 16 * rounds
        costs.append(cost)
    return costs[1]._replace(seconds=(costs[1].seconds - costs[0].seconds) / 50)


def filtered(folder: Path, model: str, seen: xr.DataArray, section: Any, **keys: Any) -> Cost:
    seen.to_dataset(name="u").to_netcdf(folder / "seen.nc")
    observations = {"name": "seen", "file": "seen.nc", "compare": "u", "error": {"normal": 1}}
    assimilate = {"observations": "seen", "update": "u", **section}
    return ours("simulate", folder, model, validation=observations, assimilate=assimilate, **keys)


def lorenz(folder: Path) -> Cost:
    rng, truth = np.random.default_rng(0), [np.eye(40)[0]]
    for _ in range(1000):
        truth.append(workloads.lorenz(truth[-1], 0.05))
    labels = {"time": np.arange(1, 1001) * 0.05, "x": np.arange(40)}
    seen = xr.DataArray(truth[1:] + rng.normal(size=(1000, 40)), labels, ["time", "x"])
    clock = {"stop": 50, "step": 0.05}
    cost = filtered(
        folder, "filters.py:Lorenz96", seen, {"inflation": 1.02}, clock=clock, replicates=40
    )
    misses = xr.open_zarr(folder / "out.zarr").u.mean("member").to_numpy() - truth
    assert np.sqrt((misses[401:] ** 2).mean(axis=1)).mean() < 0.25
    return cost


def large_update(folder: Path) -> Cost:
    """Three updates from 100 points, each of which reaches a few thousand cells."""
    points = np.arange(50, 1000, 100)
    labels = {"time": [1, 2, 3], "y": points, "x": points}
    seen = xr.DataArray(np.full((3, 10, 10), 3.0), labels, ["time", "y", "x"])
    section = {"localize": {dim: {"half_width": 15} for dim in "yx"}}
    cost = filtered(
        folder, "filters.py:Sheet", seen, section, clock={"stop": 3, "step": 1}, replicates=50
    )
    there = xr.open_zarr(folder / "out.zarr").u.sel(y=50, x=50).mean("member")
    assert abs(there[0]) < 0.6 and there[-1] > 1.5
    return cost


FURTHER_ROWS = {
    "runoff": Row(
        "runoff, 100,000, compiled, after start-up",
        partial(after_start, runoff),
        "Numba by hand",
        partial(after_start, partial(peer, "numba_by_hand", "runoff")),
    ),
    "round": Row("one round of a search", one_round, needs_server=True),
    "lorenz": Row(
        "Lorenz-96, 1,000 cycles", lorenz, "DAPPER", partial(peer, "dapper", "small", 40)
    ),
    "update": Row("50 fields of a million values, 3 updates", large_update),
}
