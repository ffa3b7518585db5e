"""Worker processes, Dask clusters and batch queues. Keep this file free of imports."""
