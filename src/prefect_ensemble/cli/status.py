"""`prefect-ensemble status`"""

import argparse
import json
import textwrap

import numpy as np

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import add_json, add_store, read_store
from prefect_ensemble.model.failures import kind_of, split_failure
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.lease import current_owner
from prefect_ensemble.store.nonfinite import describe_first, find_nonfinite, recorded
from prefect_ensemble.store.status import FAILED, STATUS_NAMES, is_whole, read_errors, read_status
from prefect_ensemble.store.table import read_members


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    parser.add_argument(
        "--failures",
        type=int,
        default=10,
        metavar="N",
        help="how many failed members to show (default: 10)",
    )
    add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    place = read_store(arguments)
    catalog = read_catalog(place)
    status = read_status(place, catalog)
    counts = {name: int((status == code).sum()) for code, name in enumerate(STATUS_NAMES)}
    first_few = slice(max(arguments.failures, 0))
    shown = np.flatnonzero(status == FAILED)[first_few].tolist()
    errors = read_errors(place, catalog, shown)
    owner = current_owner(place)
    # During a run, counting would mean reading every chunk.
    is_unknown = bool(owner) and recorded(catalog) is None
    is_odd = is_whole(status) & (False if is_unknown else find_nonfinite(place, catalog))
    odd, shown_odd = int(is_odd.sum()), np.flatnonzero(is_odd)[first_few].tolist()
    last = max(shown + shown_odd, default=None)
    members = None if last is None else read_members(place, catalog, range(last + 1))
    nonfinite = [
        {"member": n, "parameters": members.describe(n), "where": describe_first(place, catalog, n)}
        for n in shown_odd
        if members
    ]
    failures = [
        {"member": member, "parameters": members.describe(member), "error": error}
        for member, error in errors.items()
        if members
    ]
    if arguments.json:
        report = {"store": place.location, "members": catalog.members, **counts}
        report |= {"nonfinite": None if is_unknown else odd, "nonfinite_members": nonfinite}
        print(json.dumps(report | {"in_use_by": owner, "failures": failures}))
        return 0
    clock, listed = catalog.clock, ", ".join(f"{n:,} {word}" for word, n in counts.items())
    rows = [
        ("Store", place.location),
        ("Model", catalog.provenance["model"]),
        ("Clock", f"{clock.describe(0)} to {clock.describe(clock.steps)}, {clock.steps:,} steps"),
        ("Members", f"{catalog.members:,}: {listed}"),
        *([("Non-finite", f"{odd:,} with NaN or infinity")] if odd else []),
        *([("In use by", owner)] if owner else []),
        *(("Warning", text) for key, text in catalog.provenance.items() if key == "warning"),
        *(("Accepted", "; ".join(each["changes"])) for each in catalog.accepted_changes),
    ]
    print(terminal.table(rows))
    if counts["pending"] and not owner:
        print("\nRunning their study computes the pending members.")
    for each in nonfinite:
        print("Member {member} ({parameters}): NaN or infinity in {where}".format(**each))
    seen = set()
    for failure in failures:
        error = str(failure["error"])
        headline, traceback = split_failure(error)
        is_new = kind_of(error) not in seen
        print("\n" * is_new + f"Member {failure['member']} ({failure['parameters']}): {headline}")
        # One traceback for each kind of failure is enough.
        if traceback and is_new:
            print(textwrap.indent(traceback, "    "))
        seen.add(kind_of(error))
    if counts["failed"] > len(failures):
        print(f"\n{counts['failed'] - len(failures):,} more; see them with --failures N.")
    return 0
