"""The table of docs/performance.md: `make bench`. It takes about 25 minutes on an idle machine."""

import argparse
import contextlib
import functools
import os
import statistics
import sys
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path

from further_rows import FURTHER_ROWS
from measuring import Cost, prefect_server
from rows import Contender, Row, rows

HEADINGS = ["workload", "s", "MB", "against", "its s", "its MB", "result", "target", "met"]
AGREEMENT = 0.02
"""The median of three times lies between any two, so two that are this close need no third."""


def run_once(contender: Contender, scratch: str) -> Cost:
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        return contender(Path(folder))


def contend(row: Row, scratch: str, repeats: int) -> list[list[Cost]]:
    """Time ours, and then any other contender."""
    if row.prepare:
        run_once(row.prepare, scratch)
    costs: dict[Contender, list[Cost]] = {
        each: [] for each in (row.ours, row.other) if callable(each)
    }
    # In turns, so that a slow spell of the machine falls on all alike.
    for contender, found in [*costs.items()] * repeats:
        is_settled = len(found) == 2 and max(found).seconds <= min(found).seconds * (1 + AGREEMENT)
        if not (repeats == 3 and is_settled):
            found.append(run_once(contender, scratch))
    return list(costs.values())


def summary_of(costs: list[Cost]) -> tuple[float, list[str]]:
    """Give the median seconds, and the cells for time and memory."""
    seconds, megabytes = (statistics.median(each) for each in zip(*costs, strict=True))
    spread = f"{min(costs).seconds:.3g} to {max(costs).seconds:.3g}"
    return seconds, [f"{seconds:.3g} ({spread})", f"{megabytes:,.0f}"]


def cells_of(row: Row, costs: list[list[Cost]]) -> list[str]:
    ours, our_cells = summary_of(costs[0])
    if row.other is None:
        return [row.title, *our_cells]
    other, cells = (
        summary_of(costs[1]) if callable(row.other) else (row.other, [f"{row.other:g}", ""])
    )
    result = row.scale.of(ours, other)
    cells = [row.title, *our_cells, row.against, *cells, row.scale.wording.format(result)]
    if row.target is None:
        return cells
    target = f"{row.target:.0%}" if "%" in row.scale.wording else f"{row.target:g}"
    return [*cells, target, "yes" if row.scale.meets(result, row.target) else "no"]


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join([*cells, *[''] * (len(HEADINGS) - len(cells))])} |", flush=True)


def main() -> int:
    names = [*rows(is_trial=False), *FURTHER_ROWS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(names)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--trial", action="store_true", help="run the table once, with few members")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in names]:
        parser.error(f"There is no row '{unknown[0]}'. Choose from {', '.join(names)}.")
    table, failures = rows(is_trial=arguments.trial), 0
    repeats = 1 if arguments.trial else arguments.repeats
    chosen = [(table | FURTHER_ROWS)[name] for name in arguments.rows or table]
    os.environ.update(
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
        DO_NOT_TRACK="1",
    )
    print_row(HEADINGS)
    print("|---" * len(HEADINGS) + "|", flush=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        server = functools.cache(lambda: stack.enter_context(prefect_server(Path(scratch, "home"))))
        for row in chosen:
            try:
                if row.needs_server:
                    server()
                cells = cells_of(row, contend(row, scratch, repeats))
            except Exception:
                traceback.print_exc()
                cells, failures = [row.title, "failed"], failures + 1
            print_row(cells)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
