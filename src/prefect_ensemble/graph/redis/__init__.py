"""Graphs in Redis. Only `address` and `handle` can be imported without the `redis` extra."""
