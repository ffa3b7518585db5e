"""What set-up's trial of a costly member has computed, so that the run need not do it again."""

import pickle
from dataclasses import dataclass, field

from prefect_ensemble.store.checkpoints import Saved
from prefect_ensemble.store.place import Writer
from prefect_ensemble.store.volumes.volume import parent_of


@dataclass
class HeadStart:
    results: bytes = b""
    """The pickled results of a model that runs in one go."""
    states: list[Saved] = field(default_factory=list)
    """The state after each of the first steps of one that steps."""
    seconds: float = 0.0

    def leave(self, owner: Writer, member: int) -> None:
        """Put it in the run's lock, where it lasts only as long as the run that has checked it."""
        owner.place.volume.put(_key(owner.grant, member), pickle.dumps(self), owner.grant)

    @staticmethod
    def fetch(batch: Writer, member: int) -> "HeadStart | None":
        packed = batch.place.volume.get(_key(parent_of(batch.grant), member))
        return pickle.loads(packed) if packed else None


def _key(grant: str, member: int) -> str:
    return f"{grant}/head-start-{member}"
