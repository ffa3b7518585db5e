"""Dask workers that are jobs of Slurm or Grid Engine."""
