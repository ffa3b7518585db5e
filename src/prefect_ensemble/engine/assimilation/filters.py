"""The methods that a study can name."""

import logging

from prefect_ensemble.engine.assimilation.kalman import KalmanFilter
from prefect_ensemble.engine.assimilation.meeting import Filter, TooFewMembersError
from prefect_ensemble.engine.assimilation.particle import ParticleFilter
from prefect_ensemble.engine.running.messages import Plan
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.study.observations.matched import Floats

METHODS: dict[str, type[Filter]] = {"kalman": KalmanFilter, "particle": ParticleFilter}

logger = logging.getLogger(__name__)


class Filters:
    """Makes the filter for each label of a run, and gives each kind of warning once."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._said = plan, set[str]()

    def at(self, step: int, forecasts: Floats, errors: dict[int, str]) -> Filter:
        """`errors` are those of the members that have failed since the last meeting."""
        assimilation, spec = self._plan.assimilation, self._plan.spec
        assert assimilation is not None
        label, method = spec.clock.describe(step), METHODS[assimilation.section.method]
        first = f"Member {min(errors)}: {errors[min(errors)]}" if errors else ""
        try:
            made = method(assimilation, step, label, spec.seed, forecasts)
        except TooFewMembersError as error:
            raise EnsembleError(f"{error} Mend the model, and run it again.\n{first}") from None
        for doubt in made.doubts:
            self._warn_once(doubt, doubt.format(label=label))
        if errors:
            text = f"Members that failed before {label} are replaced by copies of others. {first}"
            self._warn_once(errors[min(errors)].partition(":")[0], text)
        return made

    def warn_of_gaps(self, name: str, label: str) -> None:
        self._warn_once(
            f"gaps in {name}",
            f"At {label} '{name}' is NaN or infinite in cells where other members have a number. "
            "The filter leaves those cells as they are in every member. Give them a number.",
        )

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            logger.warning("%s", text)
