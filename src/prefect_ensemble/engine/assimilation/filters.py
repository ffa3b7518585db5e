"""Making the filter of each analysis step, and telling the user what it shows."""

import logging
from dataclasses import dataclass

import numpy as np

from prefect_ensemble.engine.assimilation.patches import Patch
from prefect_ensemble.engine.running.messages import Plan
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.format import Rule
from prefect_ensemble.methods.filters.base import Filter, ImpossibleObservationsError, Settings
from prefect_ensemble.methods.filters.outliers import diverged, lacking_cells
from prefect_ensemble.study.assimilation import Assimilation
from prefect_ensemble.study.observations.matched import Floats, Positions

_FAR = 5.0
_COLLAPSED = 1e-4
_FEWEST_THAT_COUNT = 2.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Update:
    """The filter of one label. It holds nothing of the model's code, so any worker can apply it."""

    filter: Filter
    assimilation: Assimilation
    step: int
    label: str

    def apply(self, patch: Patch, values: Floats) -> Floats | None:
        """Give a patch's new values, or None if it has cells that only some members fill."""
        is_finite = np.isfinite(values[self.filter.alive])
        if not self.filter.resamples and (is_finite.any(axis=0) & ~is_finite.all(axis=0)).any():
            return None
        return self.filter.analyse(values, patch.described(self.assimilation, self.step))


class Filters:
    """Makes the update for each label of a run. It repeats a warning only if things get worse."""

    def __init__(self, plan: Plan) -> None:
        assert plan.assimilation is not None
        self._plan, self._assimilation = plan, plan.assimilation
        self._worst: dict[str, float] = {}

    def at(self, step: int, forecasts: Floats, errors: dict[int, str], profiles: Floats) -> Update:
        """Make the update from every member's forecast, which is NaN for one that has failed.

        `errors` are those of the failed members, and `profiles` are those of `Forecast`.
        """
        assimilation, spec, count = self._assimilation, self._plan.spec, len(forecasts)
        label, alive = spec.clock.describe(step), np.flatnonzero(np.isfinite(forecasts).all(axis=1))
        if len(alive) > 2 and not assimilation.method.resamples:
            errors = self._unsound(step, forecasts, profiles, alive) | errors
            alive = np.setdiff1d(alive, list(errors), assume_unique=True)
        first = f"Member {min(errors)}: {errors[min(errors)]}" if errors else ""
        if len(alive) < max(count / 2, 2):
            raise EnsembleError(
                f"At {label} only {len(alive):,} of {count:,} members are left, and a filter needs "
                f"half of them. Mend the model, and run it again.\n{first}"
            )
        inflation, rules = assimilation.section.inflation or "auto", self._plan.catalog.rules
        settings = Settings((spec.seed, step), inflation, Rule.JOINT_JITTER in rules)
        comparison = assimilation.compare(step, forecasts[alive])
        try:
            made = assimilation.method(count, alive, comparison, settings)
        except ImpossibleObservationsError:
            raise EnsembleError(
                f"No member could have led to the observations at {label}. Check them, or choose "
                "a kind of error that allows for them."
            ) from None
        self._diagnose(made, step, label)
        if errors:
            text = f"Members that failed before {label} are replaced by copies of others. {first}"
            self._warn(errors[min(errors)].partition(":")[0], text)
        return Update(made, assimilation, step, label)

    def _unsound(
        self, step: int, forecasts: Floats, profiles: Floats, alive: Positions
    ) -> dict[int, str]:
        """Find the members whose numbers would spoil the update of all the others."""
        sizes, gaps = np.moveaxis(profiles[alive], -1, 0)
        is_wild = diverged(self._assimilation.compare(step, forecasts[alive]), sizes)
        wild = "OverflowError: its values have diverged, far beyond those of the other members"
        holed = "ValueError: it has NaN or infinity where the other members have numbers"
        found = dict.fromkeys(alive[lacking_cells(gaps)].tolist(), holed)
        return found | dict.fromkeys(alive[is_wild].tolist(), wild)

    def _diagnose(self, made: Filter, step: int, label: str) -> None:
        anomalies, innovations, _ = made.comparison.scaled
        spread = anomalies.std(axis=0, ddof=1)
        distance = float(np.median(np.abs(innovations) / np.hypot(spread, 1)))
        has_no_spread = spread.max() < _COLLAPSED
        if made.effective_size < min(_FEWEST_THAT_COUNT, made.count / 2):
            self._warn(
                "one weight",
                f"The ensemble has collapsed at {label}: one member has nearly all the weight. Use "
                "more members or a larger error, or method: kalman.",
            )
        # Members may well all start from one state, which may be a mere placeholder.
        if distance > _FAR and (step or not has_no_spread):
            self._warn(
                "far",
                f"The observations lie far outside the ensemble at {label}, by {distance:,.0f} "
                "standard deviations. Check them and their error, or add noise with perturb.",
                distance,
            )
        if has_no_spread and step > self._assimilation.steps[0]:
            self._warn(
                "no spread",
                f"The ensemble has collapsed at {label}: its members agree, so observations no "
                "longer move it. Add noise with perturb.",
            )

    def _warn(self, kind: str, text: str, severity: float = 1.0) -> None:
        if severity > 2 * self._worst.get(kind, 0):
            self._worst[kind] = severity
            logger.warning("%s", text)
