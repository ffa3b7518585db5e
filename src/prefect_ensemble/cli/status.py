"""`prefect-ensemble status`"""

import argparse
import json
import textwrap

import numpy as np

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import add_json, add_store, read_store
from prefect_ensemble.model.failures import kind_of
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.lease import current_owner
from prefect_ensemble.store.status import FAILED, STATUS_NAMES, read_errors, read_status
from prefect_ensemble.store.table import read_members


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    parser.add_argument(
        "--failures", type=int, default=10, metavar="N", help="show this many (default: 10)"
    )
    add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    place = read_store(arguments)
    catalog = read_catalog(place)
    status = read_status(place, catalog)
    counts = dict(zip(STATUS_NAMES, np.bincount(status, minlength=4).tolist(), strict=True))
    shown = np.flatnonzero(status == FAILED)[: max(arguments.failures, 0)].tolist()
    errors = read_errors(place, catalog, shown)
    members = read_members(place, catalog, range(shown[-1] + 1)) if shown else None
    failures = [
        {"member": member, "parameters": members.describe(member), "error": error}
        for member, error in errors.items()
        if members
    ]
    owner = current_owner(place)
    if arguments.json:
        report = {"store": place.location, "members": catalog.members, **counts}
        print(json.dumps(report | {"in_use_by": owner, "failures": failures}))
        return 0
    clock = catalog.clock
    rows = [
        ("Store", place.location),
        ("Model", catalog.provenance["model"]),
        ("Clock", f"{clock.describe(0)} to {clock.describe(clock.steps)}, {clock.steps:,} steps"),
        (
            "Members",
            f"{catalog.members:,}: " + ", ".join(f"{n:,} {word}" for word, n in counts.items()),
        ),
        *([("In use by", owner)] if owner else []),
        *(("Accepted", "; ".join(each["changes"])) for each in catalog.accepted_changes),
    ]
    print(terminal.table(rows))
    if counts["pending"] and not owner:
        print("\nRunning their study computes the pending members.")
    seen = set()
    for failure in failures:
        error = str(failure["error"])
        headline, _, traceback = error.partition("\n")
        is_new = kind_of(error) not in seen
        print("\n" * is_new + f"Member {failure['member']} ({failure['parameters']}): {headline}")
        # One traceback for each kind of failure is enough.
        if traceback and is_new:
            print(textwrap.indent(traceback, "    "))
        seen.add(kind_of(error))
    if counts["failed"] > len(failures):
        print(f"\n{counts['failed'] - len(failures):,} more; see them with --failures N.")
    return 0
