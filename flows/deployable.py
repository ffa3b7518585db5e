"""A flow for one study, whose parameters are that study's Run form."""

import contextlib
import dataclasses
import functools
import inspect
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from prefect import Flow
from pydantic import WithJsonSchema

from prefect_ensemble.blocks import EnsembleCluster, EnsembleStore
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.errors import InputError
from prefect_ensemble.flows.advance import advance, advancing_clock
from prefect_ensemble.flows.ensemble import require_success, run_to_completion
from prefect_ensemble.flows.preparation import prepared
from prefect_ensemble.integration.flow_defaults import ensemble_flow, name_run
from prefect_ensemble.integration.forms.fields import Schema
from prefect_ensemble.integration.forms.form import Form
from prefect_ensemble.integration.forms.variant_stores import first_fitting, in_own_store
from prefect_ensemble.integration.reports.markdown import escape
from prefect_ensemble.integration.schedules.dates import dated
from prefect_ensemble.integration.schedules.stops import require_dates, stop_after
from prefect_ensemble.integration.task_defaults import relayed_logs
from prefect_ensemble.runtime.processes import warm_up
from prefect_ensemble.study.clock import Clock
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study, as_study

StudySource = Study | str | os.PathLike[str]
AnyBlock = TypeVar("AnyBlock", EnsembleStore, EnsembleCluster)


def study_flow(
    study: StudySource,
    *,
    advance: bool = False,
    by: float | str | None = None,
    store_block: str | None = None,
    cluster_block: str | None = None,
    free_text: Collection[str] = (),
) -> Flow[..., Summary]:
    """A flow to deploy, which runs this study with the values on its form.

    Args:
        study: A study, or the path of its file, which each run reads afresh.
        advance: Move one store forward, as `advance_ensemble` does.
        by: Advance by this period, and not to the scheduled time.
        store_block: The name of an Ensemble Store block.
        cluster_block: The name of an Ensemble Cluster block.
        free_text: Text parameters that may be given any value. Name none that the model takes
            for a path, a module or a command.
    """
    source = study if isinstance(study, Study) else Path(study).expanduser().absolute()
    offer = _Offer(source, advance or by is not None, store_block, cluster_block, tuple(free_text))
    study = offer.load()
    schemas = Form(study, free_text).schemas()
    if cluster_block and "workers" in schemas:
        schemas["workers"]["default"] = 0
    if offer.advances:
        _check_advance(study, by)
        del schemas["clock"]
        schemas = _advance_schemas(by) | schemas

    def run_study(**values: Any) -> Summary:
        return offer.run(values)

    run_study.__signature__ = _signature(schemas)  # type: ignore[attr-defined]
    run_study.__doc__ = (
        f"{'Advances' if offer.advances else 'Runs'} the study {escape(study.name)}. Choose "
        "**Custom run** to change its values. The report is under each run's **Artifacts**."
    )
    flow = ensemble_flow("advance-ensemble" if offer.advances else "run-ensemble")(run_study)
    # A function, because Prefect would take the braces of a plain name for a template.
    flow.flow_run_name = functools.partial(str, study.name)
    return flow


@dataclasses.dataclass(frozen=True)
class _Offer:
    """What the deployer decided. None of it is a parameter, so the Run button cannot change it."""

    source: Study | Path
    advances: bool
    store_block: str | None
    cluster_block: str | None
    free_text: tuple[str, ...]

    def load(self) -> Study:
        study = as_study(self.source)
        return study if study.store else study.replace(store=f"results/{study.name}.zarr")

    def run(self, values: dict[str, Any]) -> Summary:
        warm_up()
        # A field that was cleared on the form arrives as empty text.
        by, to = (None if (given := values.pop(key, "")) == "" else given for key in ("by", "to"))
        with self._with_blocks(self.load()) as study:
            if study.cluster.address or study.cluster.adapt:
                values.pop("workers", None)
            variant = Form(study, self.free_text).read(values)
            study, details = in_own_store(variant), _spelt(variant.changes)
            if self.advances:
                return advance(study, by if to is None else None, to, details)
            with relayed_logs():
                setup = first_fitting(dated(study))
            name_run(setup, details)
            return require_success(run_to_completion(prepared(setup), wait=True))

    @contextlib.contextmanager
    def _with_blocks(self, study: Study) -> Iterator[Study]:
        if self.cluster_block:
            study = load_block(EnsembleCluster, self.cluster_block).applied_to(study)
        store = load_block(EnsembleStore, self.store_block) if self.store_block else EnsembleStore()
        with store.credentials() if self.store_block else contextlib.nullcontext():
            yield store.applied_to(study)


def load_block(kind: type[AnyBlock], name: str) -> AnyBlock:
    try:
        block = kind.load(name)
    except ValueError:
        # Not the error's own text, which may quote the block's secrets.
        raise InputError(
            f"There is no usable {kind.get_block_type_name()} block named '{name}'. "
            "Add or correct it under Blocks in the Prefect UI."
        ) from None
    assert isinstance(block, kind)
    return block


def _check_advance(study: Study, by: float | str | None) -> None:
    """Now, and not in the night when the first run is due."""
    clock = Clock(advancing_clock(study))
    if by is None:
        require_dates(clock)
    else:
        with under("by"):
            stop_after(clock, by)


def _advance_schemas(by: float | str | None) -> dict[str, Schema]:
    return {
        "by": {
            "type": "string",
            "description": "A period to add to the store, such as 1d, or a number in the clock's "
            "unit. Empty: advance to the time that the run is scheduled for.",
            "default": "" if by is None else str(by),
        },
        "to": {
            "type": "string",
            "description": "A date or label to stop at, in place of that.",
            "default": "",
        },
    }


def _signature(schemas: dict[str, Schema]) -> inspect.Signature:
    """Prefect builds a deployment's form from its flow's signature."""
    return inspect.Signature(
        [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=schema["default"],
                annotation=Annotated[Any, WithJsonSchema(schema)],
            )
            for name, schema in schemas.items()
        ]
    )


def _spelt(changes: dict[str, Any]) -> list[str]:
    return [
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in changes.items()
    ]
