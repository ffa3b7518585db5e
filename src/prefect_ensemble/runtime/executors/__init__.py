"""The places where calls run: this process, its children, or the workers of a Dask cluster."""
