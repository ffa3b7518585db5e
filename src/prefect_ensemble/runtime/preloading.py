"""Imported first by the fork server, and by nothing else."""

import gc

# Importing Prefect makes a million objects and no garbage.
gc.disable()
