"""Export to NetCDF."""
