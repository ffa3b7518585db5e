"""Telling a batch's members where they run: their store, their cores and when to stop."""

from dataclasses import replace

from prefect_ensemble.engine.running.batch_state import BatchState
from prefect_ensemble.model.site import Site
from prefect_ensemble.store.checkpoints import shelves_of
from prefect_ensemble.store.shelf import StoreShelf
from prefect_ensemble.store.volumes.volume import parent_of


def site_of(shared: BatchState, block: int) -> Site:
    writer, catalog, site = shared.batch.writer, shared.plan.catalog, shared.plan.spec.site
    if not shared.plan.spec.has_folders:
        return site
    own, *archived = shelves_of(writer.place, catalog)
    return replace(
        site,
        shelf=StoreShelf(own, writer.grant),
        other_shelves=(*archived, *site.other_shelves),
        store=writer.place.location,
        store_id=catalog.id,
        run=parent_of(writer.grant),
        first_member=catalog.members_of(block).start,
        must_stop=shared.heartbeat.is_told_to_stop,
    )
