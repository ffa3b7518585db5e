"""A flow for one study, whose parameters are that study's Run form."""

import functools
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from prefect import Flow

from prefect_ensemble.engine.summary import Summary, require_success
from prefect_ensemble.flows.advance import advance
from prefect_ensemble.flows.ensemble import prepared, run_to_completion
from prefect_ensemble.integration.flow_defaults import ensemble_flow, name_run
from prefect_ensemble.integration.forms.form import Form
from prefect_ensemble.integration.forms.offer import Offer
from prefect_ensemble.integration.forms.variant_stores import first_fitting, in_own_store
from prefect_ensemble.integration.reports.markdown import escape
from prefect_ensemble.integration.schedules.dates import dated
from prefect_ensemble.study.study import Study


def study_flow(
    study: Study | str | os.PathLike[str],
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
    offer = Offer(
        source, advance or by is not None, by, store_block, cluster_block, tuple(free_text)
    )
    study = offer.load()

    def run_study(**values: Any) -> Summary:
        return _run(offer, values)

    run_study.__signature__ = offer.signature(study)  # type: ignore[attr-defined]
    run_study.__doc__ = (
        f"{'Advances' if offer.advances else 'Runs'} the study {escape(study.name)}. Choose "
        "**Custom run** to change its values. The report is under each run's **Artifacts**."
    )
    flow = ensemble_flow("advance-ensemble" if offer.advances else "run-ensemble")(run_study)
    # A function, because Prefect would take the braces of a plain name for a template.
    flow.flow_run_name = functools.partial(str, study.name)
    return flow


def _run(offer: Offer, values: dict[str, Any]) -> Summary:
    # A field that was cleared on the form arrives as empty text.
    by, to = (None if (given := values.pop(key, "")) == "" else given for key in ("by", "to"))
    with offer.with_blocks() as study:
        if study.cluster.address or study.cluster.adapt:
            values.pop("workers", None)
        variant = Form(study, offer.free_text).read(values)
        study = in_own_store(variant)
        if offer.advances:
            return advance(study, by if to is None else None, to, variant.details)
        setup = first_fitting(dated(study))
        name_run(setup, variant.details)
        return require_success(run_to_completion(prepared(setup), wait=True))
