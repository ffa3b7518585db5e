"""`prefect-ensemble verify`"""

import argparse
import json

from prefect_ensemble.cli.arguments import add_json, add_store, read_store
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.verify import find_faults, reset_blocks

_SHOWN = 20


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    parser.add_argument(
        "--repair", action="store_true", help="mark the members of faulty chunks to be run again"
    )
    add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    place = read_store(arguments)
    catalog = read_catalog(place)
    if arguments.repair:
        with Lease(place) as writer:
            catalog = read_catalog(place)
            faults = find_faults(place, catalog)
            reset_blocks(writer, catalog, faults.by_block, CheckpointIndex(place, catalog))
    else:
        faults = find_faults(place, catalog)
    found = [fault for each in faults.by_block.values() for fault in each] + faults.in_labels
    members = sum(len(catalog.members_of(block)) for block in faults.by_block)
    if arguments.json:
        print(json.dumps({"faults": found, "members": members, "repaired": arguments.repair}))
    elif not found:
        print(f"Every chunk of {place.location} is intact.")
    else:
        print("\n".join(found[:_SHOWN] + ["..."] * (len(found) > _SHOWN)))
        print(f"Faulty chunks: {len(found):,}. Members that share them: {members:,}.")
        if arguments.repair or not members:
            print("Run the study again to replace them.")
        else:
            print("Add --repair to mark those members, then run the study again.")
    return 1 if found and not arguments.repair else 0
