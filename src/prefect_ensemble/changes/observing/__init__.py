"""Seeing what a model opens, lists, looks for and reads from the environment as it runs."""
