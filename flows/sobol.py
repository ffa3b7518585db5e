"""The flow that finds which parameters matter."""

from dataclasses import replace

from prefect import get_run_logger

from prefect_ensemble.analysis.designs import beside
from prefect_ensemble.analysis.plots.sensitivity import draw_indices
from prefect_ensemble.analysis.search.indices import SensitivityResult
from prefect_ensemble.analysis.search.sensitivity import SobolAnalysis
from prefect_ensemble.integration.assets import materialized
from prefect_ensemble.integration.flow_defaults import ensemble_flow
from prefect_ensemble.integration.reports.artifacts import publish
from prefect_ensemble.integration.reports.scores import sensitivity_report
from prefect_ensemble.integration.schedules.dates import dated
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.study.study import Study, as_study
from prefect_ensemble.tasks.stages import flow_runner


@ensemble_flow("sensitivity")
def sensitivity(
    study: Study | str, overwrite: bool = False, accept_change: bool = False
) -> SensitivityResult:
    """Find which parameters matter, by Sobol indices or Morris screening.

    The study's `sensitivity` section gives the ranges and the design. Failed members are reported
    and counted, and do not fail the flow. This needs the `sensitivity` extra.

    Args:
        study: A study, or the path of its file.
        overwrite: Start again, whatever the design's store holds.
        accept_change: Go on after a change to the model or its inputs, and record it.

    Returns:
        A result with `indices` for each quantity, and `over_time` for those that are followed in
        time. It also has the `store`, the path of the `picture`, and how many members `failed`.

    Example:
        How many are infected at the start does not depend on `beta`.

        >>> from prefect_ensemble import Study
        >>> from prefect_ensemble.flows import sensitivity
        >>> study = Study(
        ...     model="sir",
        ...     clock={"stop": 1, "step": 1},
        ...     outputs={"variables": "infected", "at": 0},
        ...     sensitivity={"ranges": {"beta": [0, 1], "infected0": [1, 9]}, "n": 64},
        ...     store="sir.zarr",
        ... )
        >>> [indices] = sensitivity(study).indices
        >>> {name: round(total.value) for name, total in indices.total.items()}
        {'beta': 0, 'infected0': 1}
    """
    study = dated(as_study(study))
    analysis = SobolAnalysis(study, overwrite=overwrite, accept_change=accept_change)
    with flow_runner(study, analysis.place) as runner:
        result = analysis.run(runner)
    png, picture = draw_indices(result), beside(analysis.place, "indices.png")
    with Lease(analysis.place, wait=True) as writer:
        picture.volume.put(picture.name, png, writer.grant)
    result = replace(result, picture=picture.location)
    publish(sensitivity_report(result, png), study.name, "sensitivity", "Sensitivity")
    materialized(result.store, [], {"computed": result.computed, "failed": result.failed})
    for caveat in result.caveats:
        get_run_logger().warning("%s", caveat)
    return result
