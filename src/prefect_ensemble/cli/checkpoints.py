"""`prefect-ensemble checkpoints`"""

import argparse
import json

from rich import filesize

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import add_json, add_store, read_store
from prefect_ensemble.errors import InputError
from prefect_ensemble.store.archive import all_files, archive_checkpoints
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.checkpoints import archive_of, shelves_of
from prefect_ensemble.store.lease import Lease


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    parser.add_argument(
        "--prune",
        action="store_true",
        help="remove all checkpoints but the final state and those that the next two flags keep",
    )
    parser.add_argument(
        "--keep-last",
        type=int,
        metavar="N",
        help="when pruning, keep each member's last N checkpoints",
    )
    parser.add_argument(
        "--keep-every", type=int, metavar="N", help="when pruning, keep every Nth checkpoint"
    )
    add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    place = read_store(arguments)
    catalog, removed = read_catalog(place), 0
    rule = [count for count in (arguments.keep_last, arguments.keep_every) if count is not None]
    if rule and (not arguments.prune or min(rule) < 1):
        raise InputError("--keep-last and --keep-every take 1 or more, and go with --prune.")
    if arguments.prune:
        with Lease(place) as writer:
            catalog = read_catalog(place)
            _, removed = archive_checkpoints(
                writer, catalog, arguments.keep_last or 1, arguments.keep_every
            )
    files, clock = all_files(place, catalog), catalog.clock
    listed = [
        {
            "members": f"{file.members.start}-{min(file.members.stop, catalog.members) - 1}",
            "number": file.number,
            "step": file.step,
            "time": clock.describe(min(file.step, clock.steps)),
            "bytes": file.size,
        }
        for file in files
    ]
    archive = archive_of(place, catalog)
    folder = archive.location if archive else f"{place.location}.checkpoints"
    if arguments.json:
        print(json.dumps({"archive": folder, "checkpoints": listed, "removed": removed}))
        return 0
    if listed:
        print(terminal.table([list(listed[0]), *(list(row.values()) for row in listed)]))
    shelved = (size for shelf in shelves_of(place, catalog) for size in shelf.sizes().values())
    total = filesize.decimal(sum(file.size for file in files) + sum(shelved))
    print(f"Checkpoints: {len(files):,}, {total}, in {folder}")
    if arguments.prune:
        print(f"Removed: {removed:,}")
    return 0
