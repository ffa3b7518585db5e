"""A model's values boiled down to a few numbers, which tell a change from rounding."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.changes.objects import ObjectWalk
from prefect_ensemble.io.digests import digest, mix
from prefect_ensemble.store.watched import Sample

MACHINE = digest(f"{platform.node()} {platform.machine()}")[:8]
_KEPT_WHOLE = 4
_PIECE = 65_536


@dataclass
class Course:
    """One variable, at one moment after another."""

    exact: str = ""
    numbers: list[float] = field(default_factory=list)
    leeway: list[float] = field(default_factory=list)
    """How far rounding may move each number."""

    @property
    def sample(self) -> Sample:
        return self.exact, self.numbers

    def add(self, value: Any) -> None:
        if isinstance(value, np.ma.MaskedArray):
            self.add([np.ma.getmaskarray(value), value.compressed()])
        elif isinstance(value, dict):
            for key in sorted(value, key=str):
                self._add_exact(str(key))
                self.add(value[key])
        elif isinstance(value, list | tuple) and set(map(type, value)) - {float, int, bool, str}:
            for each in value:
                self.add(each)
        elif (values := np.asarray(value)).dtype.kind in "fc":
            self._add_floats(values)
        else:
            self._add_exact(ObjectWalk().visit(value if values.dtype.hasobject else values))

    def _add_exact(self, text: str) -> None:
        self.exact = digest(self.exact + text)[:16]

    def _add_floats(self, values: NDArray[Any]) -> None:
        # Three quarters of the digits: 2e-12 in double precision, and 6e-6 in single.
        tolerance = max(float(np.finfo(values.dtype).eps), 2.0**-52) ** 0.75
        self._add_exact(str(values.shape))
        flat = np.stack([values.real, values.imag]) if values.dtype.kind == "c" else values
        flat = flat.astype(float).ravel()
        if (odd := ~np.isfinite(flat)).any():
            self._add_exact(digest(np.nan_to_num(flat[odd])) + digest(odd))
            flat[odd] = 0
        if len(flat) <= _KEPT_WHOLE:
            self.numbers += flat.tolist()
            self.leeway += (tolerance * np.abs(flat)).tolist()
            return
        # Under weights of random sign, rounding errors grow only as fast as the norm does.
        largest = float(np.abs(flat).max()) or 1.0
        flat /= largest
        norm, weighted = float(np.sqrt(np.square(flat).sum())), 0.0
        for first in range(0, len(flat), _PIECE):
            piece = flat[first : first + _PIECE]
            bits = mix(np.arange(first + 1, first + 1 + len(piece), dtype=np.uint64))
            weighted += float((piece * (bits / 2.0**64 + 0.5) * (1.0 - 2 * (bits & 1))).sum())
        scale = largest / len(flat)  # which keeps the sums of the largest floats finite
        self.numbers += [norm * scale, weighted * scale]
        self.leeway += [tolerance * norm * scale] * 2


def differing(
    expected: Mapping[str, Sample], found: Mapping[str, Course], machine: str = MACHINE
) -> list[str]:
    """The names that both have, and whose values differ by more than rounding."""
    # Elsewhere, a residual may differ wholly, as it is rounded like the numbers that it came from.
    leeways = (each for course in found.values() for each in course.leeway)
    floor, factor = (0.0, 1) if machine == MACHINE else (max(leeways, default=0) / 100, 100)

    def agrees(sample: Sample, course: Course) -> bool:
        return (sample[0], len(sample[1])) == (course.exact, len(course.numbers)) and all(
            abs(old - new) <= factor * leeway + floor
            for old, new, leeway in zip(sample[1], course.numbers, course.leeway, strict=True)
        )

    return [name for name in found if name in expected and not agrees(expected[name], found[name])]
