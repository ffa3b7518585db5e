"""Holding replays against what they should give, and finding the likely cause of a difference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.changes.refusals import SHARED_REMEDY, listing
from prefect_ensemble.engine.audit import rounding
from prefect_ensemble.engine.audit.replay import Replay, Replayer, as_far_as
from prefect_ensemble.engine.audit.trace import Snapshots, Trace
from prefect_ensemble.engine.simulation.kinds import kind_of
from prefect_ensemble.model.failures import split_failure
from prefect_ensemble.store.arrays import corner
from prefect_ensemble.store.catalog import Catalog

UNSEEDED = (
    "The model draws unseeded numbers, or depends on the time of day. Draw from ctx.rng, which has "
    "the study's seed."
)


Expectation = Callable[[int, Trace], Trace]
"""Gives what the replay with this number should have given, for the snapshots of its trace."""


class Difference(NamedTuple):
    step: int
    name: str
    """The output, or empty text if the member fails or stops at another step."""
    what: str


class Finding(NamedTuple):
    replay: int
    difference: Difference
    cause: str = ""
    """Set if the replays do not even agree with each other."""


@dataclass(frozen=True)
class Examiner:
    replayer: Replayer
    ignored: Sequence[str]
    """Patterns for the outputs that may differ."""
    tolerance: float = 0.0
    """A share of each variable's size that never counts, if that is more than rounding."""
    allows_errors: bool = False

    def is_exempt(self, name: str) -> bool:
        names = name, self.replayer.spec.outputs.source_of(name)
        return any(fnmatchcase(each, pattern) for each in names for pattern in self.ignored)

    def examine(
        self,
        replays: Sequence[Replay],
        expected: Expectation,
        limit: float = math.inf,
        leisure: float = math.inf,
        at_once: int = 0,
    ) -> Finding | None:
        """Replay members, and find the first that differs by more than rounding explains.

        They run in turn, as many as `leisure` allows, or else the first few run `at_once`.
        """
        if at_once:
            traces = self.replayer.side_by_side(replays[:at_once], limit)
        else:
            traces = self.replayer(replays, limit, leisure)
        wanted = [expected(number, trace) for number, trace in enumerate(traces)]
        if not any(map(self.difference, wanted, traces)):
            return None
        # The others show whether a member depends on those before it, so one at least is needed.
        again = as_far_as(replays, traces)
        again += [replace(each, until=min(each.until, again[0].until)) for each in replays[1:2]]
        again = again[: max(len(traces), 2)]
        backwards = self.replayer(again[::-1])[::-1]
        for number, (first, second) in enumerate(zip(traces, backwards, strict=False)):
            if first.error and not second.error:  # as one whose retry in a run succeeds
                traces[number], wanted[number] = second, expected(number, second)
            elif not second.error and (difference := self.difference(first, second)):
                cause = self._why_unsteady(again[number if at_once else 0 : number + 1], first)
                return Finding(number, self.difference(wanted[number], first) or difference, cause)
            else:
                traces[number] = rounding.without_unsteady(first, second)
        nudged = self.replayer([replace(each, is_nudged=True) for each in again[: len(traces)]])
        for number, three in enumerate(zip(wanted, traces, nudged, strict=True)):
            if difference := self.difference(*three):
                return Finding(number, difference)
        return None

    def difference(
        self, expected: Trace, found: Trace, nudged: Trace | None = None
    ) -> Difference | None:
        """Find the earliest. With a `nudged` trace, allow for what the model makes of rounding."""
        if found.error:
            what = f"fails with {split_failure(found.error)[0]}"
            return None if self.allows_errors else Difference(0, "", what)
        catalog = self.replayer.catalog
        horizon = rounding.horizon(found, nudged) if nudged and not nudged.error else math.inf
        differences = [
            self._first_in(name, expected, found, nudged.outputs.get(name, {}) if nudged else {})
            for name in expected.outputs
            if not self.is_exempt(name)
        ]
        earlier, later = sorted((expected, found), key=lambda each: (each.step, -each.is_stopped))
        goes_on = expected.is_stopped and not found.is_stopped and found.step == expected.step
        if goes_on or (earlier.is_stopped and earlier.step < later.step):
            what = (
                f"stops at another time, as one run ends at {catalog.clock.describe(earlier.step)}"
            )
            differences.append(Difference(earlier.step, "", what))
        return min((each for each in differences if each and each.step <= horizon), default=None)

    def _first_in(
        self, name: str, expected: Trace, found: Trace, nudged: Snapshots
    ) -> Difference | None:
        catalog, theirs, ours = self.replayer.catalog, expected.outputs[name], found.outputs[name]
        allowed, array = 0.0, catalog.arrays[name]
        if array.dtype.kind in "fc":
            size = max(map(rounding.size_of, theirs.values()), default=0)
            # Other code than a replay's rounds otherwise, in whatever precision the model holds.
            kind = kind_of(self.replayer.spec.model)
            states = found.states.values() if kind.runs is not kind.interprets else ()
            dtypes = {array.dtype, *(each.dtype for state in states for each in state.values())}
            allowed = max(self.tolerance, *map(rounding.tolerance_of, dtypes)) * size
        for at in sorted(theirs.keys() & ours.keys()):
            step, is_last = _step_of(catalog, name, at, min(expected.step, found.step))
            if is_last and not (
                expected.is_closed and found.is_closed and expected.step == found.step
            ):
                continue
            if at in nudged:
                allowed = max(allowed, rounding.MARGIN * rounding.distance(ours[at], nudged[at]))
            # A store makes room for an output that has grown only when its member ends.
            own = np.asarray(
                ours[at][() if expected.is_closed else corner(theirs[at].shape)], ours[at].dtype
            )
            if rounding.distance(theirs[at], _padded(own, theirs[at], array.fill)) > allowed:
                when = f" at {catalog.clock.describe(step)}" * bool(catalog.clock.steps)
                return Difference(step, name, f"has other values of '{name}'{when}")
        return None

    def _why_unsteady(self, replays: Sequence[Replay], first: Trace) -> str:
        """Run again just what had run in the process that gave the `first` trace."""
        if self.difference(first, self.replayer(replays)[-1]):
            return UNSEEDED
        where = f", in {listing(self.replayer.changed)}" * bool(self.replayer.changed)
        return f"Members share state{where}. {SHARED_REMEDY}"


def _step_of(catalog: Catalog, name: str, snapshot: int, end: int) -> tuple[int, bool]:
    """Give the step at which a value is known, and whether only a member's end gives it."""
    if (dim := catalog.outputs[name].clock) is None:
        return end, True
    if (ends := catalog.interval_ends.get(dim)) is None:
        step = int(catalog.snapshot_steps[dim][snapshot])
        return step, step >= end
    is_cut_short = snapshot >= len(ends) or ends[snapshot] > end
    return (end, True) if is_cut_short else (int(ends[snapshot]), False)


def _padded(values: NDArray[Any], like: NDArray[Any], fill: Any) -> NDArray[Any]:
    """Pad an output of irregular shape as a store does."""
    if values.shape == like.shape or any(map(int.__gt__, values.shape, like.shape)):
        return values
    padded = np.full(like.shape, fill, like.dtype)
    padded[corner(values.shape)] = values
    return padded
