"""Importing matplotlib for a report, at a moment when the flow's process would only wait."""

import contextlib
import importlib


def prepare_to_draw(*progress: float) -> None:
    """Import matplotlib. As a listener, it does that once the workers are busy."""
    with contextlib.suppress(Exception):  # a fault shows when the picture is drawn
        importlib.import_module("matplotlib.figure")
        importlib.import_module("matplotlib.backends.backend_agg")
