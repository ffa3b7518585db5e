"""Dask's settings for the schedulers and workers that we start."""

UNWATCHED = {
    # They feed a dashboard that we do not serve, and take 7% of a core from the members.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
}
