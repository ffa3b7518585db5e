"""The progress bars of work that comes in stages, such as loading a graph."""

from typing import cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact

# Each update is a request to the server.
_SMALLEST_ADVANCE = 0.1


class StageBars:
    def __init__(self) -> None:
        self._bars: dict[str, UUID] = {}
        self._shown: dict[str, float] = {}

    def __call__(self, stage: str, share: float) -> None:
        if stage not in self._bars:
            self._bars[stage] = cast(UUID, create_progress_artifact(100 * share, description=stage))
        elif share >= min(self._shown[stage] + _SMALLEST_ADVANCE, 1) > self._shown[stage]:
            update_progress_artifact(self._bars[stage], 100 * share)
        else:
            return
        self._shown[stage] = share
