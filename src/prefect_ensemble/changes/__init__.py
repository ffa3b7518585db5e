"""Telling whether a model has changed: its code, its values, and what it reads."""
