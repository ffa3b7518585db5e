"""A flow for one study, whose parameters are that study's Run form."""

import functools
import os
from collections.abc import Collection
from typing import Any

from prefect import Flow

from prefect_ensemble.engine.planning.destination import place_of
from prefect_ensemble.engine.summary import Summary
from prefect_ensemble.flows.advance import advance
from prefect_ensemble.flows.ensemble import run_in_flow
from prefect_ensemble.integration.deployed_file import source_of
from prefect_ensemble.integration.exports import RunExport
from prefect_ensemble.integration.flow_defaults import ensemble_flow
from prefect_ensemble.integration.forms.form import Form
from prefect_ensemble.integration.forms.grids import refuse_other_grids
from prefect_ensemble.integration.forms.settings import DeploymentSettings
from prefect_ensemble.integration.forms.variant_stores import (
    as_what_if,
    own_members,
    set_up_variant,
)
from prefect_ensemble.integration.forms.wording import in_form_words
from prefect_ensemble.integration.reports.markdown import escape
from prefect_ensemble.integration.run_context import RunContext
from prefect_ensemble.integration.run_names import first_name, name_run
from prefect_ensemble.integration.schedules.dates import scheduled
from prefect_ensemble.study.study import Study


def study_flow(
    study: Study | str | os.PathLike[str],
    *,
    advance: bool = False,
    by: float | str | None = None,
    store_block: str | None = None,
    cluster_block: str | None = None,
    free_text: Collection[str] = (),
    locked: Collection[str] = (),
    export_to: str | os.PathLike[str] | None = None,
    export_format: str = "csv",
    export_url: str | None = None,
) -> Flow[..., Summary]:
    """Make a flow to deploy, which runs one study with the values on its Run form.

    The form has the model's parameters, their sweeps and the clock. Whoever starts a run cannot
    change the model, its files, the store or the cluster.

    Args:
        study: A study, or the path of its file, which each run reads afresh.
        advance: Move one store forward to each scheduled time, as `advance_ensemble` does.
        by: Advance by this period, such as 1d, and not to the scheduled time.
        store_block: The name of an `EnsembleStore` block, with a location and credentials.
        cluster_block: The name of an `EnsembleCluster` block, in place of the study's `cluster`.
        free_text: Text parameters that the form may set to any value. Name none that the model
            takes for a path, a module or a command.
        locked: Parameters to leave off the form.
        export_to: A folder, or s3://bucket/prefix, in which each run leaves its members' results.
        export_format: The format of those files: csv, parquet or nc.
        export_url: The web address at which `export_to` is served, for the links in the report.

    Example:
        >>> from prefect_ensemble import Study
        >>> from prefect_ensemble.flows import study_flow
        >>> flu = study_flow(Study(model="sir", clock={"stop": 9, "step": 1}, store="flu.zarr"))
        >>> list(flu.parameters.properties)
        ['parameters', 'sweep', 'clock', 'replicates', 'seed', 'workers']
    """
    source = source_of(study)
    settings = DeploymentSettings(
        source,
        advance or by is not None,
        by,
        store_block,
        cluster_block,
        tuple(free_text),
        tuple(locked),
        RunExport.checked(export_to, export_format, export_url),
    )
    study = settings.load()
    signature = settings.signature(study)

    def run_study(**values: Any) -> Summary:
        return _run(settings, settings.entered(values, signature))

    run_study.__signature__ = signature  # type: ignore[attr-defined]
    run_study.__doc__ = (
        f"{'Advances' if settings.advances else 'Runs'} the study {escape(study.name)}. Choose "
        "**Custom run** to change its values. The report is under each run's **Artifacts**."
    )
    flow = ensemble_flow("advance-ensemble" if settings.advances else "run-ensemble")(run_study)
    # A function, because Prefect would take the braces of a plain name for a template.
    flow.flow_run_name = functools.partial(first_name, study.name)
    return flow


def _run(settings: DeploymentSettings, values: dict[str, Any]) -> Summary:
    # A field that was cleared on the form arrives as empty text.
    by, to = (None if (given := values.pop(key, "")) == "" else given for key in ("by", "to"))
    with settings.with_blocks() as written:
        study = scheduled(written)
        if study.cluster.address or study.cluster.adapt:
            values.pop("workers", None)
        form = Form(study, settings.free_text, settings.advances, locked=settings.locked)
        with in_form_words(study):
            variant = form.read(values)
            refuse_other_grids(variant, form.usual_values)
            own = functools.partial(own_members, study, advances=settings.advances)
            run_context = RunContext(
                tuple(variant.details),
                own_members=own if variant.is_what_if else None,
                advances=settings.advances,
                export=settings.export,
            )
            if settings.advances:
                return advance(
                    as_what_if(variant) or study.replace(cluster=variant.study.cluster),
                    by if to is None else None,
                    to,
                    run_context,
                    beside=place_of(study),
                    follows_calendar=settings.by is None,
                )
            setup = set_up_variant(variant, study)
            name_run(setup, run_context)
            return run_in_flow(setup, run_context, wait=True)
