"""The runs that are timed. Each is made in an empty folder, and checked before it counts."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import workloads
import xarray as xr
import zarr
from measuring import Cost, measure
from peers import OUTPUTS, function_of

HERE = Path(__file__).parent.absolute()
CHECKED_MEMBERS = 8
ENVIRONMENTS = {"xyzpy": ["xyzpy", "matplotlib", "zarr"], "dapper": ["dapper==1.7.1"]}


def ours(command: str, folder: Path, model: str, **keys: Any) -> Cost:
    study = {
        "model": str(HERE / model),
        "store": "out.zarr",
        "cluster": {"workers": 2},
    }
    (folder / "study.json").write_text(json.dumps(study | keys))
    return measure([sys.executable, "-m", "prefect_ensemble", command, "study.json"], folder)


def python_for(peer: str) -> Path:
    if peer not in ENVIRONMENTS:
        return Path(sys.executable)
    home = HERE.parent / "build" / f"bench-{peer}"
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *ENVIRONMENTS[peer]], check=True)
        (home / "ready").touch()
    return home / "bin/python"


def peer(name: str, workload: str, members: int, folder: Path) -> Cost:
    python = python_for(name.removesuffix("_alone"))
    cost = measure([python, HERE / "peers.py", name, workload, members, "out.zarr"], folder)
    if name.startswith("xyzpy"):
        check(workload, members, folder)
    return cost


def sweep(
    command: str, model: str, workload: str, members: int, folder: Path, workers: int = 2
) -> Cost:
    stop, step, saving = {
        "small": (20, workloads.SMALL_DT, {"every": 1}),
        "field": (workloads.FIELD_STEPS, 1, {"every": workloads.FIELD_EVERY}),
    }.get(workload, (1, 0.01, {"at": "end"}))
    cost = ours(
        command,
        folder,
        f"models.py:{model}",
        clock={"stop": stop, "step": step},
        sweep={"value": {"linspace": [*workloads.RANGES[workload], members]}},
        outputs=[{"variables": OUTPUTS[workload], **saving}],
        cluster={"workers": workers},
    )
    check(workload, members, folder)
    return cost


def check(workload: str, members: int, folder: Path) -> None:
    """Members from all over the store must equal the plain function's."""
    group: Any = zarr.open_group(folder / "out.zarr", mode="r")
    names, values = OUTPUTS[workload], workloads.values(workload, members)
    for member in np.linspace(0, members - 1, CHECKED_MEMBERS).astype(int).tolist():
        expected = values[member] if workload == "heavy" else function_of(workload)(values[member])
        for name, each in zip(names, expected if len(names) > 1 else [expected], strict=True):
            assert group[name].shape[0] == members
            np.testing.assert_allclose(group[name][member], each, rtol=1e-9)


def program(members: int, workers: int, seconds: float, folder: Path) -> Cost:
    values = list(range(1, members + 1))
    keys = {"parameters": {"seconds": seconds}, "sweep": {"value": values}}
    cost = ours("simulate", folder, "program.py:waiting", cluster={"workers": workers}, **keys)
    np.testing.assert_array_equal(xr.open_zarr(folder / "out.zarr").echo.squeeze(), values)
    return cost


def boarding_school(command: str, folder: Path) -> Cost:
    """Run the study of `make run` with no server. All such runs share a database."""
    for name in ("study.yaml", "observed.csv"):
        shutil.copy(HERE.parent / "deployments/boarding_school" / name, folder)
    variables = os.environ | {"PREFECT_HOME": str(folder.parent / "no-server")}
    variables.pop("PREFECT_API_URL", None)
    words = [sys.executable, "-m", "prefect_ensemble", command, "study.yaml"]
    cost = measure(words, folder, variables)
    results = xr.open_zarr(folder / "results/boarding_school.zarr")
    np.testing.assert_allclose(results.susceptible + results.infected + results.recovered, 763)
    return cost


def cached(variables: int, folder: Path) -> Cost:
    """Time the call alone, since the imports of a whole process would hide how it grows."""
    cost = measure([sys.executable, HERE / "cached.py", variables], folder)
    return cost._replace(seconds=float((folder / "seconds").read_text()))
