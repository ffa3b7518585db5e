"""A cache policy for users' own tasks, which work on a store or a study."""

import dataclasses
import hashlib
import os
import uuid
from typing import Any

from prefect.cache_policies import INPUTS, TASK_SOURCE, CachePolicy
from prefect.context import TaskRunContext

from prefect_ensemble.engine.planning.decision import decide
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.store.catalog import ROOT, read_catalog
from prefect_ensemble.store.place import Place, in_memory, locate
from prefect_ensemble.store.status import read_status
from prefect_ensemble.study.document import SUFFIXES
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.observations.own_metrics import load_own_metrics
from prefect_ensemble.study.observations.sections import ValidationSet, metric_name
from prefect_ensemble.study.study import Study, as_study
from prefect_ensemble.study.validation_check import observations_of, rerun_study


@dataclasses.dataclass
class StoreContents(CachePolicy):
    """A cache policy for your own tasks, under which a store or a study counts by what it holds.

    Prefect's own policies see only a store's path, so they would serve an old answer after the
    store had grown. In all else this is Prefect's `INPUTS + TASK_SOURCE`.

    An argument is a store if it is a `Summary`, or a path that ends in .zarr or has checkpoints
    beside it. It is a study if it is a `Study` or the path of a study's file. The task always runs
    if such a store is absent, or holds the results of another study.

    Example:
        >>> from prefect import task
        >>> from prefect_ensemble import Study, open_results, simulate
        >>> from prefect_ensemble.tasks import STORE_CONTENTS
        >>> @task(cache_policy=STORE_CONTENTS)
        ... def count_members(store):
        ...     print("counting")
        ...     return open_results(store).sizes["member"]
        >>> study = Study(model="sir", clock={"stop": 9, "step": 1})
        >>> _ = simulate(study, "sir.zarr")
        >>> count_members("sir.zarr"), count_members("sir.zarr")
        counting
        (1, 1)
        >>> _ = simulate(study.replace(replicates=2), "sir.zarr")
        >>> count_members("sir.zarr")
        counting
        2
    """

    def compute_key(
        self,
        task_ctx: TaskRunContext,
        inputs: dict[str, Any],
        flow_parameters: dict[str, Any],
        **options: Any,
    ) -> str | None:
        try:
            held = {name: _contents(value) for name, value in inputs.items()}
        except EnsembleError:
            return uuid.uuid4().hex  # not None, which a sum of policies would pass over
        return (INPUTS + TASK_SOURCE).compute_key(task_ctx, held, flow_parameters, **options)


STORE_CONTENTS = StoreContents()


def _contents(value: Any) -> Any:
    """Raises EnsembleError for a store that is absent, or out of step with its study."""
    if isinstance(value, Summary):
        return _of_store(locate(value.store))
    if isinstance(value, Study):
        return _of_study(value)
    if type(value) in (list, tuple):
        return [_contents(each) for each in value]
    if type(value) is dict:
        return {key: _contents(each) for key, each in value.items()}
    if isinstance(value, str | os.PathLike):
        path = os.fspath(value).rstrip("/")
        if path.lower().endswith(".zarr") or os.path.isdir(f"{path}.checkpoints"):  # noqa: PTH112
            return _of_store(locate(path))
        if path.lower().endswith(SUFFIXES) and os.path.isfile(path):  # noqa: PTH113
            return _of_study(as_study(path))
    return value


def _of_store(place: Place) -> str:
    """Digest a store's status and its description, which names its runs and its scores."""
    status = read_status(place, read_catalog(place))
    return hashlib.sha256((place.get(ROOT) or b"") + status.tobytes()).hexdigest()


def _of_study(study: Study) -> list[Any]:
    setup = Setup(study, None if study.store else in_memory())
    catalog = decide(setup).after
    watched = catalog.watched and catalog.watched.model_dump(
        exclude={"folder", "written", "machine", "suspected"}
    )
    searches = [
        each and (each.describe_ranges(), each.model_dump(exclude={"ranges"}))
        for each in (study.calibrate, study.sensitivity, study.posterior)
    ]
    return [
        study.store and _of_store(setup.place),
        repr([catalog.fingerprint, catalog.output_fingerprint, catalog.scalars, catalog.schedules]),
        repr(watched),
        repr([setup.study.clock, setup.experiment.members.digest(), searches]),
        [_of_validation(spec, setup.experiment) for spec in setup.study.validation],
    ]


def _of_validation(spec: ValidationSet, experiment: Experiment) -> list[Any]:
    study = experiment.study
    if spec.rerun:
        alone = spec.model_copy(update={"rerun": None})
        other = rerun_study(study, spec.rerun).replace(store=None, validation=[alone])
        return [spec.rerun.best, _of_study(other)]
    return [
        repr(spec.model_dump(exclude={"file", "data", "reader", "metrics"})),
        list(map(metric_name, spec.metrics)),
        [metric.digest for metric in load_own_metrics(spec, study.folder)],
        [each.digest for each in observations_of(spec, experiment, {}).values()],
    ]
