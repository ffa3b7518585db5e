"""Processes, models, and where their code comes from."""
