"""A cache policy for users' own tasks, which work on a store or a study."""

import dataclasses
import hashlib
import os
import uuid
from pathlib import Path
from typing import Any

from prefect.cache_policies import INPUTS, TASK_SOURCE, CachePolicy
from prefect.context import TaskRunContext

from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.runtime.probing import isolated_prober
from prefect_ensemble.store.catalog import ROOT, read_catalog
from prefect_ensemble.store.place import Place, in_memory, locate
from prefect_ensemble.store.status import read_status
from prefect_ensemble.study.document import SUFFIXES
from prefect_ensemble.study.study import Study, as_study


@dataclasses.dataclass
class StoreContents(CachePolicy):
    """As `INPUTS + TASK_SOURCE`, but a store or a study counts by what it holds."""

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
    """Its description names every run that has written to it, and the digests of its scores."""
    status = read_status(place, read_catalog(place))
    return hashlib.sha256((place.get(ROOT) or b"") + status.tobytes()).hexdigest()


def _of_study(study: Study) -> list[Any]:
    setup = Setup(study, None if study.store else in_memory())
    catalog = setup.decide(isolated_prober(study.timeout)).after
    watched, behaviour = catalog.watched, catalog.behaviour
    observed = [Path(study.locate(str(each.file))) for each in study.validation if each.file]
    return [
        study.store and _of_store(setup.place),
        repr([catalog.fingerprint, catalog.output_fingerprint, catalog.scalars, catalog.schedules]),
        repr([watched and (watched.files, watched.listed), behaviour and behaviour.variables]),
        repr([study.clock, setup.experiment.members.digest(), study.validation]),
        [hashlib.sha256(file.read_bytes()).hexdigest() for file in observed if file.is_file()],
    ]
