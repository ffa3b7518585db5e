"""How time, memory and files grow with members, steps and output: `python benchmarks/scale.py`."""

import json
import shutil
import tempfile
import time
from pathlib import Path

import xarray as xr
from ensembles import COMMAND, HERE
from measuring import measure, prefect_server

SCALARS = ["susceptible", "infected", "recovered"]
# Model, members, steps, and the steps between snapshots.
CASES = [
    ("Small", 10_000, 200, 10),
    ("Small", 100_000, 200, 10),
    ("Small", 10_000, 2000, 10),
    ("Small", 2, 10_000, 1),
    ("Vectorized", 100_000, 200, 10),
    ("Vectorized", 1_000_000, 200, 10),
    ("Field", 1, 2_000, 1),
    ("Field", 1, 20_000, 1),
]


def seconds_to_load(array: xr.DataArray) -> float:
    started = time.perf_counter()
    array.load()
    return time.perf_counter() - started


def main() -> None:
    print("| model | members | steps | output, MB | seconds | MB | files | one member | one time |")
    print("|---|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, prefect_server(Path(scratch, "prefect")):
        for model, members, steps, every in CASES:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            names = ["u"] if model == "Field" else SCALARS
            study = {
                "model": f"{HERE / 'models.py'}:{model}",
                "clock": {"stop": steps / 100, "step": 0.01},
                "sweep": {"value": {"linspace": [0.05, 0.2, members]}},
                "outputs": {"variables": names, "every": every / 100},
                "store": "out.zarr",
                "cluster": {"workers": 2},
            }
            (folder / "study.json").write_text(json.dumps(study))
            cost = measure([*COMMAND, "run", "study.json"], folder)
            files = sum(path.is_file() for path in folder.rglob("*"))
            stored = xr.open_zarr(folder / "out.zarr")[names].reset_coords(drop=True)
            array = stored[names[0]]
            member = "" if model == "Field" else f"{seconds_to_load(array[-1]):.2f} s"
            print(
                f"| {model} | {members:,} | {steps:,} | {stored.nbytes / 1e6:,.0f} | "
                f"{cost.seconds:.1f} | {cost.megabytes:,.0f} | {files:,} | {member} | "
                f"{seconds_to_load(array[:, -1]):.2f} s |",
                flush=True,
            )
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
