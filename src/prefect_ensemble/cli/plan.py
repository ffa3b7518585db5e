"""`prefect-ensemble plan`"""

import argparse
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

from rich import filesize

from prefect_ensemble.cli import terminal
from prefect_ensemble.cli.arguments import add_json, add_study, read_study
from prefect_ensemble.engine.planning.comparison import check_store
from prefect_ensemble.engine.planning.decision import decide
from prefect_ensemble.engine.planning.destination import place_of
from prefect_ensemble.engine.planning.inherited_members import (
    with_inherited_members,
    with_stored_cases,
)
from prefect_ensemble.engine.planning.probe import TooCostlyError, nothing_costly
from prefect_ensemble.engine.planning.revision import Revision
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.planning.sizing import packed_blocking
from prefect_ensemble.engine.simulation.kinds import would_pay
from prefect_ensemble.errors import InputError
from prefect_ensemble.io.durations import spell_duration
from prefect_ensemble.io.wording import counted
from prefect_ensemble.model.variables import REQUIRED
from prefect_ensemble.runtime.queues.script import example_script
from prefect_ensemble.store.packing import count_files
from prefect_ensemble.store.place import in_memory
from prefect_ensemble.study.cluster import Cluster
from prefect_ensemble.study.experiment import outline
from prefect_ensemble.study.members import Members, as_rows, build_members
from prefect_ensemble.study.study import Study

if TYPE_CHECKING:
    from prefect_ensemble.analysis.search.search import Search

_NO_STORE = "(none given)"


def configure(parser: argparse.ArgumentParser) -> None:
    add_study(parser)
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="show the plan for starting again, whatever the store holds",
    )
    add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    with terminal.results_only() as results, nothing_costly():
        study = read_study(arguments)
        searches = _searches(study, arguments.overwrite)
        study = _with_ranged_values(study, searches)
        try:
            plan, rows, seconds = _tried_plan(study, arguments.overwrite)
        except TooCostlyError as reason:
            plan, rows, seconds = _untried_plan(study, reason)
        if searches:
            plan["searches"] = {key: _plan_of(each, seconds) for key, each in searches.items()}
            rows += [(key.capitalize(), _in_words(each)) for key, each in plan["searches"].items()]
        if "hint" in plan:
            rows.append(("Hint", plan["hint"]))
        text = terminal.table(rows)
        if study.cluster.queue_system:
            plan["job_script"] = example_script(study.located_cluster)
            text += f"\n\nEach worker's job:\n\n{plan['job_script'].rstrip()}"
        print(json.dumps(plan) if arguments.json else text, file=results)
    return 0


class _Plan(NamedTuple):
    as_json: dict[str, Any]
    rows: list[tuple[str, str]]
    seconds_per_run: float | None
    """What one more member adds to the time, with all the workers busy."""


def _tried_plan(study: Study, overwrite: bool) -> _Plan:
    """Try a few steps of the model, and work out the size and the cost of the run from those."""
    setup = Setup(study, None if study.store else in_memory(_NO_STORE), overwrite=overwrite)
    check_store(setup, wait=True)
    with terminal.progress_bar("Trying the model"):
        revision = decide(setup)
    experiment, catalog = setup.experiment, revision.after
    catalog = catalog.but(block=revision.blocking.block) if revision.blocking else catalog
    clock, packed = catalog.clock, packed_blocking(experiment, catalog)
    workers = min(_side_by_side(study.cluster), len(catalog.blocks))
    outputs = [catalog.arrays[name] for name in catalog.outputs]
    members = len(experiment.members)
    continued, to_run = _continued(revision), members - revision.cached
    steps_behind = revision.before.clock.steps if revision.before else 0
    work = (to_run - continued * steps_behind / max(clock.steps, 1)) * catalog.seconds_per_member
    plan: dict[str, Any] = {
        "store": setup.place.location,
        "members": members,
        "cached": revision.cached,
        "continued": continued,
        "steps": clock.steps,
        "bytes": sum(math.prod(array.shape) * array.dtype.itemsize for array in outputs),
        "files": count_files(catalog),
        "files_at_end": count_files(catalog, packed.block if packed else None),
        "workers": workers,
        "seconds": work / workers,
    }
    inputs = {name: source.reading for name, source in experiment.inputs.items()}
    if experiment.members.reading:
        inputs["cases"] = experiment.members.reading
    observations = revision.observations or setup.observations
    for key, readings in (("inputs", inputs), ("observations", observations)):
        if readings:
            plan[key] = {name: asdict(reading) for name, reading in readings.items()}
    if would_pay(experiment, catalog, work):
        plan["hint"] = "compiled = True on the model's processes may make it many times faster"

    going_on = f" ({continued:,} from an earlier stop)" if continued else ""
    files = f"about {plan['files']:,} files and folders"
    files += f", packed into about {plan['files_at_end']:,} at the end" if packed else ""
    time = f"{_roughly(plan['seconds'])} on {counted(workers, 'worker')}"
    rows = [
        ("Members", f"{members:,}: {to_run:,} to run{going_on}, {revision.cached:,} cached"),
        ("Varied", _varied(experiment.members)),
        ("Steps", f"{clock.steps:,}, to {clock.describe(clock.steps)}"),
        *(("Input", f"{name} from {each}") for name, each in inputs.items()),
        *(("Observed", f"{name} from {each}") for name, each in observations.items()),
        *(("Output", f"{array.name} ({_sizes(array.dims, array.shape)})") for array in outputs),
        ("Store", f"{plan['store']}, {filesize.decimal(plan['bytes'])} before compression"),
        ("Files", files),
        ("Time", f"{time}, judged from a few steps, plus Prefect's start"),
    ]
    return _Plan(plan, rows, catalog.seconds_per_member / _side_by_side(study.cluster))


def _untried_plan(study: Study, reason: TooCostlyError) -> _Plan:
    """Tell what is known of a new store without the model's outputs and cost."""
    known = outline(with_inherited_members(study))
    workers = min(_side_by_side(study.cluster), len(known.members))
    plan: dict[str, Any] = {
        "store": place_of(study).location if study.store else None,
        "members": len(known.members),
        "cached": 0,
        "continued": 0,
        "steps": known.clock.steps,
        "workers": workers,
        "untried": reason.problem,
    }
    rows = [
        ("Members", f"{plan['members']:,} to run, on {counted(workers, 'worker')}"),
        ("Varied", _varied(known.members)),
        ("Store", plan["store"] or _NO_STORE),
        ("Time", f"not known, and neither is the size. {reason.problem}"),
    ]
    return _Plan(plan, rows, None)


def _varied(members: Members) -> str:
    return ", ".join(name for name in members.columns if name != "replicate") or "nothing"


def _roughly(seconds: float) -> str:
    return f"about {spell_duration(seconds)}" if seconds >= 1 else "under a second"


def _searches(study: Study, overwrite: bool) -> dict[str, "Search[Any] | InputError"]:
    """Check each of the study's searches. One that is refused does not hinder the study's run."""
    found: dict[str, Search[Any] | InputError] = {}
    for section in (
        key for key in ("calibrate", "sensitivity", "posterior") if getattr(study, key)
    ):
        from prefect_ensemble.analysis.searches import check_search

        try:
            placed = study.replace(store=study.store or f"{study.name}.zarr")
            found[section] = check_search(section, placed, overwrite=overwrite)
        except InputError as error:
            found[section] = error
    return found


def _with_ranged_values(study: Study, searches: Mapping[str, "Search[Any] | InputError"]) -> Study:
    """Give a value from its range to each parameter that has none outside the searches."""
    for search in (each for each in searches.values() if not isinstance(each, InputError)):
        declared = search.experiment.model.parameters
        given = build_members(with_stored_cases(study), declared).columns.keys() | study.parameters
        drawn = {
            name: value
            for name, value in as_rows(search.trial_cases)[0].items()
            if name in declared and name not in given and declared[name].default is REQUIRED
        }
        study = study.replace(parameters=study.parameters | drawn)
    return study


def _plan_of(search: "Search[Any] | InputError", seconds_per_run: float | None) -> dict[str, Any]:
    if isinstance(search, InputError):
        return {"refused": str(search)}
    return {
        "method": search.method,
        "runs": search.expected_runs,
        "is_estimate": search.is_open_ended,
        "seconds": seconds_per_run and search.expected_runs * seconds_per_run,
    } | ({"is_per_particle": True} if search.may_take_particles else {})


def _in_words(plan: Mapping[str, Any]) -> str:
    if "refused" in plan:
        return f"would be refused: {plan['refused']}"
    count = f"{'roughly' if plan['is_estimate'] else 'at most'} {counted(plan['runs'], 'run')}"
    words = f"{count} by {plan['method']}"
    if plan["seconds"] is not None:
        words += f", with {_roughly(plan['seconds'])} of computing"
    return words + ", times the particles if the model is noisy" * ("is_per_particle" in plan)


def _continued(revision: Revision) -> int:
    """Count the study's members that are finished, but only up to an earlier stop."""
    outdated = revision.outdated
    return int((outdated if revision.selected is None else outdated[revision.selected]).sum())


def _sizes(dims: Sequence[str], shape: Sequence[int]) -> str:
    return ", ".join(f"{dim}: {length:,}" for dim, length in zip(dims, shape, strict=True))


def _side_by_side(cluster: Cluster) -> int:
    if cluster.queue_system:
        return cluster.most_jobs * cluster.members_per_job
    return cluster.local_workers
