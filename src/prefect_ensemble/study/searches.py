"""The sections for `calibrate`, `sensitivity` and `posterior`, which choose their own members."""

from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from prefect_ensemble.study.notation import Count, Listed, Real
from prefect_ensemble.study.options import PathText
from prefect_ensemble.study.ranges.section import Ranged
from prefect_ensemble.study.section import Section, also_written_as


class Search(Ranged):
    store: PathText | None = Field(
        None,
        description="The store for its members. By default it lies beside the study's store, with "
        "the kind of search added to that name.",
    )


class Calibration(Search):
    """The search for the parameters that fit the observations best, which `calibrate` runs.

    CMA-ES proposes rounds of members, in place of the study's `sweep`, `cases` and `sample`. This
    needs the `calibrate` extra.
    """

    objective: str | None = Field(
        None,
        description="The score to make best, named `<set>__<variable>__<metric>`. It also ranks "
        "the members of an ordinary run. By default it is the first metric of the first set.",
    )
    budget: Count = Field(
        2000, ge=4, description="The most members to run, replicates included, in whole rounds."
    )
    population: Count | None = Field(
        None,
        ge=4,
        description="The parameter sets in a round. By default there are 16 for each parameter.",
    )
    tolerance: Real = Field(
        1e-3,
        ge=0,
        lt=1,
        description="The search stops once a round's standard deviation is below this share of "
        "every range.",
    )


class Posterior(Search):
    """The sampling of the parameters that the observations allow, which `posterior` runs.

    Its `ranges` are the priors, and take the place of the study's `sweep`, `cases` and `sample`.
    Every validation set that has an `error` counts, and the others are only scored.
    """

    members: Count = Field(
        1000,
        ge=4,
        le=1_000_000,
        description="How many members each round runs, and how many of equal weight the store "
        "holds in the end.",
    )


class Quantity(Section):
    """One number for each member, whose causes are sought. A name alone is short for `variable`."""

    model_config = also_written_as("string")

    variable: str = Field(description="The name of an output or of a score.")
    reduce: Literal["last", "mean", "sum", "min", "max"] = Field(
        "last",
        description="How an output becomes one number: its `mean`, `sum`, `min` or `max` over time "
        "and space. `last` takes the last snapshot, and of a field its mean.",
    )
    over: Literal["time"] | None = Field(
        None,
        description="With `time`, there are indices at each snapshot, or at 100 evenly spread ones "
        "if there are more. `reduce` then acts over space alone.",
    )

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        return {"variable": given} if isinstance(given, str) else given

    def __str__(self) -> str:
        return self.variable if self.reduce == "last" else f"{self.reduce} of {self.variable}"


class Sensitivity(Search):
    """The analysis of which parameters matter, which `sensitivity` runs.

    Its design takes the place of the study's `sweep`, `cases` and `sample`. The parameters must
    vary independently, so `require` is refused. This needs the `sensitivity` extra.
    """

    method: Literal["sobol", "morris"] = Field(
        "sobol",
        description="`sobol` gives first-order and total indices. `morris` screens many parameters "
        "with few members.",
    )
    n: Count = Field(
        1024,
        ge=4,
        description="For `sobol`, the base samples, which must be a power of two: d parameters "
        "take n(d + 2) members. For `morris`, the trajectories, of which there are 20 by default: "
        "they take n(d + 1) members.",
    )
    of: Listed[Quantity] = Field(
        [],
        description="The scores or outputs whose causes are sought. By default that is the "
        "objective, or else every numeric output.",
    )
    second_order: bool = Field(
        False,
        description="Also estimate the Sobol indices of pairs, which takes n(2d + 2) members.",
    )
    confidence: Real = Field(
        0.95, gt=0, lt=1, description="The level of the indices' confidence intervals."
    )

    @model_validator(mode="before")
    @classmethod
    def _fewer_for_morris(cls, given: Any) -> Any:
        is_morris = isinstance(given, dict) and given.get("method") == "morris"
        return given | {"n": 20} if is_morris and given.get("n") is None else given

    @field_validator("n")
    @classmethod
    def _balanced(cls, n: int, earlier: ValidationInfo) -> int:
        if earlier.data.get("method") == "sobol" and n.bit_count() != 1:
            raise ValueError(f"a Sobol design needs a power of two, such as {1 << n.bit_length()}.")
        return n

    @field_validator("second_order")
    @classmethod
    def _only_for_sobol(cls, second_order: bool, earlier: ValidationInfo) -> bool:
        if second_order and earlier.data.get("method") == "morris":
            raise ValueError("Morris screening has no indices of pairs. Use method: sobol.")
        return second_order

    @field_validator("require")
    @classmethod
    def _independent(cls, require: list[str]) -> list[str]:
        if require:
            raise ValueError(
                "sensitivity indices need parameters that vary independently, so they cannot "
                "honour a constraint. Remove it, and give ranges in which it always holds."
            )
        return require
