"""Dask clusters: reaching one, and knowing which of its workers are fit for work."""
