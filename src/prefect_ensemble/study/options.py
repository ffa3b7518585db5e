"""The small sections of a study."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from prefect_ensemble.study.notation import Count, Label, Labels, Real, Seconds, plain
from prefect_ensemble.study.ranges.section import Ranged
from prefect_ensemble.study.section import Section


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | os.PathLike) else value


def _text(value: object) -> object:
    text = value.__fspath__() if hasattr(value, "__fspath__") else value
    if isinstance(text, str) and "\0" in text:
        raise ValueError(f"{text!r} is no path: it holds a NUL character. Remove that.")
    return text


PathText = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
Reduction = Literal["mean", "sum", "min", "max", "argmin", "argmax"]


class Sample(Ranged):
    """Members drawn from ranges."""

    method: Literal["sobol", "lhs", "random"] = "sobol"
    n: Count = Field(ge=1)


class OutputSpec(Section):
    """Variables that are saved at the same times."""

    variables: Annotated[list[str], BeforeValidator(_listed)] = Field(min_length=1)
    every: Label | None = None
    at: Literal["end"] | Labels | None = None
    dim: str = Field("time", pattern=r"^[^\W\d]\w*$")
    reduce: Annotated[list[Reduction], BeforeValidator(_listed)] = []
    from_: Label | None = Field(None, alias="from")

    @model_validator(mode="before")
    @classmethod
    def _one_label_as_list(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("at") is not None:
            at = plain(given["at"])
            return {**given, "at": at if at == "end" or isinstance(at, list) else [at]}
        return given

    @model_validator(mode="after")
    def _one_schedule(self) -> Self:
        if self.every is not None and self.at is not None:
            raise ValueError("give either every or at, not both.")
        if self.reduce and self.every is None and self.at != "end":
            raise ValueError("reduce needs intervals. Give every, or at: end for the whole run.")
        if self.from_ is not None and self.at is not None and not self.reduce:
            raise ValueError("at already says when to save. Remove from, or use every.")
        return self


class Encoding(Section):
    """How one output is laid down in the store."""

    dtype: Annotated[
        str | None, BeforeValidator(lambda kind: getattr(kind, "__name__", str(kind)))
    ] = None
    compressor: Literal["lz4", "zstd", "gzip", "none"] | None = None
    chunks: dict[str, Annotated[Count, Field(ge=1)]] = {}
    fill_value: bool | int | float | str | None = None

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
    """When checkpoints are taken, where they are archived, and which are kept."""

    every_wall: Seconds = Field(60.0, gt=0)
    every_steps: Count | None = Field(None, ge=1)
    archive: PathText | None = None
    keep_last: Count = Field(1, ge=1)
    keep_every: Count | None = Field(None, ge=1)
    revise_within: Label | None = None


class Watch(Section):
    """What counts as a change to the model, besides what is seen without help."""

    files: Annotated[list[PathText], BeforeValidator(_listed)] = []
    ignore: Annotated[list[PathText], BeforeValidator(_listed)] = []
    repeat_within: Seconds = Field(5.0, ge=0)


class Localization(Section):
    """How far an observation reaches along one dimension, in the units of its labels."""

    half_width: Real = Field(gt=0, lt=1e300, description="Its weight is 0 from twice this on.")
    period: Real | None = Field(None, gt=0, lt=1e300, description="For a cyclic dimension.")


class Assimilate(Section):
    """The observations that members take in while they run, and what those may change."""

    observations: Annotated[list[str], BeforeValidator(_listed)] = Field(min_length=1)
    update: Annotated[list[str], BeforeValidator(_listed)] = []
    method: Literal["kalman", "particle"] = "kalman"
    inflation: Real = Field(1.0, ge=1, le=10)
    localize: dict[str, Localization] = {}

    @model_validator(mode="after")
    def _suits_the_method(self) -> Self:
        if self.method == "kalman" and not self.update:
            raise ValueError("say which states or parameters to update, as in update: [storage].")
        if self.method == "particle" and self.localize:
            raise ValueError("particles are resampled whole. Remove localize, or use kalman.")
        self.update = list(dict.fromkeys(self.update))
        return self


class StartFrom(Section):
    """The store whose final state this study starts from."""

    store: PathText
    member: Count | None = Field(None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else {"store": given}
