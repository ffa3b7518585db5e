"""Run a time-stepping model for many parameter sets, into one labelled Zarr store."""

import lazy_loader

# The names are listed in __init__.pyi. Each is loaded on first use, because
# Prefect imports this package in every server and worker.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
