"""Deciding what a run will do to its store, and preparing the store for it."""
