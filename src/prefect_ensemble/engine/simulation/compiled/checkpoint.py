"""The state of a compiled simulation as bytes, by attribute, so that its record may change."""

import pickle
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from prefect_ensemble.engine.simulation.accumulators import Running
from prefect_ensemble.engine.simulation.records import Address
from prefect_ensemble.errors import require_format

FORMAT_VERSION = 1
MAGIC = b"prefect-ensemble compiled state "


@dataclass
class State:
    """Every array has the member axis first."""

    attributes: dict[Address, NDArray[Any]]
    """Without the parameters that still have the values that the study gave."""
    progress: dict[str, NDArray[Any]]
    statistics: dict[str, Running]

    @classmethod
    def decode(cls, state: bytes) -> "State":
        if not state.startswith(MAGIC):
            raise ValueError("the model that saved it was not compiled")
        version, _, pickled = state.removeprefix(MAGIC).partition(b"\n")
        require_format("The compiled model's state", int(version), FORMAT_VERSION)
        return cls(*pickle.loads(pickled))

    def encode(self) -> bytes:
        pickled = pickle.dumps((self.attributes, self.progress, self.statistics), 4)
        return b"%b%d\n%b" % (MAGIC, FORMAT_VERSION, pickled)
