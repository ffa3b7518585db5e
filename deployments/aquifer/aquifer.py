"""A pumped aquifer beside a river, in MODFLOW 6. The valley is invented, and mf6 is on the PATH."""

import shutil

import numpy as np
import xarray as xr

from prefect_ensemble import ExternalProgram, param

SHAPE = (16, 24)
WELLS = {f"W{row:02}{column:02}": (row, column) for row in (2, 7, 13) for column in (4, 9, 15, 21)}
# What MODFLOW writes for each layer and time: a header of 52 bytes, and then the heads.
RECORD = np.dtype([("header", "V52"), ("head", "<f8", SHAPE)])


def write_inputs(folder, values):
    np.savetxt(folder / "conductivity.txt", 10 * np.exp(values["logk"]), "%.17e")
    start = np.full(SHAPE, 20.0)
    if values["clock_start"] != 0:
        start = np.fromfile(folder / "heads.bin", RECORD)["head"][-1]
        if not (folder / "first.bin").exists():
            shutil.copy(folder / "heads.bin", folder / "first.bin")
    np.savetxt(folder / "start.txt", start, "%.17e")


def read_heads(path):
    head = np.fromfile(path, RECORD)["head"][-1]
    first = path.with_name("first.bin")
    unpumped = np.fromfile(first if first.exists() else path, RECORD)["head"][0]
    metres, at_wells = {"units": "m"}, [head[cell] for cell in WELLS.values()]
    return xr.Dataset(
        {
            "heads": (("y", "x"), head, metres),
            "drawdown": (("y", "x"), unpumped - head, metres),
            "level": ("well", at_wells, metres),
        },
        {"well": list(WELLS)},
    )


def read_river(path):
    leakage = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)[-1, 1]
    return xr.DataArray(-leakage, name="baseflow", attrs={"units": "m3/d"})


def require_convergence(path):
    # With CONTINUE in mfsim.nam, MODFLOW would go on, and end with exit code 0.
    if "convergence failure" in path.read_text().lower():
        raise RuntimeError("MODFLOW did not converge.")


aquifer = ExternalProgram(
    ["mf6"],
    files={".": "deck"},
    templates=[f"templates/valley.{package}" for package in ("tdis", "sto", "rch", "wel")],
    prepare=write_inputs,
    parameters={
        "logk": param(np.zeros(SHAPE), dims=("y", "x"), description="log of conductivity / 10 m/d"),
        "pumping": param(800.0, units="m3/d", ge=0),
        "recharge": param(0.0005, units="m/d", ge=0),
        "storativity": param(0.01, gt=0),
    },
    results={"mfsim.lst": require_convergence, "heads.bin": read_heads, "river.csv": read_river},
    restart=["heads.bin", "first.bin"],
    stepped=True,
    time_limit=60,
)
