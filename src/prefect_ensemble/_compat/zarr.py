"""A Zarr store's methods must be awaited on Zarr's own event loop, which is not public."""

from zarr.core.sync import sync

__all__ = ["sync"]
