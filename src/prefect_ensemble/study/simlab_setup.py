"""Converting the dataset that `xsimlab.create_setup` makes into a study."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.model.adapters.simlab import SimlabModel, translate_encoding
from prefect_ensemble.model.adapters.simlab_process import BATCH_PARAMETERS
from prefect_ensemble.model.composition import RESERVED_NAMES, as_model
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.clock import Clock, ClockSpec
from prefect_ensemble.study.study import Study

if TYPE_CHECKING:
    import xarray as xr

_MAIN_CLOCK = "__xsimlab_master_clock__"
_OUTPUTS = "__xsimlab_output_vars__"


def study_from_setup(
    setup: "xr.Dataset",
    model: Any,
    *,
    batch_dim: str | None = None,
    encoding: Mapping[str, Mapping[str, Any]] | None = None,
    **keys: Any,
) -> Study:
    """Make the study that does what xarray-simlab's `setup.xsimlab.run` would.

    Args:
        setup: The clocks, inputs and outputs, as `xsimlab.create_setup` gives them.
        model: An `xsimlab.Model`, or a `SimlabModel` if you need hooks or other options.
        batch_dim: The dimension that runs over members. Its labels stay, as a parameter.
        encoding: Zarr 2 encodings, by variable.
        **keys: Further keys of the study, such as `store` or `cluster`.

    Example:
        >>> import xsimlab as xs
        >>> from prefect_ensemble import simulate, study_from_setup
        >>> @xs.process
        ... class Decay:
        ...     rate = xs.variable()
        ...     mass = xs.variable(intent="inout", default=1.0)
        ...
        ...     def finalize_step(self):
        ...         self.mass *= 1 - self.rate
        >>> model = xs.Model({"decay": Decay})
        >>> setup = xs.create_setup(
        ...     model=model,
        ...     clocks={"time": [0, 1, 2]},
        ...     input_vars={"decay__rate": ("batch", [0.1, 0.2])},
        ...     output_vars={"decay__mass": "time"},
        ... )
        >>> results = simulate(study_from_setup(setup, model, batch_dim="batch"))
        >>> results.decay__mass.sel(time=2).values
        array([0.81, 0.64])
    """
    main = _main_clock(setup)
    adapter = model if isinstance(model, SimlabModel) else SimlabModel(model)
    inputs = as_model(adapter.adapt().process).parameters
    given = {name: setup[name] for name in inputs if name in setup.variables}
    attrs = {name: array.attrs for name, array in given.items()}
    adapter = replace(adapter, integer_clock=setup[main].dtype.kind in "iu", attrs=attrs)
    members: dict[str, Any] = {}
    renamed = {main: "time"}
    # The clock's labels are left behind: values along it are for its steps, one by one.
    labels = {dim: setup[dim].to_numpy() for dim in setup.dims if dim in setup.coords}
    del labels[main]
    if batch_dim is not None:
        if batch_dim not in setup.dims or batch_dim == main:
            others = [str(dim) for dim in setup.dims if dim != main]
            raise InputError(f"batch_dim cannot be '{batch_dim}'. {suggest(batch_dim, others)}")
        is_usable = batch_dim.isidentifier() and batch_dim not in {*RESERVED_NAMES, "time"}
        label = renamed[batch_dim] = batch_dim if is_usable else "batch"
        adapter = adapter if label in inputs else replace(adapter, label=label)
        labels[batch_dim] = _batch_labels(setup, batch_dim, inputs)
        columns = {label: labels[batch_dim]}
        for name, array in list(given.items()):
            if batch_dim in array.dims and main not in array.dims:
                columns[name] = _column(name, given.pop(name), batch_dim, inputs[name])
        members = _members(columns, adapter.batch_parameters())
    parameters = {
        name: _parameter(array, renamed, labels)
        for name, array in given.items()
        if not _is_unset(array, inputs[name])
    }
    clock = _clock(setup[main])
    converted = {
        "model": adapter,
        "clock": clock,
        "parameters": parameters,
        "outputs": _outputs(setup, main, Clock(clock)),
        "encoding": {name: translate_encoding(each) for name, each in (encoding or {}).items()},
    }
    return Study(**converted | members | keys)


def _main_clock(setup: Any) -> str:
    for name, coordinate in getattr(setup, "coords", {}).items():
        if coordinate.attrs.get(_MAIN_CLOCK):
            return str(name)
    raise InputError(
        "The setup has no master clock. Make it with xsimlab.create_setup(clocks=...)."
    )


def _clock(labels: "xr.DataArray") -> ClockSpec:
    if labels.dtype.kind == "m":
        raise InputError("The clock is made of durations. Give it as numbers or as dates.")
    if labels.dtype.kind in "iuf":
        return ClockSpec(values=labels.to_numpy().tolist(), unit=labels.attrs.get("units"))
    values: Any = labels.to_numpy()
    return ClockSpec(values=values, calendar=getattr(values[0], "calendar", None))


def _batch_labels(setup: "xr.Dataset", dim: str, inputs: Mapping[str, Variable]) -> Any:
    """Give the batch's own labels if they tell the members apart, and else their positions."""
    labels = np.array(setup[dim].to_numpy().tolist())
    is_plain = labels.ndim == 1 and labels.dtype.kind in "biufU" and setup[dim].dtype.kind != "M"
    if dim in inputs or (is_plain and len(np.unique(labels)) == len(labels)):
        return labels
    return np.arange(len(labels))


def _column(name: str, array: "xr.DataArray", batch_dim: str, variable: Variable) -> Any:
    own = set(array.dims) - {batch_dim}
    dims = next((dims for dims in variable.dims if set(dims) == own), None)
    if dims is None:
        takes = " or ".join(map(str, variable.dims))
        raise InputError(f"'{name}' has the dimensions {array.dims}, but takes {takes}.")
    return array.transpose(batch_dim, *dims).to_numpy()


def _members(columns: dict[str, Any], asked: list[str]) -> dict[str, Any]:
    count = len(next(iter(columns.values())))
    position = {"batch": np.arange(count), "batch_size": np.full(count, count)}
    columns |= {name: position[key] for key, name in BATCH_PARAMETERS.items() if name in asked}
    if len(columns) == 1:
        return {"sweep": columns}
    return {"cases": [{name: each[n] for name, each in columns.items()} for n in range(count)]}


def _is_unset(array: "xr.DataArray", variable: Variable) -> bool:
    """Whether a value is the NaN into which xarray turns a default of None."""
    return variable.default is None and not array.ndim and bool(array.isnull())


def _parameter(array: "xr.DataArray", renamed: Mapping[Any, str], labels: Mapping[Any, Any]) -> Any:
    import xarray as xr

    if not array.ndim:
        return array.item()
    return xr.DataArray(
        array.data,
        dims=[renamed.get(dim, dim) for dim in array.dims],
        coords={renamed.get(dim, dim): labels[dim] for dim in array.dims if dim in labels},
    )


def _outputs(setup: "xr.Dataset", main: str, clock: Clock) -> list[dict[str, Any]] | None:
    outputs = []
    for dim, labels in setup.coords.items():
        if names := labels.attrs.get(_OUTPUTS):
            steps = np.flatnonzero(setup[main].isin(labels.to_numpy()))
            schedule = {} if dim == main else _schedule(steps, clock)
            outputs.append({"variables": names.split(","), "dim": dim, **schedule})
    if names := setup.attrs.get(_OUTPUTS):
        outputs.append({"variables": names.split(","), "at": "end"})
    return outputs or None


def _schedule(steps: Any, clock: Clock) -> dict[str, Any]:
    """Give `every` where it fits, as that goes on when the clock is made longer, or else `at`."""
    positions = clock.positions(steps)
    if len(steps) > 1:
        length = abs((positions[1] - positions[0]).item())
        every = float(length) if clock.origin is None else f"{length}s"
        try:
            if np.array_equal(clock.every(every), steps):
                return {"every": every}
        except InputError:
            pass
    return {"at": clock.labels(steps)}
