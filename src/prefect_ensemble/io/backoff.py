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
        """Return the next pause in seconds, for a caller that does its own waiting."""
        pause, self.pause = self.pause, min(self.pause * self.growth, self.longest)
        # Not from the shared generator, which a model may have seeded.
        return random.SystemRandom().uniform(pause / 2, pause) if self.jitter else pause

    def wait(self, deadline: float = math.inf) -> bool:
        """Sleep for the next pause, but not past a deadline on the clock of `time.monotonic`.

        Returns False, without sleeping, if the deadline has passed.
        """
        left = deadline - time.monotonic()
        if left > 0:
            time.sleep(min(self.advance(), left))
        return left > 0
