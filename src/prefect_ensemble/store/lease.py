"""One owner for a store at a time."""

import contextlib
import datetime
import getpass
import json
import logging
import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import psutil

from prefect_ensemble.errors import EnsembleError, InputError
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.volumes.volume import Claim, StorageError

LEASE_SECONDS = 60.0
_REMINDER_SECONDS = 600.0
_MOST_REFUSALS = 8
"""In a row, with no owner to show for them. A rival that has come and gone explains one."""
logger = logging.getLogger(__name__)


class StoreInUseError(InputError):
    pass


class _Reminder:
    """Says whom a wait is for, at its start and then now and again."""

    _due = -math.inf

    def tell(self, owner: str) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _REMINDER_SECONDS
            logger.warning("Waiting for the store, which is in use by %s.", owner)


class Lease:
    """Ownership of a store, renewed in the background until it is released."""

    def __init__(self, place: Place, *, wait: bool = False) -> None:
        self.writer = Writer(place, f"{place.lock}/{uuid.uuid4().hex}")
        self._released = threading.Event()
        self._acquire(wait)
        threading.Thread(target=self._keep_alive, name="lease", daemon=True).start()

    def release(self) -> None:
        self._released.set()
        self.writer.place.volume.revoke(self.writer.grant)
        self.writer.place.volume.forget_absences()

    def __enter__(self) -> Writer:
        return self.writer

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _acquire(self, wait: bool) -> None:
        place, backoff, reminder = self.writer.place, Backoff(0.1, 2), _Reminder()
        refusals = 0
        while not place.volume.claim(self.writer.grant, _own_record()):
            claim = place.volume.claimant(place.lock)
            if claim and not is_abandoned(claim):
                if not wait:
                    raise _in_use(place, claim)
                refusals = 0
                reminder.tell(describe(claim))
            elif (refusals := refusals + 1) > _MOST_REFUSALS:
                raise StorageError(
                    f"Its lock, {place.lock}, cannot be taken, though no run holds it. An S3 "
                    "server must honour conditional writes (If-Match). Upgrade it, or remove the "
                    "lock before each run."
                )
            elif claim:
                place.volume.revoke(claim.grant)
                continue
            backoff.wait()

    def _keep_alive(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 6):
            # A lost lease shows at the next write, where it can be reported.
            with contextlib.suppress(EnsembleError):
                self.writer.place.volume.renew(self.writer.grant)


def wait_until_free(place: Place, meanwhile: Callable[[], object]) -> None:
    """Wait until no run holds a store, without taking it.

    `meanwhile` may end the wait by raising.
    """
    backoff, reminder = Backoff(0.1, 2), _Reminder()
    while owner := current_owner(place):
        reminder.tell(owner)
        meanwhile()
        backoff.wait()


def refuse_if_in_use(place: Place) -> None:
    if claim := _live_claim(place):
        raise _in_use(place, claim)


def _live_claim(place: Place) -> Claim | None:
    claim = place.volume.claimant(place.lock)
    return claim if claim and not is_abandoned(claim) else None


def _in_use(place: Place, claim: Claim) -> StoreInUseError:
    return StoreInUseError(
        f"{place.location} is in use by {describe(claim)}. Try again when that run has ended, "
        f"as `run --wait` does. "
        f"If it has died, its lease ends in {LEASE_SECONDS - claim.age:.0f} s."
    )


def current_owner(place: Place) -> str | None:
    return describe(claim) if (claim := _live_claim(place)) else None


def is_abandoned(claim: Claim) -> bool:
    owner = _parse(claim)
    if claim.age > LEASE_SECONDS:
        return True
    if owner.get("machine") != _machine():
        return False
    try:
        process = psutil.Process(int(owner["pid"]))
        return process.status() == psutil.STATUS_ZOMBIE or _birth(process) != owner["born"]
    except psutil.AccessDenied:
        return False
    except psutil.NoSuchProcess:
        return True


def describe(claim: Claim) -> str:
    owner = _parse(claim)
    template = "{user} on {host} (process {pid}, since {since})"
    return template.format(**owner) if owner else "an unknown process"


def _parse(claim: Claim) -> dict[str, str]:
    try:
        return dict(json.loads(claim.record))
    except ValueError:
        return {}


def _own_record() -> bytes:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "an unnamed user"
    record = {
        "user": user,
        "host": socket.gethostname(),
        "pid": str(os.getpid()),
        "since": datetime.datetime.now().astimezone().isoformat(" ", "seconds"),
        "machine": _machine(),
        "born": _birth(psutil.Process()),
    }
    return json.dumps(record).encode()


def _birth(process: psutil.Process) -> str:
    """Give a process's start time, which tells it from a later one with the same id.

    Linux's count of ticks is used where there is one, as setting the clock does not change it.
    """
    try:
        return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[19]
    except OSError:
        return str(process.create_time())


def _machine() -> str:
    """Identify this table of processes. The host's name alone would not, as containers share it."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return " ".join(parts)
