"""Watching a trial run of a model, in the process where it runs."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from prefect_ensemble.changes.observing.observer import Observer
from prefect_ensemble.changes.record import Observed
from prefect_ensemble.changes.shared_state import SharedState
from prefect_ensemble.model.code import Code


@dataclass
class Observation:
    observed: Observed = field(default_factory=Observed)
    changed: list[str] = field(default_factory=list)
    """The objects outside its member that the run changed."""


@contextlib.contextmanager
def observe(code: Code, classes: Iterable[type]) -> Iterator[Observation]:
    """Note what the model uses, and put back what it does to objects that members share."""
    seen, shared = Observation(), SharedState(classes)
    try:
        with Observer(code) as observer:
            yield seen
        seen.observed = Observed(**dict(observer.take_trial()), shared=sorted(shared.leaks()))
        seen.changed = sorted(shared.changed())
    finally:
        shared.restore()
