"""Plumbing that knows nothing of models or stores. There is one of each thing here."""
