"""Queue systems. A new one is a file like `slurm.py`, listed in `choice.py`."""
