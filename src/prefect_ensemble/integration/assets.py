"""Stores and exports as Prefect assets."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from prefect.assets import Asset, AssetProperties
from prefect.context import AssetContext, TaskRunContext
from prefect.states import Completed, Failed

_FORBIDDEN_IN_KEYS = re.compile(r"""[\s#?&%"'<>\[\]{}|\\^`]""")
_LONGEST_KEY = 480


def asset_at(location: str) -> Asset:
    """Make the asset whose key is a URL.

    Where Prefect forbids the URL's characters, a digest keeps two such keys apart.
    """
    url = location if "://" in location else f"file://{location}"
    key = _FORBIDDEN_IN_KEYS.sub("_", url)[:_LONGEST_KEY]
    if key != url:
        key += f"-{hashlib.sha256(url.encode()).hexdigest()[:8]}"
    return Asset(key=key, properties=AssetProperties(name=PurePosixPath(location).name))


def materialized(
    location: str, made_from: Iterable[str], metadata: dict[str, Any], *, is_whole: bool = True
) -> None:
    """Record an asset as `@materialize` does, for a key that is known only once a task has run."""
    asset, task, inputs = asset_at(location), TaskRunContext.get(), AssetContext.get()
    context = AssetContext(
        downstream_assets={asset},
        upstream_assets=inputs.upstream_assets if inputs else set(),
        direct_asset_dependencies=set(map(asset_at, made_from)),
        materialized_by="prefect-ensemble",
        task_run_id=task.task_run.id if task else None,
        materialization_metadata={asset.key: metadata},
    )
    context.update_tracked_assets()
    context.emit_events(Completed() if is_whole else Failed())
