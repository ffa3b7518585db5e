"""Matching the labels that people type to those in files, whatever their types."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, choose_from, suggest


def label_key(label: object) -> str:
    """Spell a label so that 1, 1.0 and "1" are the same, and so are 0.3 and 0.1 * 3."""
    if isinstance(label, float | np.floating):
        # Through text, so that the float32 that prints as 0.1 is 0.1.
        number = float(str(label))
        return str(int(number)) if number.is_integer() else f"{number:.12g}"
    if isinstance(label, bytes):
        return label.decode(errors="replace").strip()
    return str(label).strip()


class LabelIndex:
    """Where each label lies along one dimension."""

    def __init__(self, dim: str, labels: NDArray[Any]) -> None:
        self.dim = dim
        self.keys = [label_key(label) for label in labels]
        self.positions: dict[str, int] = {}
        for position, key in enumerate(self.keys):
            if self.positions.setdefault(key, position) != position:
                raise InputError(f"the dimension '{dim}' has the label {key} twice. Remove one.")

    def find(self, label: object) -> int:
        key = label_key(label)
        if key not in self.positions:
            # The nearest spelling is no help with a number.
            is_text = isinstance(label, str)
            hint = suggest(key, self.keys[:10_000]) if is_text else choose_from(self.keys)
            raise InputError(f"there is no data for {self.dim} = {key}. {hint}")
        return self.positions[key]

    def find_all(self, labels: Iterable[object]) -> list[int]:
        return [self.find(label) for label in labels]

    def sorted_positions(self) -> list[int]:
        """List the positions in the order of their labels, whatever the file's order is."""
        return [self.positions[key] for key in sorted(self.positions)]
