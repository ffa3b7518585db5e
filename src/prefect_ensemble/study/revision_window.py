"""The last stretch of a clock, in which forcing may still change, and the states kept for that."""

from dataclasses import dataclass

from prefect_ensemble.study.clock import Clock

_MOST_STRETCHES = 4


@dataclass(frozen=True)
class RevisionWindow:
    first: int
    """The first step whose values may change."""
    end: int

    @classmethod
    def of(cls, clock: Clock, revise_within: float | str | None) -> "RevisionWindow | None":
        if revise_within is None or not clock.steps:
            return None
        return cls(clock.step_before_end(revise_within), clock.steps)

    @property
    def marks(self) -> range:
        """The steps whose states are kept, from the last one at or before `first`.

        They are multiples of a power of two, so that those of a shorter clock serve a longer one.
        """
        stride = 1 << (max(self.end - self.first - 1, 0) // _MOST_STRETCHES).bit_length()
        return range(self.first // stride * stride or stride, self.end + 1, stride)

    def next_mark(self, step: int) -> int:
        """Give the first of the `marks` after `step`, or else the end."""
        marks = self.marks
        return min(max((step // marks.step + 1) * marks.step, marks.start), self.end)
