"""Copying a store with its checkpoints, so that the copy can be continued by itself."""

from prefect_ensemble.store.catalog import ROOT, disown, find_catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import Place


def copy_store(source: Place, target: Place) -> None:
    """Copy a store, unless the target is one. A copy that is cut short is an empty store."""
    with Lease(target, wait=True) as writer, Lease(source, wait=True):
        if find_catalog(target) or (root := source.get(ROOT)) is None:
            return
        disown(writer)
        for theirs, ours in ((source.name, target.name), (source.checkpoints, target.checkpoints)):
            for key in target.volume.sizes(ours).keys() - {ROOT}:
                target.volume.delete(f"{ours}/{key}", writer.grant)
            for key in source.volume.sizes(theirs).keys() - {ROOT}:
                if (data := source.volume.get(f"{theirs}/{key}")) is not None:
                    target.volume.put(f"{ours}/{key}", data, writer.grant)
        writer.sync()
        writer.put(ROOT, root)
        writer.sync()
