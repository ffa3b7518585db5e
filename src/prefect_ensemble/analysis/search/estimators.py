"""The two methods of sensitivity analysis, through SALib: each one's design and its indices."""

import itertools
from typing import Any

import numpy as np

from prefect_ensemble.analysis.search.indices import Effects, Estimate, Indices
from prefect_ensemble.errors import InputError, import_extra
from prefect_ensemble.study.observations.matched import Floats
from prefect_ensemble.study.ranges.space import Space
from prefect_ensemble.study.searches import Sensitivity

FEWEST_SAMPLES = 4
_LEVELS = 4


class Estimator:
    """A design is `n` base samples, which for Morris are trajectories, of `width` points each."""

    def __init__(self, spec: Sensitivity, space: Space, seed: int) -> None:
        names, self._choices = space.names, space.choices
        self._is_morris, self._spec, self._names = spec.method == "morris", spec, names
        self._sampler, self._analyser = (
            import_extra(f"SALib.{part}.{spec.method}", "sensitivity", "Sensitivity analysis")
            for part in ("sample", "analyze")
        )
        self._problem = {"num_vars": len(names), "names": names, "bounds": [[0, 1]] * len(names)}
        self._seed = seed
        self.width = len(names) + 1 if self._is_morris else len(names) * (1 + spec.second_order) + 2

    def design(self) -> Floats:
        """Points in the cube of the ranges."""
        spec, sample = self._spec, self._sampler.sample
        if not self._is_morris:
            options = {"calc_second_order": spec.second_order, "seed": self._seed}
            return np.asarray(sample(self._problem, spec.n, **options))
        self._grid: Floats = sample(self._problem, spec.n, _LEVELS, seed=self._seed + 1)
        # The middles of equal shares, as the ends of a distribution may be infinite.
        points = (np.rint(self._grid * (_LEVELS - 1)) + 0.5) / _LEVELS
        for axis, count in self._choices.items():
            points[:, axis] = (self._options(axis, count) + 0.5) / count
        return np.asarray(points)

    def _options(self, axis: int, count: int) -> Floats:
        """Options have no order, so the trajectories take turns to compare each with the next."""
        if self._spec.n < count - 1:
            raise InputError(
                f"'{self._names[axis]}' has {count} options, and a trajectory compares two. Raise "
                f"n to {count - 1} or more."
            )
        turns = np.arange(len(self._grid)) // self.width
        pairs = np.sort([turns % count, (turns + 1) % count], axis=0)
        return np.asarray(np.where(self._grid[:, axis] < 0.5, *pairs), float)

    def indices(self, quantity: str, values: Floats) -> Indices:
        """`values` are by base sample and point."""
        # The estimators pair the members of a base sample, so it counts whole or not at all.
        kept = np.isfinite(values).all(axis=1)
        values, counts = values[kept], (int(kept.sum()), int((~kept).sum()))
        if len(values) < FEWEST_SAMPLES or not np.ptp(values):
            return Indices(quantity, {}, {}, {}, *counts)
        # SALib takes 0 for no seed.
        options = {"conf_level": self._spec.confidence, "seed": self._seed + 1}
        names, analyse = list(enumerate(self._names)), self._analyser.analyze
        if self._is_morris:
            # SALib takes the grid to reach the ends, so its steps are longer than ours by this.
            scaled = values.ravel() * _LEVELS / (_LEVELS - 1)
            grid = self._grid[np.repeat(kept, self.width)]
            found = analyse(self._problem, grid, scaled, num_levels=_LEVELS, **options)
            # A step is half of a range, and its effect is doubled. A change of option is all of it.
            for kind in ("mu", "mu_star", "mu_star_conf", "sigma"):
                found[kind] = np.array(found[kind], float)
                found[kind][list(self._choices)] /= 2
            effects = {
                name: Effects(
                    _estimate(found, "mu_star", at),
                    float(found["mu"][at]),
                    float(found["sigma"][at]),
                )
                for at, name in names
            }
            return Indices(quantity, {}, {}, {}, *counts, effects)
        has_pairs = self._spec.second_order
        found = analyse(self._problem, values.ravel(), calc_second_order=has_pairs, **options)
        pairs = itertools.combinations(names, 2) if has_pairs else ()
        return Indices(
            quantity,
            {name: _estimate(found, "S1", at) for at, name in names},
            {name: _estimate(found, "ST", at) for at, name in names},
            {f"{one}, {other}": _estimate(found, "S2", a, b) for (a, one), (b, other) in pairs},
            *counts,
        )


def _estimate(found: Any, kind: str, *at: int) -> Estimate:
    value, margin = float(found[kind][at]), float(found[f"{kind}_conf"][at])
    return Estimate(value, value - margin, value + margin)
