import asyncio

import zarr

from prefect_ensemble._compat.zarr import sync


def test_a_store_can_be_awaited_from_a_running_loop_as_in_a_notebook():
    store = zarr.create_group({}).store

    async def cell():
        return sync(store.exists("zarr.json")), sync(store.exists("other"))

    assert asyncio.run(cell()) == (True, False)
