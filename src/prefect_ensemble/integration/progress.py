"""Telling whoever listens how far a run is."""

from collections.abc import Callable
from contextvars import ContextVar

Listener = Callable[[float, int], None]
"""Called with the members that are behind us, and the number to run."""

listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
