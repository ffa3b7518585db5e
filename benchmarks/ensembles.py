"""Every contender on every workload: `make bench`. It takes an hour or two on an idle machine."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import workloads
import zarr
from measuring import Cost, measure, prefect_server
from peers import OUTPUTS, function_of

HERE = Path(__file__).parent.absolute()
OURS = "prefect-ensemble"
COMMAND = [sys.executable, "-m", "prefect_ensemble"]
CHECKED_MEMBERS = 8
ENVIRONMENTS = {
    "xyzpy": ["xyzpy", "matplotlib", "zarr"],
    # The last versions with which xarray-simlab's own runner works.
    "simlab": [
        *("xarray-simlab==0.5.0", "xarray==2024.6.0", "zarr==2.18.7", "numpy==2.3.5"),
        *("numcodecs==0.15.1", "distributed"),
    ],
}


@dataclass(frozen=True)
class Row:
    name: str
    workload: str
    members: int
    model: str
    peers: tuple[str, ...]


ROWS = [
    Row("tiny", "small", 2, "Small", ("prefect_by_hand", "xyzpy_alone")),
    Row("thousand", "small", 1000, "Small", ("simlab", "prefect_by_hand", "xyzpy_alone")),
    Row("many", "small", 100_000, "Small", ("xyzpy", "xyzpy_alone", "pool")),
    Row("million", "small", 1_000_000, "Vectorized", ("pool",)),
    Row(
        "field",
        "field",
        128,
        "Field",
        ("xyzpy", "xyzpy_alone", "prefect_by_hand", "simlab", "pool"),
    ),
    Row("heavy", "heavy", 240, "Heavy", ("pool",)),
    Row("spread", "spread", 240, "Heavy", ("pool",)),
]


def write_study(row: Row, folder: Path) -> Path:
    stop, step, outputs = {
        "small": (20, workloads.SMALL_DT, {"every": 1}),
        "field": (workloads.FIELD_STEPS, 1, {"every": workloads.FIELD_EVERY}),
    }.get(row.workload, (1, 0.01, {"at": "end"}))
    is_even = row.workload in OUTPUTS
    study = {
        "model": f"{HERE / 'models.py'}:{row.model}",
        "clock": {"start": 0, "stop": stop, "step": step},
        "sweep": {
            "value": {"linspace": [*workloads.RANGES[row.workload], row.members]}
            if is_even
            else workloads.values(row.workload, row.members).tolist()
        },
        "outputs": [{"variables": OUTPUTS.get(row.workload, ["seconds"]), **outputs}],
        "store": "out.zarr",
        "cluster": {"workers": 2},
    }
    (folder / "study.json").write_text(json.dumps(study))
    return folder / "study.json"


def python_for(peer: str) -> Path:
    if peer not in ENVIRONMENTS:
        return Path(sys.executable)
    home = HERE.parent / "build" / f"bench-{peer}"
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *ENVIRONMENTS[peer]], check=True)
        (home / "ready").touch()
    return home / "bin/python"


def check(row: Row, store: Path) -> None:
    """Members from all over the store must equal the plain function's, before a time counts."""
    group, values = zarr.open_group(store, mode="r"), workloads.values(row.workload, row.members)
    if row.workload not in OUTPUTS:
        np.testing.assert_array_equal(group["seconds"], values)
        return
    for member in np.linspace(0, row.members - 1, CHECKED_MEMBERS).astype(int).tolist():
        expected = function_of(row.workload)(values[member])
        names = OUTPUTS[row.workload]
        for name, each in zip(names, expected if len(names) > 1 else [expected], strict=True):
            array = group[name if name in group else f"model__{name}"]
            assert array.shape[0] == row.members
            np.testing.assert_allclose(array[member], each, rtol=1e-9)


def contend(row: Row, contender: str, folder: Path) -> Iterator[tuple[str, Cost]]:
    store = folder / "out.zarr"
    if contender == OURS:
        command: list[object] = [*COMMAND, "run", write_study(row, folder)]
    else:
        command = [
            python_for(contender.removesuffix("_alone")),
            HERE / "peers.py",
            contender,
            row.workload,
            row.members,
            store,
        ]
    cost = measure(command, folder)
    if contender != "pool":
        check(row, store)
    yield contender, cost
    if contender == OURS and row.name == "many":
        yield f"{OURS}, rerun", measure(command, folder)
        yield f"{OURS}, status", measure([*COMMAND, "status", store], folder)
        measure([*command, "--overwrite", "--set", "sweep.value=[0.2, 2.0]"], folder)
        yield f"{OURS}, widened from 2", measure(command, folder)
        check_widened(store, row.members)


def check_widened(store: Path, members: int) -> None:
    status = np.asarray(zarr.open_group(store, mode="r")["status"])
    assert status.tolist() == [1] * members


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(row.name for row in ROWS)}")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for peer in ENVIRONMENTS:
        python_for(peer)
    print("| workload | members | contender | seconds | range | MB | time over ours |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, prefect_server(Path(scratch, "prefect")):
        for row in [row for row in ROWS if row.name in arguments.rows or not arguments.rows]:
            costs: dict[str, list[Cost]] = {}
            # In turns, so that a slow spell of the machine falls on all alike.
            for contender in [OURS, *row.peers] * arguments.repeats:
                folder = Path(tempfile.mkdtemp(dir=scratch))
                for label, cost in contend(row, contender, folder):
                    costs.setdefault(label, []).append(cost)
                shutil.rmtree(folder)
            ours = statistics.median(cost.seconds for cost in costs[OURS])
            for label, each in costs.items():
                seconds = [cost.seconds for cost in each]
                middle = statistics.median(seconds)
                memory = statistics.median(cost.megabytes for cost in each)
                print(
                    f"| {row.workload} | {row.members:,} | {label} | {middle:.1f} | "
                    f"{min(seconds):.1f} to {max(seconds):.1f} | {memory:,.0f} | "
                    f"{middle / ours:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
