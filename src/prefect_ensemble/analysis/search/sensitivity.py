"""Sobol indices, through SALib: the share of a quantity's variance that each parameter causes."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from prefect_ensemble.analysis.designs import (
    model_parameters,
    provide,
    search_place,
    search_space,
    with_cases,
    with_replicates,
)
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.scores import member_scores_only, update_scores
from prefect_ensemble.analysis.search.reductions import reduce_output
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.errors import EnsembleError, InputError, import_extra, suggest
from prefect_ensemble.store.catalog import Catalog, read_catalog
from prefect_ensemble.store.derived import read_derived
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.reader import OutputReader
from prefect_ensemble.store.status import FAILED, read_errors, read_status
from prefect_ensemble.study.members import MAX_MEMBERS
from prefect_ensemble.study.observations.matched import Floats, Positions
from prefect_ensemble.study.searches import Quantity
from prefect_ensemble.study.section import under
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.validation_check import objective_of

_FAILURES_SHOWN = 5
_FEWEST_SAMPLES = 4


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    """With `low`, the confidence interval, from a bootstrap."""

    def __str__(self) -> str:
        return f"{self.value:.3f} ± {self.high - self.value:.3f}"


@dataclass(frozen=True)
class Indices:
    """Of one quantity, by parameter. They are empty if it never varies."""

    quantity: str
    first_order: dict[str, Estimate]
    total: dict[str, Estimate]
    second_order: dict[str, Estimate]
    """By pair, as in `beta, gamma`."""
    samples: int
    samples_left_out: int
    """Base samples in which some member failed, or gave no finite value."""

    def rows(self) -> list[list[object]]:
        """A table with its header, and the parameters that matter most first."""
        names = sorted(self.total, key=lambda name: -self.total[name].value)
        rows: list[list[object]] = [[n, self.first_order[n], self.total[n]] for n in names]
        rows += [[pair, estimate, ""] for pair, estimate in self.second_order.items()]
        return [["parameters", "alone", "total"], *rows]


@dataclass(frozen=True)
class SensitivityResult:
    store: str
    confidence: float
    indices: list[Indices]
    members: int
    computed: int
    failed: int
    failures: list[str]
    """The first few."""
    picture: str | None = None

    @property
    def caveats(self) -> list[str]:
        """Whatever makes the indices speak of less than the whole design."""
        lines = [f"{self.failed:,} of {self.members:,} members failed."] * bool(self.failed)
        return [*lines, *self.failures] + [
            f"{each.quantity}: {each.samples_left_out:,} of "
            f"{each.samples + each.samples_left_out:,} base samples have a member with no value, "
            "and are left out. The indices are biased if those members lie together."
            for each in self.indices
            if each.samples_left_out
        ]


class SobolAnalysis:
    """A checked Sobol design. Nothing is written until it is run."""

    def __init__(
        self, study: Study, *, overwrite: bool = False, accept_change: bool = False
    ) -> None:
        self.study = study
        with under(study.file):
            if study.sensitivity is None:
                raise InputError("say what to vary, as in sensitivity: {ranges: {rate: [0, 1]}}")
            self._spec = study.sensitivity
            with under("sensitivity"):
                space = search_space(study, self._spec, model_parameters(study))
                self._problem, points = self._design(space.names)
        self.place = search_place(study, self._spec, "sensitivity")
        cases = space.cases(points)
        self._members = with_replicates(cases, study.replicates)
        chosen = member_scores_only(with_cases(study, cases).replace(tensorboard=None))
        self._setup = Setup(chosen, self.place, overwrite=overwrite, accept_change=accept_change)
        with under(study.file), under("sensitivity.of"):
            self._quantities = self._chosen_quantities()
        self._setup.check(wait=False)

    def run(self, runner: AnalysisRunner) -> SensitivityResult:
        place, computed_before = self.place, runner.computed
        members = provide(self._setup, self._members, runner, insist=True)
        catalog = read_catalog(place)
        if any(each.variable not in catalog.outputs for each in self._quantities):
            with Lease(place, wait=True) as writer:
                catalog = update_scores(writer, self._setup.study, runner)
        distinct = np.unique(members)
        failed = distinct[read_status(place, catalog)[distinct] == FAILED]
        errors = read_errors(place, catalog, failed[:_FAILURES_SHOWN].tolist())
        return SensitivityResult(
            store=place.location,
            confidence=self._spec.confidence,
            indices=[
                self._indices(each, self._values(each, catalog, distinct, runner)[members])
                for each in self._quantities
            ],
            members=len(distinct),
            computed=runner.computed - computed_before,
            failed=len(failed),
            failures=[
                f"Member {member} ({self._members.describe(int((members == member).argmax()))}): "
                + error.partition("\n")[0]
                for member, error in errors.items()
            ],
        )

    def _design(self, names: list[str]) -> tuple[dict[str, Any], Floats]:
        sobol = import_extra("SALib.sample.sobol", "sensitivity", "Sensitivity analysis")
        spec, study = self._spec, self.study
        count = spec.n * (len(names) * (1 + spec.second_order) + 2) * study.replicates
        if count > MAX_MEMBERS:
            raise InputError(
                f"that makes {count:,} members, and the limit is {MAX_MEMBERS:,}. Lower n."
            )
        problem = {"num_vars": len(names), "names": names, "bounds": [[0, 1]] * len(names)}
        points = sobol.sample(problem, spec.n, calc_second_order=spec.second_order, seed=study.seed)
        return problem, points

    def _chosen_quantities(self) -> list[Quantity]:
        study, experiment = self._setup.study, self._setup.experiment
        variables = experiment.outputs.variables
        outputs = [
            name
            for name in experiment.outputs.clock_of
            if variables[name].type not in (str, object, complex)
        ]
        known = outputs + [str(name) for spec in study.validation for name in spec.member_scores]
        default = [str(objective_of(study))] if study.validation else outputs
        quantities = self._spec.of or [Quantity(variable=name) for name in default]
        for name in (each.variable for each in quantities if each.variable not in known):
            raise InputError(f"no numeric output or score is '{name}'. {suggest(name, known)}")
        if not quantities:
            raise InputError("no output is a number. Save one that is.")
        return quantities

    def _values(
        self, quantity: Quantity, catalog: Catalog, members: Positions, runner: AnalysisRunner
    ) -> Floats:
        """For every member of the store, with NaN for all but these."""
        if quantity.variable not in catalog.outputs:
            return read_derived(self.place, catalog)[quantity.variable].values
        output = OutputReader.of_numbers(self.place, catalog, quantity.variable)
        reduce = functools.partial(reduce_output, output, quantity.reduce)
        size = output.block_bytes(np.arange(len(output.steps)))
        values = np.full(catalog.members, np.nan)
        values[members] = np.concatenate(runner.map_members(reduce, members, catalog.block, size))
        return values

    def _indices(self, quantity: Quantity, values: Floats) -> Indices:
        from SALib.analyze import sobol

        spec, names = self._spec, self._problem["names"]
        samples = values.reshape(spec.n, -1, self.study.replicates).mean(axis=2)
        # The estimators pair the members of a base sample, so it counts whole or not at all.
        samples = samples[np.isfinite(samples).all(axis=1)]
        counts = len(samples), spec.n - len(samples)
        if len(samples) < _FEWEST_SAMPLES:
            raise EnsembleError(
                f"Only {len(samples)} of {spec.n:,} base samples have a value of {quantity} for "
                f"every member. Narrow the ranges; `prefect-ensemble status {self.place.location}` "
                "says why members failed."
            )
        if not np.ptp(samples):
            return Indices(str(quantity), {}, {}, {}, *counts)
        found = sobol.analyze(
            self._problem,
            samples.ravel(),
            calc_second_order=spec.second_order,
            conf_level=spec.confidence,
            seed=self.study.seed + 1,  # SALib takes 0 for no seed
        )

        def estimate(kind: str, *at: int) -> Estimate:
            value, margin = float(found[kind][at]), float(found[f"{kind}_conf"][at])
            return Estimate(value, value - margin, value + margin)

        pairs = itertools.combinations(range(len(names)), 2) if spec.second_order else ()
        return Indices(
            str(quantity),
            {name: estimate("S1", axis) for axis, name in enumerate(names)},
            {name: estimate("ST", axis) for axis, name in enumerate(names)},
            {f"{names[a]}, {names[b]}": estimate("S2", a, b) for a, b in pairs},
            *counts,
        )
