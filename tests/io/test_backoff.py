import random
from types import SimpleNamespace

import pytest

from prefect_ensemble.io.backoff import Backoff


@pytest.fixture
def pauses(monkeypatch):
    """The sleeps so far, on a clock that only sleeping moves."""
    pauses = []
    clock = SimpleNamespace(sleep=pauses.append, monotonic=lambda: sum(pauses))
    monkeypatch.setattr("prefect_ensemble.io.backoff.time", clock)
    return pauses


def test_pauses_grow_to_the_longest_and_the_last_ends_at_the_deadline(pauses):
    backoff = Backoff(1, 5)
    assert [backoff.wait(deadline=20) for _ in range(7)] == [True] * 6 + [False]
    assert pauses == [1, 2, 4, 5, 5, 3]


def test_jitter_spreads_the_pauses_and_leaves_a_models_generator_alone():
    before, backoff = random.getstate(), Backoff(4, 4, jitter=True)
    pauses = {backoff.advance() for _ in range(50)}
    assert len(pauses) == 50
    assert all(2 <= pause <= 4 for pause in pauses)
    assert random.getstate() == before
