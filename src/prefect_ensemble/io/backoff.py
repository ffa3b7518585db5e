"""Pauses that grow, for everything that is tried again or polled."""

import math
import random
import time
from dataclasses import dataclass


@dataclass
class Backoff:
    pause: float
    longest: float
    growth: float = 2.0
    jitter: bool = False
    """Shorten each pause by up to a half, so that many workers do not come back together."""

    def advance(self) -> float:
        """The next pause in seconds, for a caller that cannot sleep."""
        pause, self.pause = self.pause, min(self.pause * self.growth, self.longest)
        # Not from the shared generator, which a model may have seeded.
        return random.SystemRandom().uniform(pause / 2, pause) if self.jitter else pause

    def wait(self, deadline: float = math.inf) -> bool:
        """Sleep, but not past a time of `time.monotonic`. False if that time has already come."""
        left = deadline - time.monotonic()
        if left > 0:
            time.sleep(min(self.advance(), left))
        return left > 0
