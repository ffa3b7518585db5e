"""The user's folder for what can be made again: graphs, compiled code and results of trials."""

import os
from pathlib import Path


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "prefect-ensemble")
