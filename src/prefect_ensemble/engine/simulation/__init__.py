"""Instances of a model, which step members and own their states. Only here does the kind matter."""
