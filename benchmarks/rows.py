"""The rows of the table, and their targets."""

import math
import operator
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from contenders import boarding_school, cached, peer, program, sweep
from measuring import Cost

Contender = Callable[[Path], Cost]


class Scale(NamedTuple):
    """How a row's two times become its result."""

    of: Callable[[float, float], float]
    """It takes our seconds, and then the other's."""
    wording: str
    meets: Callable[[float, float], bool] = operator.ge


SPEED = Scale(lambda ours, other: other / ours, "{:.2f} times its speed")
SHARE = Scale(SPEED.of, "{:.1%} of its speed")
BUSY = Scale(SPEED.of, "{:.1%} busy")
DELAY = Scale(operator.sub, "{:.1f} s more", operator.le)
GROWTH = Scale(operator.truediv, "{:.1f} times as long", operator.le)


class Row(NamedTuple):
    title: str
    ours: Contender
    against: str = ""
    other: Contender | float | None = None
    """A contender, or the least time that is possible."""
    scale: Scale = SPEED
    target: float | None = None
    prepare: Contender | None = None
    """A run that is not timed, and fills a cache."""
    needs_server: bool = False


def rows(*, is_trial: bool) -> dict[str, Row]:
    """List the rows, the quick ones first. A trial has few members, to show that each row works."""
    many, million, fields, heavy = (100, 100, 2, 2) if is_trial else (10**5, 10**6, 128, 240)
    waiting, workers, wait = (8, 4, 0.2) if is_trial else (3840, 64, 10)
    return {
        "tiny": Row(
            "small, 2, `simulate`",
            partial(sweep, "simulate", "Small", "small", 2),
            "xyzpy alone",
            partial(peer, "xyzpy_alone", "small", 2),
            target=1.5,
        ),
        "many": Row(
            f"small, {many:,}, `simulate`",
            partial(sweep, "simulate", "Small", "small", many),
            "xyzpy alone",
            partial(peer, "xyzpy_alone", "small", many),
            target=1.3,
        ),
        "cached": Row(
            "cached, 800 variables",
            partial(cached, 8 if is_trial else 800),
            "80 variables",
            partial(cached, 80),
            GROWTH,
            target=10,
        ),
        "serverless": Row(
            "`make run`'s study, no server",
            partial(boarding_school, "run"),
            "`simulate`",
            partial(boarding_school, "simulate"),
            DELAY,
            target=6,
            prepare=partial(boarding_school, "run"),
        ),
        "program": Row(
            "program, 16 on 8 workers, `simulate`",
            partial(program, 16, 8, wait),
            "waiting alone",
            2.0 * wait,
            BUSY,
            target=0.9,
        ),
        "field": Row(
            f"field, {fields}, `run`",
            partial(sweep, "run", "Field", "field", fields),
            "xyzpy",
            partial(peer, "xyzpy", "field", fields),
            target=1.8,
            needs_server=True,
        ),
        "million": Row(
            f"small, {million:,}, compiled, `run`",
            partial(sweep, "run", "Compiled", "small", million),
            "xyzpy alone",
            partial(peer, "xyzpy_alone", "small", million),
            target=6,
            prepare=partial(sweep, "run", "Compiled", "small", 2),
            needs_server=True,
        ),
        "waiting": Row(
            f"waiting, {waiting:,} on {workers} workers, `run`",
            partial(sweep, "run", "Waiting", "heavy", waiting, workers=workers),
            "waiting alone",
            float(math.ceil(waiting / workers)),
            BUSY,
            target=0.85,
            needs_server=True,
        ),
        "heavy": Row(
            f"heavy, {heavy}, `run`",
            partial(sweep, "run", "Heavy", "heavy", heavy),
            "bare pool",
            partial(peer, "pool", "heavy", heavy),
            SHARE,
            target=0.96,
            needs_server=True,
        ),
    }
