"""The children of this process that serve one call after another.

A child serves one owner, such as a run, so the model is imported once for all of its batches, and
what it leaves in globals never reaches another run.
"""

import threading

from prefect_ensemble.processes.channel import Report
from prefect_ensemble.processes.child import Child, WorkerLeftError
from prefect_ensemble.processes.signals import shutting_down

# An owner on another machine may never say that it has finished.
_IDLE_SECONDS = 10.0

_lock = threading.Lock()
_busy: dict[Child, str] = {}
_idle: dict[Child, tuple[str, threading.Timer]] = {}


def call(owner: str, packed: bytes, report: Report) -> bytes:
    """Make a call as `Child.call` does, in an idle child of the owner's or else a new one."""
    with _lock:
        if shutting_down.is_set():
            raise WorkerLeftError("Its worker is leaving.")
        child = next((each for each in _idle if _idle[each][0] == owner), None) or Child()
        if child in _idle:
            _idle.pop(child)[1].cancel()
        _busy[child] = owner
    is_reusable = False
    try:
        answer = child.call(packed, report)
        is_reusable = not child.was_warned  # or it would hand every batch back
        return answer
    finally:
        with _lock:
            del _busy[child]
            if is_reusable:
                timer = threading.Timer(_IDLE_SECONDS, _close_if_idle, [child])
                timer.daemon, _idle[child] = True, (owner, timer)
                timer.start()
        if not is_reusable:
            child.close()


def dismiss(owner: str) -> None:
    """End an owner's children, whatever they are doing."""
    with _lock:
        for child in [child for child in _busy if _busy[child] == owner]:
            child.kill()
        idle = [child for child in _idle if _idle[child][0] == owner]
        for child in idle:
            _idle.pop(child)[1].cancel()
            child.dismiss()  # so that they end side by side
    for child in idle:
        child.close()


def shut_down() -> None:
    """Warn the children that are busy, and take no more calls."""
    with _lock:
        shutting_down.set()
        for child in _busy:
            child.warn()


def _close_if_idle(child: Child) -> None:
    with _lock:
        entry = _idle.pop(child, None)
    if entry:
        child.close()
