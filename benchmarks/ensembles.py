"""The table of docs/performance.md: `make bench`. It takes half an hour on an idle machine."""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from measuring import Cost, prefect_server
from rows import ROWS, Row


def contend(row: Row, scratch: str, repeats: int) -> dict[str, list[Cost]]:
    costs: dict[str, list[Cost]] = {}
    # In turns, so that a slow spell of the machine falls on all alike.
    for name, run in [*row.contenders.items()] * repeats:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        costs.setdefault(name, []).append(run(folder))
        shutil.rmtree(folder)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(ROWS)}")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("| workload | contender | s | range | MB | largest process, MB | time over ours |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, prefect_server(Path(scratch, "prefect")):
        for row in map(ROWS.__getitem__, arguments.rows or ROWS):
            ours = None
            for name, costs in contend(row, scratch, arguments.repeats).items():
                seconds, *memory = (statistics.median(each) for each in zip(*costs, strict=True))
                ours, fastest, slowest = ours or seconds, min(costs).seconds, max(costs).seconds
                cells = [row.title, name, f"{seconds:.3g}", f"{fastest:.3g} to {slowest:.3g}"]
                cells += [*(f"{each:,.0f}" for each in memory), f"{seconds / ours:.2f}"]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
