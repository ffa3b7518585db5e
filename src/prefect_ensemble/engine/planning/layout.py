"""The catalog of a new store, made from a study and the probe's findings."""

import datetime
import importlib.metadata
import json
import math
import uuid
from typing import Any

import numpy as np

from prefect_ensemble.engine.planning.first_steps import FirstSteps, Seen
from prefect_ensemble.engine.planning.sizing import BLOCK_BYTES, choose_blocking
from prefect_ensemble.engine.simulation.recorder import index_digest
from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.model.variables import DATE_UNITS, Variable
from prefect_ensemble.redaction.text import redacted
from prefect_ensemble.store.arrays import GIVEN_AS, TEXT, Array
from prefect_ensemble.store.catalog import Catalog, Output
from prefect_ensemble.store.status import status_arrays
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.outputs import Outputs, along_clock
from prefect_ensemble.study.section import under

_ROOM_TO_GROW = 64
_LARGE_CHUNK_BYTES, _MOST_IN_A_FOLDER = 500_000, 10_000
_MOST_VALUES_OF_OPEN_TYPE = 20_000_000
"""Opening a store reads such an array, to see whether it still holds only integers."""
_DECODING_ATTRIBUTES = {"_FillValue", "scale_factor", "add_offset"}


def design(experiment: Experiment, findings: FirstSteps) -> Catalog:
    """Outputs and statuses. The arrays that label them are added by `labels`."""
    model, clock, outputs = experiment.model, experiment.clock, experiment.outputs
    clock_dim = _main_clock_dim(experiment)
    sizes = {name: len(labels) for name, labels in findings.indexes.items()}
    if clock_dim:
        sizes[clock_dim] = clock.steps + 1
    rigid = list(sizes)
    dims_of, seen_of = {}, _as_outputs(outputs, findings.outputs)
    for name, seen in seen_of.items():
        variable = outputs.variables[name]
        declared = (name,) if variable.kind == "index" else next(iter(variable.dims), ())
        own = declared if seen.dims is None else seen.dims
        dims_of[name] = tuple(clock_dim if dim == "time" and clock_dim else dim for dim in own)
        for axis, dim in enumerate(dims_of[name]):
            if dim in model.variables and model.variables[dim].kind != "index":
                raise InputError(
                    f"'{dim}' is both a dimension of '{name}' and a variable. Declare it with "
                    "index(), or rename one of the two."
                )
            if dim not in rigid:
                sizes[dim] = max([sizes.get(dim, 0), *(shape[axis] for shape in seen.shapes)])
    catalog = Catalog(
        id=uuid.uuid4().hex,
        provenance=_provenance(experiment),
        arrays={
            name: _array(
                experiment,
                name,
                seen,
                {dim: sizes[dim] for dim in dims_of[name]},
                dims_of[name],
                rigid,
            )
            for name, seen in seen_of.items()
        },
        outputs={
            name: Output(
                clock=outputs.clock_of[name],
                is_json=seen.is_json or outputs.variables[name].type is object,
                rounds=np.dtype(outputs.encodings[name].dtype or int).kind in "fc",
            )
            for name, seen in seen_of.items()
        },
        members=len(experiment.members),
        members_digest="",
        columns={},
        scalars={},
        sweep=[],
        clock_spec=clock.spec,
        schedules=outputs.schedules,
        main_clock_dim=clock_dim,
        block=1,
        usual_sizes=sizes,
        rigid_dims=rigid,
        index_digests={name: index_digest(name, each) for name, each in findings.indexes.items()},
        seconds_per_member=findings.seconds_per_member,
        state_bytes=findings.state_bytes,
        piece=findings.piece,
        fingerprint={},
        output_fingerprint=experiment.output_fingerprint(),
        converts_time=findings.converts_time,
        start_seconds=findings.start_seconds,
        draws_globally=findings.draws_globally,
    )
    blocking = choose_blocking(experiment, catalog)
    arrays = status_arrays(catalog.members, blocking.block, clock)
    for name, array in catalog.arrays.items():
        lead = (
            (blocking.block, blocking.spans[name]) if name in blocking.spans else (blocking.block,)
        )
        arrays[name] = _flat_if_large(array.but(chunks=lead + array.chunks[len(lead) :]))
    return catalog.but(arrays=arrays, block=blocking.block)


def _flat_if_large(array: Array) -> Array:
    """Keep large chunks in one folder, unless they are many. Folders cost more than compressing.

    Small chunks begin in folders, so that packing, which changes the spelling, ends without any.
    """
    count = math.prod(-(-size // n) for size, n in zip(array.shape, array.chunks, strict=True))
    is_large = math.prod(array.chunks) * array.dtype.itemsize >= _LARGE_CHUNK_BYTES
    return array.but(separator=".") if is_large and count <= _MOST_IN_A_FOLDER else array


def check_precision(catalog: Catalog) -> None:
    """Zarr has no type for NumPy's longdouble, and to round it unasked would lose digits."""
    for name, array in catalog.arrays.items():
        if array.dtype.kind in "fc" and np.finfo(array.dtype).bits > 64:
            widest = "float64" if array.dtype.kind == "f" else "complex128"
            remedy = f"To round it, write encoding: {{{name}: {{dtype: {widest}}}}}."
            raise InputError(
                f"'{name}' is a long double ({array.data_type}), which Zarr cannot store. "
                + (remedy if name in catalog.outputs else f"Give it as {widest}.")
            )


def attributes_of(name: str, variable: Variable) -> dict[str, Any]:
    for key in sorted(variable.attrs.keys() & _DECODING_ATTRIBUTES):
        raise InputError(
            f"The attrs of '{name}' hold {key}, by which xarray would read other values than were "
            "saved. Remove it; encoding takes a dtype and a fill_value."
        )
    try:
        return dict(json.loads(json.dumps(variable.attributes, default=lambda each: each.tolist())))
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"The attrs of '{name}' must be numbers, text, lists or dicts.") from None


def _as_outputs(outputs: Outputs, sources: dict[str, Seen]) -> dict[str, Seen]:
    """A statistic has the shape of its variable, and is always a float."""
    seen_of = {name: sources[outputs.source_of(name)] for name in outputs.clock_of}
    for name, statistic in outputs.statistics.items():
        seen = seen_of[name]
        if seen.is_json or seen.is_date or np.dtype(seen.dtype).kind not in "biuf":
            with under("outputs"):
                raise statistic.refusal()
        seen_of[name] = Seen(seen.dims, np.dtype(float), seen.shapes)
    return seen_of


def _main_clock_dim(experiment: Experiment) -> str | None:
    if not any(along_clock(experiment.model, name) for name in experiment.model.variables):
        return None
    # `time` may be taken by an output clock that skips steps.
    return "time" if experiment.outputs.schedules.get("time") is None else "clock"


def _array(
    experiment: Experiment,
    name: str,
    seen: Seen,
    sizes: dict[str, int],
    dims: tuple[str, ...],
    rigid: list[str],
) -> Array:
    variable, encoding = experiment.outputs.variables[name], experiment.outputs.encodings[name]
    clock = experiment.outputs.clock_of[name]
    lead = {"member": len(experiment.members)}
    if clock:
        lead[clock] = len(experiment.outputs.steps(experiment.clock)[clock])
    for dim in encoding.chunks.keys() - {*lead, *dims}:
        raise InputError(
            f"encoding.{name}: it has no dimension '{dim}'. {suggest(dim, [*lead, *dims])}"
        )
    data_type = _data_type(variable, seen, encoding.dtype)
    values = len(experiment.members) * math.prod(sizes.values())
    given_as = data_type if _may_turn_fractional(experiment, name, seen, values) else None
    chunks = []
    for axis, dim in enumerate(dims):
        grows = dim not in rigid and (
            len({shape[axis] for shape in seen.shapes}) > 1 or sizes[dim] < 2
        )
        chunks.append(
            encoding.chunks.get(dim)
            or max(sizes[dim], _ROOM_TO_GROW if grows and len(dims) < 3 else 1)
        )
    while math.prod(chunks) * 8 > BLOCK_BYTES and not encoding.chunks.keys() & set(dims):
        longest = chunks.index(max(chunks))
        chunks[longest] = -(-chunks[longest] // 2)
    attributes = attributes_of(name, variable) | ({"format": "json"} if seen.is_json else {})
    attributes |= {"units": DATE_UNITS} if seen.is_date else {}
    attributes |= {GIVEN_AS: given_as} if given_as else {}
    array = Array(
        name=name,
        dims=(*lead, *dims),
        shape=(*lead.values(), *(sizes[dim] for dim in dims)),
        chunks=(*[1] * len(lead), *chunks),
        data_type="float64" if given_as else data_type,
        fill_value=encoding.fill_value,
        compressor=encoding.compressor or "lz4",
        separator="/",
        attributes=attributes,
    )
    _check_fill(array)
    return array


def _may_turn_fractional(experiment: Experiment, name: str, seen: Seen, values: int) -> bool:
    """A function that gave 0 for the member that was tried may give 0.25 for the next."""
    adapter, encoding = experiment.loaded.adapter, experiment.outputs.encodings[name]
    is_open = encoding.dtype is None and encoding.fill_value is None
    is_whole = seen.dtype is not None and seen.dtype.kind in "iu" and not seen.is_large
    is_small = values <= _MOST_VALUES_OF_OPEN_TYPE
    return bool(adapter and adapter.runs_once) and is_open and is_whole and is_small


def _data_type(variable: Variable, seen: Seen, chosen: str | None) -> str:
    if seen.is_json or variable.type in (str, object) or seen.dtype == np.dtype(object):
        return TEXT
    if chosen:
        return np.dtype(chosen).name
    declared = np.dtype(variable.type) if variable.type in (bool, int, float, complex) else None
    if seen.dtype is None or declared is None:
        return next(
            each for each in (seen.dtype, declared, np.dtype(float)) if each is not None
        ).name
    # A float that starts at the integer 0 is still a float; an array keeps its own precision.
    keeps_own = seen.dims and seen.dtype.kind == declared.kind
    return (seen.dtype if keeps_own else np.result_type(seen.dtype, declared)).name


def _check_fill(array: Array) -> None:
    fill = array.fill_value
    try:
        held = np.array(array.fill, array.dtype).item()
        fits = array.dtype.kind in "fc" or (
            held == array.fill and isinstance(held, str) == (array.data_type == TEXT)
        )
    except (ValueError, OverflowError):
        fits = False
    if not fits:
        raise InputError(
            f"encoding.{array.name}: {array.data_type} cannot hold the fill_value {fill!r}."
        )


def _provenance(experiment: Experiment) -> dict[str, str]:
    model = experiment.study.model
    return {
        "title": experiment.study.name,
        "model": redacted(model if isinstance(model, str) else repr(experiment.model)),
        "source": f"prefect-ensemble {importlib.metadata.version('prefect-ensemble')}",
        "date_created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "seed": str(experiment.study.seed),
    }
