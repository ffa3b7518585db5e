"""Late and corrected values: telling from which step on a store's inputs have changed."""

from dataclasses import replace

from prefect_ensemble.engine.planning.growth import Change
from prefect_ensemble.format import stored
from prefect_ensemble.io.digests import digest
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.revision_window import RevisionWindow


class RecentInputs:
    """Digests of a study's first steps. Each may read large files, so none is made twice."""

    def __init__(self) -> None:
        self._digests: dict[int, str] = {}

    def record(self, experiment: Experiment) -> dict[int, str]:
        """What lets a later run tell where a change begins."""
        window = RevisionWindow.of(experiment.clock, experiment.study.checkpoint.revise_within)
        if window is None or not experiment.time_varying:
            return {}
        steps = {
            step
            for step in (window.first, *window.marks)
            if max(window.first, 1) <= step < window.end
        }
        return {step: self._digest(experiment, step) for step in sorted(steps)}

    def sort_out(
        self, experiment: Experiment, catalog: Catalog, changes: list[Change]
    ) -> tuple[list[Change], int | None]:
        """The changes that no rewind can take in, and the step to go back to for the others."""
        revisable = experiment.time_varying.keys() & catalog.fingerprint.keys()
        if not any(change.part in revisable for change in changes):
            if not changes:
                self._digests |= catalog.recent_inputs
            return changes, None
        within = experiment.study.checkpoint.revise_within
        if (window := RevisionWindow.of(catalog.clock, within)) is None:
            return changes, None
        for step, was in sorted((catalog.recent_inputs | {0: ""}).items(), reverse=True):
            if step >= window.first and (step == 0 or was == self._digest(experiment, step)):
                return [change for change in changes if change.part not in revisable], step
        why = f", before {catalog.clock.describe(window.first)}, where revise_within begins"
        if window.first not in catalog.recent_inputs:
            why = ", perhaps recently, but the store's last run did not have this revise_within"
        return [
            replace(change, what=change.what + why) if change.part in revisable else change
            for change in changes
        ], None

    def _digest(self, experiment: Experiment, step: int) -> str:
        if step not in self._digests:
            parts = sorted(experiment.time_varying.items(), key=lambda item: stored(item[0]))
            self._digests[step] = digest(" ".join(each(step) for _, each in parts))
        return self._digests[step]
