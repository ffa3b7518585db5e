"""The formats, field by field: what is stored of each record, and the keys of a fingerprint.

Stores, graphs, job records and the digests in them depend on the names here and on their order, so
none may change. A new field goes into `_ADDED`, and is stored only where it has been set. If an
earlier release would go wrong by ignoring it, it must raise `Catalog.format_version` too.
"""

import dataclasses
from enum import Enum, StrEnum
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

_FILE_ADAPTER = "varying_indexes folder"
_FIELDS = {
    "Catalog": "id provenance arrays outputs members members_digest columns scalars sweep "
    "clock_spec schedules main_clock_dim block usual_sizes rigid_dims index_digests labels derived "
    "has_leftovers seconds_per_member state_bytes piece fingerprint output_fingerprint "
    "accepted_changes runs states was_extended archive",
    "Array": "name dims shape chunks data_type fill_value compressor separator attributes",
    "Version": "when accepted_changes study files inputs git python platform packages",
    "Output": "clock is_json rounds",
    "Spacing": "every start has_intervals",
    "ClockSpec": "start stop step values unit calendar",
    "Encoding": "dtype compressor chunks fill_value",
    "Assimilate": "observations update method inflation localize",
    "Localization": "half_width period",
    "Variable": "kind dims units description attrs encoding groups default bounds choices varies "
    "compute type",
    "FunctionModel": "varying_indexes function outputs",
    "ExternalProgram": f"{_FILE_ADAPTER} command results templates files parameters outputs "
    "stdin environment time_limit keep_in",
    "BmiModel": f"{_FILE_ADAPTER} component config parameters inputs templates files "
    "checkpointable keep_in",
    "SimlabModel": "varying_indexes model hooks validate integer_clock label attrs",
    "Watched": "folder files listed written",
    "Behaviour": "member steps seconds machine variables constants unsteady shared reads_clock "
    "draws_globally",
    "Manifest": "format_version digest directed num_nodes num_edges max_degree features",
    "Column": "array descr shape",
    "Description": "name work array_size log_folder predecessors keep_script",
}
_ADDED = {
    "Catalog": "watched behaviour nonfinite versions recent_inputs rewinds converts_time "
    "start_seconds draws_globally unreproduced complete_lengths working_block rules generation "
    "ends_unobserved",
    "Variable": "saved read_only",
    "ExternalProgram": "links prepare restart stepped",
    "Behaviour": "mentioned",
    "Watched": "named sought searched variables suspected constants machine",
}


class Rule(StrEnum):
    """A mended default that changes numbers. A store that began without it goes on without it."""

    OWN_PATHS = "own paths"
    """Members that go on from another store's keep all its states, and draw new random numbers."""
    JOINT_JITTER = "joint jitter"
    """A particle filter's jitter has the covariance of the parameters."""
    UPDATED_STATISTICS = "updated statistics"
    """`reduce` takes the values that a filter's updates leave, as the snapshots do."""
    AUTO_INFLATION = "auto inflation"
    """A filter's inflation is `auto` by default, and not 1."""
    ARRAY_NOISE = "array noise"
    """Members that differ only in an array parameter have random numbers of their own."""


class Kind(Enum):
    """What a part of a fingerprint stands for, with the start of its stored key."""

    MODULE = "the code in "
    DEFINITION = "the code of "
    VALUE = "the value of "
    VERSION = "the version of "
    PARAMETER = "the parameter "
    INPUT = "the input "
    PROGRAM = "the program "
    TEMPLATE = "the template "
    FILE = "the file "
    HELPER = "the helper "
    """An executable or script that a program's command leads to. Older stores have none."""
    DECLARATION = "the model's declaration"
    CHOICE = "the choice of model"
    SEED = "the seed"
    NOISE = "the noise"
    PERTURBATION = "the perturbation of "
    HYPERCUBE = "the Latin hypercube"
    ORIGIN = "the state that start_from names"
    FILTER = "the filter"
    ENSEMBLE = "the members of the filter"
    OBSERVATIONS = "the observations "
    PATHS = "the paths that a posterior has fitted"
    UNKNOWN = ""
    """From a later release. It stays last, as every key starts with it."""


class Part(NamedTuple):
    """One of the things that decide a store's numbers."""

    kind: Kind
    name: str = ""

    @classmethod
    def parse(cls, key: str) -> "Part":
        kind = next(kind for kind in Kind if key.startswith(kind.value))
        return cls(kind, key.removeprefix(kind.value))


Fingerprint = dict[Part, str]
"""A digest or a version for each part."""


def stored_fields(record: Any) -> dict[str, Any]:
    """Give the fields of a dataclass or pydantic model that are stored, in their order.

    Of a class that is not listed here, such as a user's, all are stored.
    """
    kind = type(record)
    declared = kind.model_fields if isinstance(record, BaseModel) else _dataclass_fields(kind)
    if not (kind.__module__.startswith("prefect_ensemble.") and kind.__name__ in _FIELDS):
        return {name: getattr(record, name, None) for name in declared}
    names, added = _FIELDS[kind.__name__].split(), _ADDED.get(kind.__name__, "").split()
    given = {k for k in declared.keys() - names if getattr(record, k) != _default(declared[k])}
    assert given <= set(added), f"List {given - set(added)} of {kind.__name__} in {__name__}."
    return {name: getattr(record, name) for name in [*names, *(k for k in added if k in given)]}


def stored(value: Any) -> Any:
    """Convert a record to plain data, in which each `Part` becomes its key."""
    if isinstance(value, Part):
        return value.kind.value + value.name
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        value = stored_fields(value)
    if isinstance(value, dict):
        return {stored(key): stored(each) for key, each in value.items()}
    return [stored(each) for each in value] if isinstance(value, list) else value


def stored_json(value: Any, indent: int | None = None) -> str:
    return to_json(stored(value), indent=indent, inf_nan_mode="constants").decode()


def _dataclass_fields(kind: type) -> dict[str, Any]:
    return {each.name: each for each in dataclasses.fields(kind)}


def _default(field: Any) -> Any:
    return field.default_factory() if callable(field.default_factory) else field.default
