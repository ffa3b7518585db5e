"""Parameter values that come from files or xarray objects."""
