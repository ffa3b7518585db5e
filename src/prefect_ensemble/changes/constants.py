"""The values that a model's modules hold once imported, boiled down so that they can be compared.

The source does not settle them. One may come from a C library, from chance or from a script.
"""

import os
import platform
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.changes.reach import ATOMS, Reach, is_engines
from prefect_ensemble.changes.record import Sample
from prefect_ensemble.changes.scope import Scope
from prefect_ensemble.changes.shared_state import changed_by_runs
from prefect_ensemble.io.digests import digest, mix

MACHINE = digest(f"{platform.node()} {platform.machine()}")[:8]
_KEPT_WHOLE, _MOST_NUMBERS, _PIECE = 4, 64, 65_536
_MOST_ELEMENTS = 8_000_000


@dataclass
class ValueSummary:
    """One value, as a digest of what must repeat exactly and a few numbers that may be rounded."""

    exact: str = ""
    numbers: list[float] = field(default_factory=list)
    leeway: list[float] = field(default_factory=list)
    """How far rounding may move each number."""

    @property
    def sample(self) -> Sample:
        return self.exact, self.numbers

    def agrees_with(self, sample: Sample, machine: str) -> bool:
        factor = 1 if machine == MACHINE else 100
        return (sample[0], len(sample[1])) == (self.exact, len(self.numbers)) and all(
            abs(old - new) <= factor * leeway
            for old, new, leeway in zip(sample[1], self.numbers, self.leeway, strict=True)
        )

    def add_text(self, text: str) -> None:
        self.exact = digest(self.exact + ascii(text)[1:-1])[:16]

    def add_array(self, values: NDArray[Any]) -> None:
        if values.dtype.kind in "fc" and len(self.numbers) < _MOST_NUMBERS:
            self._add_floats(values)
        else:
            self.add_text(digest(values))

    def _add_floats(self, values: NDArray[Any]) -> None:
        # Three quarters of the digits: 2e-12 in double precision, and 6e-6 in single.
        tolerance = max(float(np.finfo(values.dtype).eps), 2.0**-52) ** 0.75
        self.add_text(str(values.shape))
        flat = np.stack([values.real, values.imag]) if values.dtype.kind == "c" else values
        flat = flat.astype(float).ravel()
        if (odd := ~np.isfinite(flat)).any():
            self.add_text(digest(np.nan_to_num(flat[odd])) + digest(odd))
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


def constants_of(reach: Reach, scope: Scope, home: str) -> dict[str, ValueSummary]:
    """Summarize the numbers, texts and arrays under each name that the model refers to."""
    ours = tuple(f"{each.__name__}._" for each in reach.of_type(type) if is_engines(each))
    changed = changed_by_runs(reach)
    texts, arrays = defaultdict[str, list[str]](list), defaultdict[str, list[Any]](list)
    for name, value in (*reach.objects, *reach.atoms):
        root = name.partition("[")[0]
        is_state = root in changed or root.rpartition(".")[2] in scope.unsteady
        if is_state or not root or root.startswith(("__", *ours)) or scope.ignores(name):
            continue
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            is_large = value.size > _MOST_ELEMENTS
            arrays[root].append(value.flat[:: value.size // _PIECE] if is_large else value)
        elif text := _text_of(value, home):
            texts[root].append(f"{name} {text}")
    summaries = {root: ValueSummary() for root in sorted({*texts, *arrays})}
    for root, summary in summaries.items():
        summary.add_text(" ".join(sorted(texts[root])))
        for each in arrays[root]:
            summary.add_array(np.asarray(each))
    return summaries


def released_constants(reach: Reach) -> dict[str, ValueSummary]:
    """Summarize each array by itself, as the stores that keep a model's first steps did."""
    found, changed = dict[str, ValueSummary](), changed_by_runs(reach)
    for name, value in reach.objects:
        is_numeric = type(value) is np.ndarray and value.dtype.kind in "biufc"
        if is_numeric and name not in found and name.partition("[")[0] not in changed:
            found.setdefault(name, ValueSummary()).add_array(value)
    return found


def differing(
    old: Mapping[str, Sample], new: Mapping[str, ValueSummary], machine: str
) -> list[str]:
    """Return the names that both have, and whose values differ by more than rounding."""
    return [name for name in new if name in old and not new[name].agrees_with(old[name], machine)]


def _text_of(value: object, home: str) -> str | None:
    if isinstance(value, str | PurePath) and re.fullmatch(r"/[^\0]*", str(value)):
        # From where it parts from the project's folder, which may move.
        return str(value).removeprefix(os.path.commonpath([value, home])) + "/"
    if isinstance(value, float | np.floating):
        return f"{value:.10g}"
    if isinstance(value, FunctionType):
        # The names of an adapter's own functions may change from one release to the next.
        is_ours = value.__globals__.get("__name__", "").startswith("prefect_ensemble.")
        return None if is_ours else value.__qualname__
    return repr(value) if isinstance(value, (*ATOMS, PurePath, np.generic)) else None
