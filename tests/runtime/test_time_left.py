from types import SimpleNamespace

import pytest

from prefect_ensemble.runtime import progress


@pytest.mark.parametrize(
    ("done", "elapsed", "text"),
    [
        (0, 5, "0 of 100 members"),
        (50, 12, "50 of 100 members, about 12 s left"),
        (25, 30, "25 of 100 members, about 1 min 30 s left"),
        (1, 60, "1 of 100 members, about 1 h 39 min left"),
    ],
)
def test_time_left_assumes_the_pace_so_far(done, elapsed, text, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(progress, "time", clock)
    describe = progress.ProgressText()
    describe(0, 100)
    clock.monotonic = lambda: elapsed
    assert describe(done, 100) == text
