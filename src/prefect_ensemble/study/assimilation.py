"""What a study's `assimilate` asks for: checked against its model, with its observations read."""

import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.format import stored
from prefect_ensemble.io.digests import digest
from prefect_ensemble.methods.filters.base import Comparison, Filter
from prefect_ensemble.methods.filters.table import FILTERS
from prefect_ensemble.model.composition import Model
from prefect_ensemble.study.clock import Clock, Steps
from prefect_ensemble.study.loading import LoadedModel
from prefect_ensemble.study.members import Members
from prefect_ensemble.study.observations.errors import ErrorModel
from prefect_ensemble.study.observations.matched import Floats, Observations, Positions
from prefect_ensemble.study.observations.sections import ValidationSet, forecast_name
from prefect_ensemble.study.options import Assimilate, Encoding
from prefect_ensemble.study.outputs import Outputs
from prefect_ensemble.study.perturbation import require_movable
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study

MAX_OBSERVATIONS = 20_000_000
"""In all, and also at one label times the number of members."""

Labels = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Observed:
    """The values of one variable that one set observes, in the order of their steps."""

    set_name: str
    variable: str
    error: ErrorModel
    dims: tuple[str, ...]
    steps: Positions
    positions: tuple[Positions, ...]
    """Along each of the variable's dimensions."""
    values: Floats
    scales: Floats
    places: NDArray[np.uint64]
    """A number that stands for the labels of each value's place."""

    @property
    def name(self) -> str:
        return f"{self.set_name}__{self.variable}"

    @property
    def forecast(self) -> str:
        return forecast_name(self.set_name, self.variable)

    def at(self, step: int) -> slice:
        """Give the slice of the entries that are observed at a step."""
        return slice(*np.searchsorted(self.steps, [step, step + 1]).tolist())

    def pick(self, values: Floats, step: int) -> Floats:
        """Take from each member's values of the variable those that are observed at a step."""
        return values.reshape(len(values), -1)[:, self.cells(step, values.shape[1:])]

    def cells(self, step: int, shape: tuple[int, ...]) -> Positions:
        """Give the flat positions, in C order, of the cells that are observed at a step."""
        entries = self.at(step)
        cells = [axis[entries] for axis in self.positions]
        return np.asarray(np.ravel_multi_index(cells, shape)) if cells else 0 * self.steps[entries]

    def digest(self, steps: int) -> str:
        """Digest the values that the first `steps` steps take in, those at the last label too."""
        columns = (self.steps.astype("<i8"), self.places, self.values, self.scales)
        return digest("".join(digest(each[: self.at(steps).stop]) for each in columns))


@dataclass(frozen=True)
class Assimilation:
    section: Assimilate
    observed: list[Observed]
    labels: Labels
    """Of the model's indexes. Until the model has run there are none, and places are unmatched."""

    @functools.cached_property
    def steps(self) -> Positions:
        """The analysis steps, at which something is observed."""
        return np.unique(np.concatenate([each.steps for each in self.observed]))

    @property
    def definition(self) -> str:
        """What decides the updates, other than the observations."""
        errors = [each.error.kind for each in self.observed]
        return json.dumps([stored(self.section), errors], sort_keys=True)

    @property
    def method(self) -> type[Filter]:
        return FILTERS[self.section.method]

    def at(self, step: int) -> Iterator[tuple[Observed, slice, slice]]:
        """Yield each observed variable, its entries at a step, and their columns among all."""
        first = 0
        for each in self.observed:
            entries = each.at(step)
            yield each, entries, slice(first, first := first + entries.stop - entries.start)

    def compare(self, step: int, forecasts: Floats) -> Comparison:
        """Put a step's observations beside some members' forecasts of them."""
        parts, logs = [], np.zeros(len(forecasts)) if self.method.resamples else None
        for each, entries, columns in self.at(step):
            values, scales, own = each.values[entries], each.scales[entries], forecasts[:, columns]
            if logs is not None:
                logs += each.error.log_likelihood(values, own, scales).sum(axis=1)
            if each.error.forms():
                scales = each.error.deviation(np.maximum(values, own.mean(axis=0)), scales)
            parts.append((values, scales, np.full(len(values), each.error.kind == "lognormal")))
        observed, deviations, in_logs = map(np.concatenate, zip(*parts, strict=True))
        return Comparison(forecasts, observed, deviations, in_logs, logs)

    def is_observed_at(self, step: int) -> bool:
        return self.next_observed(step, step + 1) == step

    def next_observed(self, step: int, default: int) -> int:
        """Give the first analysis step at or after `step`, or else `default`."""
        later = self.steps[np.searchsorted(self.steps, step) :]
        return int(later[0]) if later.size else default


def estimate_name(parameter: str) -> str:
    return f"{parameter}_estimate"


def with_assimilation(
    study: Study, loaded: LoadedModel, members: Members, outputs: Outputs
) -> tuple[LoadedModel, Outputs]:
    """Check the section, and add what it saves: the forecasts, and each parameter's course."""
    section, model = study.assimilate, loaded.model
    assert section is not None
    _check_model(loaded, members)
    if study.noise == "common":
        raise InputError(
            "with noise: common, members share their random numbers, so a filter would take the "
            "model for more certain than it is. Remove that key."
        )
    for name in section.update:
        with under("update"):
            _check_updated(name, model, members)
    varied = members.columns.keys() - {"replicate", *section.update}
    if FILTERS[section.method].resamples and varied:
        raise InputError(
            f"a particle takes its parameters with it when it is resampled. Add {min(varied)} to "
            "update, or give it one value."
        )
    aliases, clock_of = {}, dict(outputs.clock_of)
    for spec in _sets(study):
        for variable in spec.compare:
            if not clock_of.get(variable) or variable in outputs.statistics:
                raise InputError(
                    f"the set '{spec.name}' observes '{variable}', which is not saved over time. "
                    "A filter needs snapshots of it, not statistics: add it to outputs."
                )
            aliases[forecast_name(spec.name, variable)] = variable
    first_clock = clock_of[next(iter(aliases.values()))]
    aliases |= {estimate_name(name): name for name in section.update if name in model.parameters}
    clock_of |= {alias: clock_of.get(name) or first_clock for alias, name in aliases.items()}
    encodings = outputs.encodings | dict.fromkeys(aliases, Encoding(dtype="float64"))
    model = model._with_aliases(aliases)
    variables = outputs.variables | {alias: model.variables[alias] for alias in aliases}
    outputs = replace(outputs, clock_of=clock_of, encodings=encodings, variables=variables)
    return replace(loaded, model=model), outputs


def open_assimilation(
    study: Study,
    model: Model,
    clock: Clock,
    outputs: Outputs,
    selectors: Mapping[str, Any],
    labels: Labels | None = None,
) -> Assimilation:
    """Read the observations. `selectors` are the parameters by which those may be labelled."""
    section, observed = study.assimilate, []
    assert section is not None
    for spec in _sets(study):
        for variable in spec.compare:
            with under(f"validation.{spec.name}"):
                steps = outputs.steps(clock)[outputs.clock_of[variable] or ""]
                observed.append(
                    _read(study, spec, variable, model, clock, steps, selectors, labels or {})
                )
    observed_dims = {dim for each in observed for dim in each.dims}
    for dim in section.localize:
        if dim not in observed_dims:
            hint = suggest(dim, observed_dims)
            raise InputError(f"localize: no observed variable has a dimension '{dim}'. {hint}")
        if labels and labels[dim].dtype.kind not in "iuf":
            raise InputError(f"localize: the labels of '{dim}' are not numbers. Choose another.")
    return Assimilation(section, observed, labels or {})


def _sets(study: Study) -> list[ValidationSet]:
    section, known = study.assimilate, {spec.name: spec for spec in study.validation}
    assert section is not None
    for name in section.observations:
        if name not in known:
            raise InputError(f"observations: no validation set is '{name}'. {suggest(name, known)}")
        error = known[name].error
        if error is None or known[name].rerun:
            raise InputError(
                f"the set '{name}' needs an error, as in error: {{normal: 2.0}}, and no rerun."
            )
        for form, words in error.forms().items():
            if form in ("own", "ar1"):
                raise InputError(
                    f"a filter weighs each time's observations alone, so it cannot take {words}.",
                    remedy=f"Give the set '{name}' independent errors, as in {{normal: 2.0}}.",
                )
            if not FILTERS[section.method].resamples:
                raise InputError(
                    f"a Kalman filter cannot take {words}.", remedy="Use method: particle."
                )
        if isinstance(error.relative, str):
            raise InputError(f"relative in '{name}' is a name.", remedy="Give a number.")
        if isinstance(error.scale, str) and not study.scale_column(known[name]):
            raise InputError(f"the scale of '{name}' is a prior. Give a number or a column.")
    return [known[name] for name in dict.fromkeys(section.observations)]


def _check_model(loaded: LoadedModel, members: Members) -> None:
    processes = loaded.model.processes.values()
    if not loaded.takes_steps:
        raise InputError("this model runs in one go, so it cannot be updated on the way.")
    if any(process._snapshot_within_step for process in processes):
        raise InputError(
            "an xarray-simlab model is observed inside its step, where no update fits."
        )
    if not all(process.checkpointable for process in processes):
        raise InputError("members wait for each other in checkpoints, and this model takes none.")
    if len(members) < 2:
        raise InputError("a filter needs an ensemble. Add replicates, or a sample.")


def _check_updated(name: str, model: Model, members: Members) -> None:
    if require_movable(name, model, "updated").kind != "param":
        return
    if name not in members.columns:
        raise InputError(f"'{name}' is the same in every member, so no filter moves it. Sample it.")
    if members.columns[name].dtype.kind != "f":
        raise InputError(f"'{name}' is not a real number, so it cannot move by degrees.")


def _read(
    study: Study,
    spec: ValidationSet,
    variable: str,
    model: Model,
    clock: Clock,
    saved: Steps,
    selectors: Mapping[str, Any],
    labels: Labels,
) -> Observed:
    from prefect_ensemble.study.observations.matching import Axes
    from prefect_ensemble.study.observations.opening import open_observations

    dims = next(iter(model.variables[variable].dims), ())

    def opened(steps: Steps) -> Observations:
        axes = Axes(clock, steps, {dim: labels.get(dim) for dim in dims}, {}, parameters=selectors)
        return open_observations(spec, variable, study.folder, axes, study.scale_column(spec))

    found = opened(saved)
    if not labels and len(saved) <= clock.steps:
        for step in np.setdiff1d(opened(range(clock.steps + 1)).steps, saved)[:1].tolist():
            raise InputError(
                f"'{variable}' is observed at {clock.describe(step)}, but not saved then. Save it "
                "at every label that has an observation."
            )
    if len(found.steps) * found.points > MAX_OBSERVATIONS:
        raise InputError(f"a filter takes {MAX_OBSERVATIONS:,} observations. Thin them out.")
    values = found.source.read(slice(None))
    rows, columns = np.nonzero(~np.isnan(values))
    own = np.unravel_index(columns, [len(each) for each in found.positions]) if dims else ()
    places = np.zeros(len(rows), np.uint64)
    for names, at in zip(found.places, own, strict=True):
        keys = [int(digest(f"{name}")[:15], 16) for name in names.tolist()]
        places = places * np.uint64(1_000_003) + np.array(keys, np.uint64)[at]
    assert spec.error is not None
    scales = found.scales.read(slice(None))[rows, columns] if found.scales else spec.error.scale
    return Observed(
        spec.name,
        variable,
        spec.error,
        dims,
        found.steps[rows],
        tuple(each[at] for each, at in zip(found.positions, own, strict=True)),
        values[rows, columns],
        np.broadcast_to(np.asarray(0 if scales is None else scales, float), len(rows)),
        places,
    )
