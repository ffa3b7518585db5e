"""A study as it is deployed: what the deployer decided, and the form that is left to others."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import WithJsonSchema

from prefect_ensemble.blocks import EnsembleCluster, EnsembleStore
from prefect_ensemble.errors import InputError
from prefect_ensemble.integration.exports import RunExport
from prefect_ensemble.integration.forms.fields import Schema
from prefect_ensemble.integration.forms.form import Form
from prefect_ensemble.integration.schedules.advancing import check_advance
from prefect_ensemble.study.dating import reads_dated_files
from prefect_ensemble.study.experiment import outline, prepare
from prefect_ensemble.study.study import Study, as_study

AnyBlock = TypeVar("AnyBlock", EnsembleStore, EnsembleCluster)


@dataclasses.dataclass(frozen=True)
class DeploymentSettings:
    """What the deployer decided. None of it is a parameter, so the Run button cannot change it."""

    source: Study | Path
    advances: bool
    by: float | str | None
    store_block: str | None
    cluster_block: str | None
    free_text: tuple[str, ...]
    locked: tuple[str, ...] = ()
    export: RunExport | None = None

    def load(self) -> Study:
        study = as_study(self.source)
        return study if study.store else study.replace(store=f"results/{study.name}.zarr")

    def signature(self, study: Study) -> inspect.Signature:
        """Prefect builds a deployment's form from its flow's signature."""
        # Today's file may come later, and a worker makes the flow anew for the runs of any date.
        check = outline if reads_dated_files(study) else prepare
        schemas = Form(study, self.free_text, self.advances, check, self.locked).schemas()
        if self.cluster_block and "workers" in schemas:
            schemas["workers"]["default"] = 0
        if self.advances:
            check_advance(study, self.by)
            schemas = _advance_schemas(self.by) | schemas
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

    def entered(self, values: dict[str, Any], signature: inspect.Signature) -> dict[str, Any]:
        """Drop the values that were left as the form showed them.

        Once the study's file is edited, those old values would make a what-if of every night's run.
        """
        shown = {name: each.default for name, each in signature.parameters.items() if name != "by"}
        return _without(values, shown)

    @contextlib.contextmanager
    def with_blocks(self) -> Iterator[Study]:
        study = self.load()
        if self.cluster_block:
            study = load_block(EnsembleCluster, self.cluster_block).applied_to(study)
        store = load_block(EnsembleStore, self.store_block) if self.store_block else EnsembleStore()
        with store.credentials() if self.store_block else contextlib.nullcontext():
            yield store.applied_to(study)


def load_block(kind: type[AnyBlock], name: str) -> AnyBlock:
    try:
        block = kind.load(name)
    except InputError as error:
        raise InputError(f"{kind.get_block_type_name()} block '{name}': {error}") from None
    except ValueError:
        # Not the error's own text, which may quote the block's secrets.
        raise InputError(
            f"There is no usable {kind.get_block_type_name()} block named '{name}'. "
            "Add or correct it under Blocks in the Prefect UI."
        ) from None
    assert isinstance(block, kind)
    return block


def _without(values: dict[str, Any], shown: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without(value, shown[key])
        if isinstance(value, dict) and isinstance(shown.get(key), dict)
        else value
        for key, value in values.items()
        if key not in shown or value != shown[key]
    }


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
            "description": "A date or label to stop at, in place of that."
            + " Neither may lead past the present, as a store never moves back." * (by is None),
            "default": "",
        },
    }
