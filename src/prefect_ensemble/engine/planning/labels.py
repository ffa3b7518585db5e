"""The arrays that say what the outputs belong to: members, clocks, indexes and inputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.engine.planning.layout import attributes_of
from prefect_ensemble.errors import InputError
from prefect_ensemble.model.values import is_scalar
from prefect_ensemble.redaction.values import holds_secret
from prefect_ensemble.store.arrays import Array, data_type_of
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.table import LABEL, MIXED, as_mixed_text, shown_texts
from prefect_ensemble.study.clock import Steps
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.inputs.source import Input
from prefect_ensemble.study.members import Members
from prefect_ensemble.study.outputs import BOUNDS_DIM

LARGEST_INPUT_BYTES = 4_000_000
"""A larger input is recorded by its digest alone."""
_CHUNK_VALUES = 65_536


class Labels:
    """Each array with its values."""

    def __init__(
        self,
        experiment: Experiment,
        catalog: Catalog,
        members: Members,
        indexes: dict[str, NDArray[Any]],
    ) -> None:
        self.arrays: dict[str, tuple[Array, NDArray[Any]]] = {}
        self._experiment, self._catalog = experiment, catalog
        self._sizes = dict(catalog.usual_sizes)
        clock, variables = catalog.clock, experiment.model.variables
        self._add("member", ("member",), np.arange(len(members)), {})
        steps = dict(catalog.snapshot_steps)
        if catalog.main_clock_dim:
            steps[catalog.main_clock_dim] = range(clock.steps + 1)
        for dim, each in steps.items():
            self._add_clock(dim, each)
        for name, labels in indexes.items():
            self._add(name, (name,), labels, attributes_of(name, variables[name]))
        self._add("replicate", ("member",), members.columns["replicate"], {})
        for name, column in members.columns.items():
            if column.dtype.kind in "UO" and members.digest() != catalog.members_digest:
                _refuse_secrets(name, column)
            if name != "replicate":
                self._add_parameter(name, ("member",), column)
        for name, column in members.labels.items():
            self._add(name, ("member",), column, {"format": LABEL})
        for name, value in experiment.fixed.items():
            is_small = isinstance(value, np.ndarray) and value.nbytes <= LARGEST_INPUT_BYTES
            if name not in members.columns and (is_small or is_scalar(value)):
                self._add_parameter(name, (), np.asarray(value))
        for name, source in experiment.inputs.items():
            if not source.selectors:
                self._add_input(name, source)

    def _add_clock(self, dim: str, steps: Steps) -> None:
        clock = self._catalog.clock
        positions, attributes = clock.positions(steps), clock.attributes
        if (ends := self._catalog.interval_ends.get(dim)) is not None:
            bounds = np.stack([positions, clock.positions(ends)], axis=1)
            self._add(f"{dim}_bounds", (dim, BOUNDS_DIM), bounds, attributes)
            attributes = attributes | {"bounds": f"{dim}_bounds"}
        self._add(dim, (dim,), positions, attributes)

    def _add_input(self, name: str, source: Input) -> None:
        clock = self._catalog.clock
        count = max(clock.steps, 1) if source.varies_in_time else 1
        first = source.read({}, 0, 1)
        if first.nbytes * count > LARGEST_INPUT_BYTES:
            return
        if source.varies_in_time:
            dim = f"{name}_time"
            self._add(dim, (dim,), clock.positions(range(count)), clock.attributes)
            dims = self._add_parameter(name, (dim,), source.read({}, 0, count), source.dims)
        else:
            dims = self._add_parameter(name, (), np.asarray(first[0]), source.dims)
        labelled = source.labels()
        for own, stored in zip(source.dims, dims, strict=True):
            is_free = stored not in {
                *self.arrays,
                *self._catalog.outputs,
                *self._catalog.index_digests,
            }
            if own in labelled and is_free:
                self._add(stored, (stored,), labelled[own], {})

    def _add_parameter(
        self,
        name: str,
        lead: tuple[str, ...],
        values: NDArray[Any],
        own: tuple[str, ...] | None = None,
    ) -> tuple[str, ...]:
        variable, shape = self._experiment.model.parameters[name], values.shape[len(lead) :]
        own = own or variable.dims_for(name, len(shape)) or ()
        own = tuple(self._catalog.main_clock_dim or dim if dim == "time" else dim for dim in own)
        # A dimension has one length in a store, so an input of another length gets its own.
        dims = tuple(
            dim if self._sizes.setdefault(dim, size) == size else f"{name}_{dim}"
            for dim, size in zip(own, shape, strict=True)
        )
        stored = self._catalog.stored_name(name)
        attributes = attributes_of(name, variable)
        if values.dtype.kind in "UO" and lead != ("member",):
            values = shown_texts(name, values)
        if values.dtype.kind == "O" and lead == ("member",):
            values, attributes = as_mixed_text(values), attributes | {"format": MIXED}
        self._add(stored, lead + dims, values, attributes)
        return dims

    def _add(
        self, name: str, dims: tuple[str, ...], values: NDArray[Any], attributes: dict[str, Any]
    ) -> None:
        # The first axis may grow later, and chunks that stay the same let it do so safely.
        rest = tuple(max(size, 1) for size in values.shape[1:])
        chunks = (max(_CHUNK_VALUES // int(np.prod(rest)), 1), *rest) if dims else ()
        array = Array(
            name=name,
            dims=dims,
            shape=values.shape,
            chunks=chunks,
            data_type=data_type_of(values),
            attributes=attributes,
        )
        self.arrays[name] = array, values


def _refuse_secrets(name: str, column: NDArray[Any]) -> None:
    """Workers read a varied parameter from the store, so it cannot be blanked there."""
    if any(holds_secret(name, each) for each in set(column.ravel().tolist())):
        raise InputError(
            f"'{name}' varies between members, so it would be stored as it is, and it looks like a "
            "secret. Give the secret as a fixed parameter, or let the model read it from the "
            "environment. If it is none, rename the parameter."
        )


def with_labels(
    catalog: Catalog, experiment: Experiment, members: Members, indexes: dict[str, NDArray[Any]]
) -> tuple[Catalog, Labels]:
    """The catalog with its labels made anew, for these members."""
    labels = Labels(experiment, catalog, members, indexes)
    made = {name: array for name, (array, _) in labels.arrays.items()}
    kept = {name: array for name, array in catalog.arrays.items() if name not in catalog.labels}
    shared = {dim for array in made.values() for dim in array.dims}
    varied = dict.fromkeys([*catalog.sweep, *members.columns])
    scattered = experiment.members.columns.keys() - experiment.study.sweep.keys()
    scattered |= catalog.columns.keys() - set(catalog.sweep)
    return catalog.but(
        arrays=kept | made,
        labels=sorted(made.keys() - indexes.keys()),
        members_digest=members.digest(),
        columns={name: catalog.stored_name(name) for name in sorted(members.columns)},
        sweep=[name for name in varied if name not in {"replicate", *scattered}],
        rigid_dims=sorted({*catalog.rigid_dims, *(shared & catalog.usual_sizes.keys())}),
    ), labels
