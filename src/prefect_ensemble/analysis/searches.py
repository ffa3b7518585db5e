"""The three kinds of search, as every way in starts them: checked, run, and then drawn."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from prefect_ensemble.analysis.designs import beside
from prefect_ensemble.analysis.plots.front import draw_front
from prefect_ensemble.analysis.plots.posterior import add_pictures
from prefect_ensemble.analysis.plots.scores import update_picture
from prefect_ensemble.analysis.plots.sensitivity import draw_indices
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.scorecard import picture_place, read_scorecard
from prefect_ensemble.analysis.scoring.scores import finish_scores
from prefect_ensemble.analysis.search.calibration import CalibrationResult, Calibrator
from prefect_ensemble.analysis.search.posterior.inference import Inference
from prefect_ensemble.analysis.search.search import Search
from prefect_ensemble.analysis.search.sensitivity import SensitivityAnalysis
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import Writer, locate
from prefect_ensemble.study.study import Study

Pictures = dict[str, bytes]


def check_search(
    section: str, study: Study, store: str | os.PathLike[str] | None = None, **options: bool
) -> Search[Any]:
    """Check one of a study's searches. A `store` takes the place of the search's own."""
    if store is not None and (spec := getattr(study, section)):
        study = study.replace(
            **{section: spec.model_copy(update={"store": locate(store).location})}
        )
    return SEARCHES[section][0](study, **options)


def run_search(search: Search[Any], runner: AnalysisRunner) -> tuple[Any, Pictures]:
    """Finish a search, and put its pictures beside its store. Returns its result, and each PNG."""
    return SEARCHES[search.section][1](search, runner)


def _calibrate(search: Calibrator, runner: AnalysisRunner) -> tuple[CalibrationResult, Pictures]:
    result, study, place = search.run(runner), search.study, search.place
    pictures, places = Pictures(), dict[str, str]()
    with Lease(place, wait=True) as writer:
        if len(names := search.objectives.names) > 1:
            members, scores = search.tried
            pictures["front"] = draw_front(names, scores, members, result.front)
            places["front"] = _save(writer, "front", pictures["front"])
        if study.validation:
            finish_scores(writer, study, runner)
            if png := update_picture(writer, study, runner, result.member):
                pictures["scores"], places["scores"] = png, picture_place(place).location
    card = read_scorecard(place, study) if study.validation else None
    return replace(result, scores=card, pictures=places), pictures


def _sensitivity(search: SensitivityAnalysis, runner: AnalysisRunner) -> tuple[Any, Pictures]:
    png = draw_indices(result := search.run(runner))
    with Lease(search.place, wait=True) as writer:
        location = _save(writer, "indices", png)
    return replace(result, picture=location, pictures={"indices": location}), {"indices": png}


def _posterior(search: Inference, runner: AnalysisRunner) -> tuple[Any, Pictures]:
    return add_pictures(search, search.run(runner))


def _save(writer: Writer, kind: str, png: bytes) -> str:
    target = beside(writer.place, f"{kind}.png")
    target.volume.put(target.name, png, writer.grant)
    return target.location


SEARCHES: dict[
    str,
    tuple[type[Calibrator | SensitivityAnalysis | Inference], Callable[..., tuple[Any, Pictures]]],
] = {
    "calibrate": (Calibrator, _calibrate),
    "sensitivity": (SensitivityAnalysis, _sensitivity),
    "posterior": (Inference, _posterior),
}
"""By the key of its section: what checks each search, and what finishes it."""
