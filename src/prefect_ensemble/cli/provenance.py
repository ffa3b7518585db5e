"""`prefect-ensemble provenance`"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import add_json, add_store, read_store
from prefect_ensemble.errors import escape_controls
from prefect_ensemble.format import Kind
from prefect_ensemble.store.catalog import Catalog, read_catalog
from prefect_ensemble.store.provenance import extract, report

Rows = Iterator[tuple[str, str]]
_NAMES_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    parser.add_argument(
        "--extract",
        type=Path,
        metavar="DIR",
        help="write the study, the model's source and its templates into this folder",
    )
    add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    place = read_store(arguments)
    catalog = read_catalog(place)
    found = report(place, catalog)
    written = extract(catalog, arguments.extract) if arguments.extract else []
    if arguments.json:
        print(json.dumps(found))
        return 0
    rows = [("Store", place.location), *_rows(found), *(("Extracted", str(p)) for p in written)]
    print(escape_controls(terminal.table(rows)))
    if written and (lacking := _not_extracted(catalog, written)):
        print(
            escape_controls(
                f"\nTo run it again, add what the store does not hold: {', '.join(lacking)}."
            )
        )
    if not catalog.versions:
        print("\nThe release that made this store did not record its study or its code.")
    return 0


def _not_extracted(catalog: Catalog, written: list[Path]) -> list[str]:
    """The parts of a program or a BMI model that are known only by their digests."""
    names = {name for path in written for name in (path.name, path.stem)}
    lacking = [
        part.name
        for part in catalog.fingerprint
        if part.kind in (Kind.PROGRAM, Kind.HELPER, Kind.FILE)
        or (part.kind is Kind.TEMPLATE and Path(part.name).name not in names)
    ]
    more = len(lacking) - _NAMES_SHOWN
    return lacking[:_NAMES_SHOWN] + [f"and {more:,} more"] * (more > 0)


def _rows(found: dict[str, Any]) -> Rows:
    yield "Model", found["model"]
    yield "Created", f"{found['date_created']} by {found['source']}"
    if "warning" in found:
        yield "Warning", found["warning"]
    changes = found["accepted_changes"]
    for count, change in enumerate([None, *changes]):
        if change:
            yield from _change_rows(change)
        for number, version in enumerate(found["versions"], 1):
            if version["accepted_changes"] == count:
                yield "", ""
                yield f"Version {number}", f"last run {version['when']}"
                yield from _version_rows(version)


def _change_rows(change: dict[str, Any]) -> Rows:
    before, steps = change["computed_before"], change["steps_before"]
    yield "", ""
    yield "Accepted", f"{change['when']}: {'; '.join(change['changes'])}"
    yield "Before it", f"members {before}, up to step {steps:,} at most" if before else "no member"
    yield "After it", f"members {after}" if (after := change["computed_after"]) else "no member"


def _version_rows(version: dict[str, Any]) -> Rows:
    yield "Study", version["study"]
    code = [name for name in version["files"] if name.endswith(".py")]
    yield "Code", ", ".join(code) or "none of its own"
    if git := version["git"]:
        yield "Git", git["commit"] + ", with uncommitted changes" * git["dirty"]
    for each in version["inputs"]:
        yield "Input", ", ".join(filter(None, each.values()))
    yield "Python", f"{version['python']} on {version['platform']}"
    yield "Packages", ", ".join(f"{name} {each}" for name, each in version["packages"].items())
