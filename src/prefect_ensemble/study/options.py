"""The small sections of a study."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, field_serializer, model_validator

from prefect_ensemble.io.numbers import as_number
from prefect_ensemble.methods.filters.table import FILTERS
from prefect_ensemble.study.notation import (
    Count,
    Label,
    Labels,
    Listed,
    Real,
    Seconds,
    listed,
    plain,
)
from prefect_ensemble.study.ranges.section import Ranged
from prefect_ensemble.study.section import Section, also_written_as

_LONGEST_NAME = 255


def _text(value: object) -> object:
    text = value.__fspath__() if hasattr(value, "__fspath__") else value
    if isinstance(text, str) and "\0" in text:
        raise ValueError(f"{text!r} is no path: it holds a NUL character. Remove that.")
    if isinstance(text, str) and max(map(len, os.fsencode(text).split(b"/"))) > _LONGEST_NAME:
        raise ValueError(f"'{text:.20}...' is too long for the name of a file. Correct it.")
    return text


def _end_or_labels(given: object) -> object:
    at = plain(given)
    return at if at == "end" else listed(at)


def _inflation(given: object) -> object:
    if given is None or (isinstance(given, str) and given == "auto"):
        return given
    if (number := as_number(given)) is None or not 1 <= number <= 10:
        raise ValueError(f"give auto, or a number from 1 to 10, not {given!r:.60}.")
    return float(number)


PathText = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
_At = Annotated[
    Literal["end"] | Labels,
    BeforeValidator(_end_or_labels, json_schema_input_type=float | str | list[float | str]),
]
Reduction = Literal["mean", "sum", "min", "max", "argmin", "argmax"]


class Sample(Ranged):
    """Members that are drawn from ranges, by the study's `seed`."""

    method: Literal["sobol", "lhs", "random"] = Field(
        "sobol",
        description="How the points are spread: as a Sobol sequence (`sobol`), as a Latin "
        "hypercube (`lhs`), or independently (`random`). A Latin hypercube cannot grow later.",
    )
    n: Count = Field(
        ge=1, description="How many parameter sets to draw. Only those that meet `require` count."
    )


class OutputSpec(Section):
    """Each entry of `outputs` names variables that are saved at the same times.

    An entry has at most one of `every` and `at`. With neither, its variables are saved at every
    label of the clock, and a name alone is short for that. Entries with different times need
    different names for `dim`.
    """

    model_config = also_written_as("string")

    variables: Listed[str] = Field(
        min_length=1, description="The states, diagnostics or parameters to save."
    )
    every: Label | None = Field(
        None,
        description="The interval between snapshots: a number in the clock's unit, or a period "
        "such as `1d` or `1mo`. It is counted from the clock's start, or from `from`.",
    )
    at: _At | None = Field(
        None,
        description="The labels of the clock at which to save, or `end` for each member's last "
        "value alone.",
    )
    dim: str = Field(
        "time",
        pattern=r"^[^\W\d]\w*$",
        max_length=60,
        description="The name of these times' dimension in the store.",
    )
    reduce: Listed[Reduction] = Field(
        [],
        description="Statistics of each interval, in place of snapshots: `mean` (weighted by "
        "`dt`), `sum`, `min`, `max`, or `argmin` and `argmax` for the label of an extreme. Each is "
        "saved as `<variable>_<statistic>`. With `at: end`, the one interval is the whole run.",
    )
    from_: Label | None = Field(
        None,
        alias="from",
        description="A label of the clock before which nothing is saved, so as to leave out a "
        "warm-up.",
    )

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        return {"variables": [given]} if isinstance(given, str) else given

    @field_serializer("reduce")
    def _absent_if_empty(self, reduce: list[Reduction]) -> list[Reduction] | None:
        """An empty list is refused, and a dumped study must load again."""
        return reduce or None

    @model_validator(mode="after")
    def _one_schedule(self) -> Self:
        if self.every is not None and self.at is not None:
            raise ValueError("give either every or at, not both.")
        if "reduce" in self.model_fields_set and not self.reduce:
            raise ValueError("reduce lists no statistic. Name one, such as mean, or remove it.")
        if self.reduce and self.every is None and self.at != "end":
            raise ValueError("reduce needs intervals. Give every, or at: end for the whole run.")
        if self.from_ is not None and self.at is not None and not self.reduce:
            raise ValueError("at already says when to save. Remove from, or use every.")
        return self


class Encoding(Section):
    """How one output is stored, as in `encoding: {flow: {dtype: float32}}`.

    What is given here overrides what the model declares for that variable.
    """

    dtype: Annotated[
        str | None, BeforeValidator(lambda kind: getattr(kind, "__name__", str(kind)))
    ] = Field(
        None,
        description="The NumPy type, such as `float32`. Rounding to a floating-point type is "
        "accepted, and any other loss fails the member. By default it is the type of the model's "
        "values.",
    )
    compressor: Literal["lz4", "zstd", "gzip", "none"] | None = Field(
        None,
        description="`lz4` or `zstd`, both in Blosc with shuffling; `gzip`; or `none`. By default "
        "it is `lz4`.",
    )
    chunks: dict[str, Annotated[Count, Field(ge=1)]] = Field(
        {},
        description="The lengths of a chunk by dimension, such as `{time: 100}`. A length for "
        "`member` holds for every output. Each chunk is a file, which by default has about 2 MB.",
    )
    fill_value: bool | int | float | str | None = Field(
        None,
        description="What stands where nothing was written, or where a state had no value. By "
        "default it is NaN for floats and 0 for integers.",
    )

    @model_validator(mode="before")
    @classmethod
    def _no_shards(cls, given: Any) -> Any:
        if isinstance(given, dict) and "shards" in given:
            raise ValueError(
                "shards are not supported, as one could span two writers. "
                "Set chunks, such as {member: 64, time: 100}."
            )
        return given


class Checkpointing(Section):
    """When the members' states are saved, and which of those checkpoints are kept.

    An interrupted member continues from its last checkpoint. So does a finished one, if the clock
    gets a later `stop`.
    """

    every_wall: Seconds = Field(
        60.0,
        gt=0,
        description="The time on the wall clock between checkpoints, in seconds or as a duration "
        "such as `10min`.",
    )
    every_steps: Count | None = Field(
        None, ge=1, description="Also take a checkpoint after every so many steps."
    )
    archive: PathText | None = Field(
        None,
        description="A folder or an `s3://` URL to which checkpoints are moved at the end of a "
        "run. By default they stay beside the store.",
    )
    keep_last: Count = Field(
        1,
        ge=1,
        description="How many of each member's latest checkpoints to keep. The very last is its "
        "final state.",
    )
    keep_every: Count | None = Field(
        None, ge=1, description="Also keep every Nth checkpoint, where this is N."
    )
    revise_within: Label | None = Field(
        None,
        description="A period such as `7d`, or a number on a numeric clock. If an input or an "
        "assimilated observation changes this near to the end of the store's clock, the members go "
        "back and are computed again. By default every such change is refused.",
    )


class Watch(Section):
    """What counts as a change to the model, besides its code and the files it is seen to open."""

    files: Listed[PathText] = Field(
        [],
        description="Further files, folders or patterns such as `tables/*.nc`. List those that a C "
        "library or another program opens, if the model does not name them.",
    )
    ignore: Listed[PathText] = Field(
        [],
        description="Files, folders and patterns whose changes do not matter. It also takes the "
        "names of values and variables, as a refusal spells them.",
    )
    repeat_within: Seconds = Field(
        5.0,
        ge=0,
        description="The time that a run may spend on running some members again, to compare them "
        "with the store. Give seconds, or a duration such as `2min`. With 0 none is run again.",
    )


class Localization(Section):
    """How far an observation reaches along one dimension, in the units of its labels."""

    half_width: Real = Field(
        gt=0,
        lt=1e300,
        description="An observation's weight falls with distance by the function of Gaspari and "
        "Cohn, and is 0 from twice this distance on.",
    )
    period: Real | None = Field(
        None,
        gt=0,
        lt=1e300,
        description="The length after which a cyclic dimension repeats, such as 360 for longitude.",
    )


class Assimilate(Section):
    """A filter that moves the members towards the observations while they run."""

    observations: Listed[str] = Field(
        min_length=1,
        description="The names of the validation sets to take in. Each needs an `error`, whose "
        "scale is a number or a column.",
    )
    update: Listed[str] = Field(
        [],
        description="The states, and the sampled or swept parameters, that may change. `kalman` "
        "needs at least one, and `particle` needs every parameter that varies.",
    )
    method: Literal[*FILTERS] = Field(  # type: ignore[valid-type]
        "kalman",
        description="`kalman` is the ensemble transform Kalman filter (ETKF), for normal and "
        "lognormal errors. `particle` is a particle filter, which also takes counts but needs many "
        "more members.",
    )
    inflation: Annotated[Literal["auto"] | float | None, BeforeValidator(_inflation)] = Field(
        None,
        description="With `auto`, a Kalman filter widens the ensemble before an update if the "
        "observations lie clearly too far from it. A number from 1 to 10 multiplies the spread "
        "after every update. By default it is `auto`, or 1 in a store that began with 1.",
    )
    localize: dict[str, Localization] = Field(
        {},
        description="For each dimension, how far an observation reaches, as in "
        "`{x: {half_width: 7.3}}`. By default it reaches everywhere. Only `kalman` takes this.",
    )

    @model_validator(mode="after")
    def _suits_the_method(self) -> Self:
        resamples = FILTERS[self.method].resamples
        if not resamples and not self.update:
            raise ValueError("say which states or parameters to update, as in update: [storage].")
        if resamples and self.localize:
            raise ValueError("particles are resampled whole. Remove localize, or use kalman.")
        self.update = list(dict.fromkeys(self.update))
        return self


class Perturbation(Section):
    """The noise that one input or state gets anew in each step, as in `rain: {lognormal: 0.3}`.

    Give one of the two keys. Each member, and each element of an array, has noise of its own. The
    result is kept within the variable's bounds.
    """

    normal: Real | None = Field(
        None, ge=0, lt=1e300, description="The standard deviation of normal noise that is added."
    )
    lognormal: Real | None = Field(
        None,
        ge=0,
        le=10,
        description="The standard deviation of the logarithm of a factor, whose mean is 1.",
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.normal is None) == (self.lognormal is None):
            raise ValueError("give one kind of noise, as in {normal: 0.5} or {lognormal: 0.3}.")
        return self


class StartFrom(Section):
    """The store from whose final state this study starts. A path alone is short for `store`.

    Parameters and random numbers are the new study's own. A study that starts from the store of a
    posterior or of a filter takes over all its members.
    """

    model_config = also_written_as("string")

    store: PathText = Field(
        description="The path or URL of the other study's store. Its model must have the same "
        "processes."
    )
    member: Count | None = Field(
        None,
        ge=0,
        description="The number of the one member from which all start. By default each starts "
        "from the member that has its values of the parameters that the other study varied.",
    )
    spin_up: bool = Field(
        False,
        description="Whether the other study only settles the model, so that its state may stand "
        "for any time. Otherwise this study's clock must start where that one's ends.",
    )

    _crossed_states: int = PrivateAttr(1)
    """How many replicates of a filter each of the study's own is crossed with."""

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else {"store": given}
