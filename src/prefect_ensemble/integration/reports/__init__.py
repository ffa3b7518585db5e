"""The artifacts that a run leaves in the Prefect UI."""
