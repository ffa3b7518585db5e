"""The day's work of every model here, with a diary. As a program: tank.py LEAK DAYS DIARY"""

import os
import signal
import sys
from pathlib import Path

DIARY = Path(__file__).with_name("diary")


def drained(level, leak, day, diary=DIARY):
    """The level a day later. FATAL names a day, a leak, and the process that they kill."""
    for each in leak.tolist() if hasattr(leak, "__len__") else [float(leak)]:
        fatal, _, victim = os.environ.get("FATAL", "").rpartition(" ")
        if fatal == f"{each} {day}":
            os.kill(int(victim), signal.SIGKILL)
            sys.exit(1)
        with diary.open("a") as file:
            print(each, day, os.getpid(), file=file)
    return level * (1 - leak)


if __name__ == "__main__":
    level, (leak, days) = float(Path("start.in").read_text()), map(float, sys.argv[1:3])
    with Path("levels.csv").open("w") as table:
        print(f"time,level\n0,{level}", file=table)
        for day in range(int(days)):
            level = drained(level, leak, day, Path(sys.argv[3]))
            print(f"{day + 1},{level}", file=table)
