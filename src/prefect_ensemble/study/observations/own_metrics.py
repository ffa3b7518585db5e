"""Metrics and likelihoods that users write: finding them, and telling when they change."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.changes.fingerprint import function_digest
from prefect_ensemble.changes.objects import ObjectWalk
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.code import Code, collect
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.model.user_functions import import_function
from prefect_ensemble.study.observations.sections import Metric, ValidationSet, metric_name
from prefect_ensemble.study.section import under


@dataclass(frozen=True)
class OwnMetric:
    name: str
    digest: str
    code: Code
    function: Callable[..., Any]

    @property
    def higher_is_better(self) -> bool | None:
        """Whether a higher value is better, or None if the function does not say."""
        said = getattr(self.function, "higher_is_better", None)
        return None if said is None else bool(said)

    def __call__(self, simulated: NDArray[np.float64], observed: NDArray[np.float64]) -> float:
        try:
            # Copies, as the function may sort or scale its arguments in place.
            return float(self.function(simulated.copy(), observed.copy()))
        except Exception as error:
            raise EnsembleError(
                f"The function {self.name}(simulated, observed) must return one number. Mend it "
                f"and run again; finished members are kept.\n{user_traceback(error)}"
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        # The modules that the function uses must be importable before it is unpickled.
        return _restore, (self.name, self.digest, self.code, cloudpickle.dumps(self.function))


def _restore(name: str, known_digest: str, code: Code, function: bytes) -> OwnMetric:
    code.activate()
    return OwnMetric(name, known_digest, code, cloudpickle.loads(function))


def load_own_metrics(spec: ValidationSet, folder: Path) -> list[OwnMetric]:
    return [_load(metric, folder) for metric in spec.metrics if callable(metric) or ":" in metric]


def load_likelihood(spec: ValidationSet, folder: Path) -> OwnMetric | None:
    """Load the function that a set's `error` names, if it names one."""
    with under("error"):
        return _load(spec.error.function, folder) if spec.error and spec.error.function else None


def _load(metric: Metric, folder: Path) -> OwnMetric:
    name = metric_name(metric)
    if isinstance(metric, str):
        function, code = import_function(metric, folder)
        return OwnMetric(name, function_digest(name, code), code, function)
    (walk := ObjectWalk()).visit(metric)
    code = collect(walk.modules, folder)
    return OwnMetric(name, function_digest(metric, code), code, metric)
