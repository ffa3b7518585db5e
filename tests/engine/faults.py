"""A volume that dies at a chosen storage operation, as a process or a whole machine would."""

import random

from prefect_ensemble.store.place import Place
from prefect_ensemble.store.volumes.volume import Volume


class Crash(BaseException):
    """The process is dead: nothing may catch this, and no clean-up reaches the storage."""


class DyingVolume(Volume):
    """Passes all on to `inner`, until put, delete or sync number `at`, counted from 0."""

    def __init__(self, inner, at=None):
        self.inner, self.at = inner, at
        self.operations = 0
        self.is_dead = False
        self._unsynced = {}

    def put(self, key, data, grant):
        self._change(key)
        self.inner.put(key, data, grant)

    def delete(self, key, grant):
        self._change(key)
        self.inner.delete(key, grant)

    def sync(self):
        self._count()
        self.inner.sync()
        self._unsynced.clear()

    def revoke(self, grant):
        if not self.is_dead:
            self.inner.revoke(grant)

    def bury(self, lock, lose="nothing"):
        """Free the dead owner's lock. A power cut also loses "all" or "some" unsynced writes."""
        claim = self.inner.claimant(lock)
        if claim is None:
            return
        dice = random.Random(self.operations)
        for key, before in self._unsynced.items():
            if lose == "all" or (lose == "some" and dice.random() < 0.5):
                if before is None:
                    self.inner.delete(key, claim.grant)
                else:
                    self.inner.put(key, before, claim.grant)
        self.inner.revoke(claim.grant)

    def _change(self, key):
        self._count()
        self._unsynced.setdefault(key, self.inner.get(key))

    def _count(self):
        self.is_dead = self.is_dead or self.operations == self.at
        if self.is_dead:
            raise Crash
        self.operations += 1

    def get(self, key):
        return self.inner.get(key)

    def sizes(self, folder):
        return self.inner.sizes(folder)

    def is_vacant(self, folder):
        return self.inner.is_vacant(folder)

    def claim(self, grant, record):
        return self.inner.claim(grant, record)

    def claimant(self, lock):
        return self.inner.claimant(lock)

    def renew(self, grant):
        self.inner.renew(grant)

    def delegate(self, grant):
        self.inner.delegate(grant)

    def zarr_store(self, folder):
        return self.inner.zarr_store(folder)


def dying(place, at=None):
    """The same place, seen through a DyingVolume."""
    return Place(place.location, DyingVolume(place.volume, at), place.name)
