"""What a store holds: its arrays, and the study that they belong to.

The root `zarr.json` carries the catalog and the consolidated metadata of every array. Replacing
that one file is the commit of any change of shape, so a reader sees all of a change or none.
"""

import json
from functools import cached_property
from typing import Annotated, Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PlainValidator, ValidationError

from prefect_ensemble.changes.record import Watched
from prefect_ensemble.errors import OVERWRITE, InputError, require_format
from prefect_ensemble.format import Kind, Part, Rule, stored_json
from prefect_ensemble.store.arrays import Array, Index
from prefect_ensemble.store.behaviour import Behaviour
from prefect_ensemble.store.letter_case import refuse_case_clash
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.study.clock import Clock, ClockSpec, Steps
from prefect_ensemble.study.schedules import Schedule, Spacing, ends_of, steps_of

FORMAT_VERSION = 3
FORMAT_ATTRIBUTE = "prefect_ensemble_format"
CATALOG_ATTRIBUTE = "prefect_ensemble_catalog"
ROOT = "zarr.json"


class Output(BaseModel, frozen=True):
    clock: str | None
    """The dimension of its output clock, or None if it is saved at the end."""
    is_json: bool = False
    rounds: bool = False
    """The user chose a floating-point type, so rounding to it is wanted."""


class Version(BaseModel, frozen=True):
    """What made a store, from its beginning or from an accepted change up to the next."""

    when: str
    accepted_changes: int
    """How many had been accepted by then."""
    study: str
    """Which of `files` it is."""
    files: dict[str, str]
    """The text of the study and of the model's local code, by relative path."""
    inputs: list[dict[str, str]]
    git: dict[str, str | bool]
    python: str
    platform: str
    packages: dict[str, str]


class Catalog(BaseModel, frozen=True):
    id: str
    provenance: dict[str, str]
    arrays: dict[str, Array]
    outputs: dict[str, Output]

    # Members
    members: int
    members_digest: str
    columns: dict[str, str]
    """The array that holds each varied parameter."""
    scalars: dict[str, Any]
    sweep: list[str]
    """The parameters that `open_results(grid=True)` makes dimensions of."""

    # Clocks
    clock_spec: ClockSpec | None
    schedules: dict[str, Schedule]
    main_clock_dim: str | None = None
    """The dimension of variables that span the whole clock, if there are any."""

    # Layout
    block: int
    usual_sizes: dict[str, int]
    """For each dimension of an output: the length that holds wherever no other is recorded."""
    rigid_dims: list[str]
    index_digests: dict[str, str]
    labels: list[str] = []
    """Arrays that every set-up makes anew from the study: members, clocks and inputs."""
    derived: list[str] = []
    """Arrays that were added after the run, such as scores."""
    has_leftovers: bool = False
    """Chunks of an earlier layout may still lie about."""
    complete_lengths: list[str] = []
    """Outputs whose every chunk has a chunk of lengths. For others, usual lengths are left out."""
    working_block: int | None = None
    """If the store has been packed: the smaller block in which its members were computed."""

    # Cost
    seconds_per_member: float
    state_bytes: int
    piece: int
    """How many members one instance of the model steps."""
    start_seconds: float | None = None
    """How long a member takes to the end of its first step, which a replay cannot cut short."""
    draws_globally: bool | None = None
    """Whether the first steps drew from a global random generator, if that is known."""

    # History
    fingerprint: dict[Annotated[Part, PlainValidator(Part.parse)], str]
    output_fingerprint: dict[str, str]
    accepted_changes: list[dict[str, Any]] = []
    runs: list[str] = []
    """A token for each run that had work. A copy or a backup lacks those that came after it."""
    states: list[tuple[str, list[str]]] = []
    """Each process and its state variables, in the order in which checkpoints hold them."""
    was_extended: bool = False
    archive: str | None = None
    watched: Watched | None = None
    """None in a store of the first release, until its next run."""
    behaviour: Behaviour | None = None
    """Only in a store of the second release, until its next run."""
    recent_inputs: dict[int, str] = {}
    """For some of the last steps: a digest of all that varies in time, up to that step."""
    unreproduced: int | None = None
    """The member that an audit has refused, and that later ones therefore replay first."""
    rewinds: int = 0
    """How often members have gone back, which may give a final state other values."""
    versions: list[Version] = []
    nonfinite: tuple[str, str] | None = None
    """A run's token, and the members that had NaN or infinity in their results as it ended."""
    converts_time: bool = False
    """The model counts time in another unit than the clock."""
    rules: list[Rule] = []
    generation: int = 0
    """How many studies lie before this one, each of which the next has started from."""
    ends_unobserved: bool = False
    """Its filter is known to have had no observation at the last label."""

    def but(self, **changes: Any) -> Self:
        # Not model_copy, which would carry the cached properties over.
        kept = {name: getattr(self, name) for name in type(self).model_fields}
        return cast(Self, self.model_construct(**kept | changes))

    @cached_property
    def clock(self) -> Clock:
        return Clock(self.clock_spec)

    @cached_property
    def snapshot_steps(self) -> dict[str, Steps]:
        return {dim: steps_of(schedule, self.clock) for dim, schedule in self.schedules.items()}

    @cached_property
    def interval_ends(self) -> dict[str, Steps]:
        """For the clocks of statistics, whose `snapshot_steps` are the starts of intervals."""
        ends = {dim: ends_of(schedule, self.clock) for dim, schedule in self.schedules.items()}
        return {dim: steps for dim, steps in ends.items() if steps is not None}

    @property
    def format_version(self) -> int:
        """The earliest format whose release would read the store and continue it rightly."""
        if self.rules:
            return 3
        has_spacing = any(isinstance(each, Spacing) for each in self.schedules.values())
        return 2 if has_spacing or self.converts_time else 1

    @property
    def is_filtered(self) -> bool:
        """Whether its members have taken in observations."""
        return Part(Kind.FILTER) in self.fingerprint

    @property
    def is_packed(self) -> bool:
        return (self.working_block or self.block) < self.block

    @property
    def blocks(self) -> range:
        return range(-(-self.members // self.block))

    def members_of(self, block: int) -> range:
        return range(block * self.block, min((block + 1) * self.block, self.members))

    def blocks_with(self, chosen: NDArray[np.bool_]) -> list[int]:
        """List the blocks that hold any of the chosen members."""
        return list(map(int, np.unique(np.flatnonzero(chosen) // self.block)))

    def stored_name(self, parameter: str) -> str:
        """Name a parameter's array.

        If it is saved as an output too, that array ends in `_initial`.
        """
        return f"{parameter}_initial" if parameter in self.outputs else parameter

    def leading_axes(self, output: str) -> int:
        """Count the axes before an output's own: the member's, and its clock's if it has one."""
        return 2 if self.outputs[output].clock else 1

    def usual_shape(self, output: str) -> Index:
        dims = self.arrays[output].dims[self.leading_axes(output) :]
        return tuple(self.usual_sizes[dim] for dim in dims)

    def lengths_of(self, output: str) -> list[Array]:
        """For each of an output's own dimensions, the array of its true lengths.

        These become part of the store only when some length differs from the usual one.
        """
        array, lead = self.arrays[output], self.leading_axes(output)
        return [
            Array(
                name=f"{output}_{dim}_length",
                dims=array.dims[:lead],
                shape=array.shape[:lead],
                chunks=array.chunks[:lead],
                data_type="int64",
                fill_value=self.usual_sizes[dim],
                separator=array.separator,
                attributes={"description": f"how many values of {output} along {dim} are valid"},
            )
            for dim in array.dims[lead:]
        ]

    def without_derived(self) -> Self:
        """Leave out the arrays that were worked out from the results, such as scores."""
        arrays = {name: each for name, each in self.arrays.items() if name not in self.derived}
        return self.but(arrays=arrays, derived=[])

    def resized(self, sizes: dict[str, int]) -> Self:
        arrays = {
            name: array.but(shape=tuple(map(sizes.get, array.dims, array.shape)))
            for name, array in self.arrays.items()
        }
        return self.but(arrays=arrays)

    def widened_for(self, irregular: dict[str, Index]) -> Self:
        """Make room for outputs with these largest shapes, and add the arrays of their lengths."""
        sizes: dict[str, int] = {}
        arrays = dict(self.arrays)
        for name, shape in irregular.items():
            array, lead = self.arrays[name], self.leading_axes(name)
            for dim, *lengths in zip(array.dims[lead:], array.shape[lead:], shape, strict=True):
                sizes[dim] = max(sizes.get(dim, 0), *lengths)
            arrays |= {each.name: each for each in self.lengths_of(name)}
        return self.but(arrays=arrays).resized(sizes)

    def publish(self, writer: Writer) -> None:
        """Make earlier chunks durable, then bring the store's metadata up to this catalog."""
        writer.sync()
        # Sorted, so that a rerun with nothing to do finds nothing to write.
        arrays = dict(sorted(self.arrays.items()))
        described = {name: array.metadata() for name, array in arrays.items()}
        for name, metadata in described.items():
            _put_if_changed(writer, f"{name}/{ROOT}", metadata)
        writer.sync()
        variables = {name for name in self.outputs if name not in self.usual_sizes}
        coordinates = [
            name
            for name, array in arrays.items()
            if name not in {*variables, *self.derived} and array.dims != (name,)
        ]
        attributes = {
            FORMAT_ATTRIBUTE: self.format_version,
            **self.provenance,
            "coordinates": " ".join(coordinates),
            CATALOG_ATTRIBUTE: stored_json(self.but(arrays=arrays)),
        }
        if self.accepted_changes:
            attributes["accepted_changes"] = json.dumps(self.accepted_changes)
        _put_root(writer, attributes, described)


def disown(writer: Writer) -> None:
    """Make the store an empty one of ours, in one step, whatever it held."""
    _put_root(writer, {FORMAT_ATTRIBUTE: 1}, {})


def root_attributes(place: Place) -> dict[str, Any] | None:
    """Read the attributes of the Zarr 3 node at a place, or return None if there is none."""
    stored = place.get(ROOT) or b""
    try:
        root = json.loads(stored)
        return dict(root.get("attributes", {})) if root["zarr_format"] == 3 else None
    except (ValueError, KeyError, TypeError):
        return None


def find_catalog(place: Place) -> Catalog | None:
    attributes = root_attributes(place) or {}
    if CATALOG_ATTRIBUTE not in attributes:
        return None
    if (found := attributes.get(FORMAT_ATTRIBUTE)) not in range(1, FORMAT_VERSION):
        require_format(place.location, found, FORMAT_VERSION)
    try:
        catalog = Catalog.model_validate_json(attributes[CATALOG_ATTRIBUTE])
    except ValidationError:
        catalog = None
    # Names become keys, so one from a doctored store must not lead out of it.
    if catalog is None or any(
        "/" in each.name or each.name[:1] in "." for each in catalog.arrays.values()
    ):
        raise InputError(
            f"The attribute {CATALOG_ATTRIBUTE} of {place.location} has been altered.",
            remedy=("Restore zarr.json from a backup, or start again with ", OVERWRITE, "."),
        )
    return catalog


def read_catalog(place: Place) -> Catalog:
    catalog = find_catalog(place)
    if catalog is None and place.get(".zgroup") is not None:
        raise InputError(
            f"{place.location} is a Zarr 2 store, which prefect-ensemble did not write. If "
            "xarray-simlab did, open it with open_results."
        )
    if catalog is None:
        raise InputError(
            f"There is no ensemble store at {place.location}. Check the path, or run the study."
        )
    refuse_case_clash(place, catalog.arrays)
    return catalog


def _put_root(writer: Writer, attributes: dict[str, Any], arrays: dict[str, Any]) -> None:
    root = {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": attributes,
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": arrays},
    }
    _put_if_changed(writer, ROOT, root)
    writer.sync()


def _put_if_changed(writer: Writer, key: str, metadata: dict[str, Any]) -> None:
    text = json.dumps(metadata).encode()
    if writer.place.get(key) != text:
        writer.put(key, text)
