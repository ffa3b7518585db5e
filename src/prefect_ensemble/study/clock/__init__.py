"""A study's clock: how it is written, and the labels and steps that follow from that."""

from prefect_ensemble.study.clock.labels import Clock, Steps, rounded_as_typed
from prefect_ensemble.study.clock.section import ClockSpec

__all__ = ["Clock", "ClockSpec", "Steps", "rounded_as_typed"]
