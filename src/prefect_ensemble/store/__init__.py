"""The Zarr store, its checkpoints, and the one interface through which both are written."""
