"""The sections for `calibrate`, `sensitivity` and `posterior`, which choose their own members."""

from collections.abc import Collection
from functools import partial
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from prefect_ensemble.errors import suggest
from prefect_ensemble.methods.table import DESIGNS, OPTIMISERS, SAMPLERS
from prefect_ensemble.study.notation import Count, Listed, Real
from prefect_ensemble.study.objectives import Quantity, parse_objectives
from prefect_ensemble.study.options import PathText
from prefect_ensemble.study.ranges.section import Ranged


class Search(Ranged):
    store: PathText | None = Field(
        None,
        description="The store for its members. By default it lies beside the study's store, with "
        "the kind of search added to that name.",
    )


def _one_of(names: Collection[str], given: str, own: str = "") -> str:
    if given not in names and not (own and ":" in given):
        raise ValueError(f"there is no method '{given}'. {suggest(given, names)}{own}")
    return given


_OWN = " Write your own as search.py:MySearch."
_Optimiser = Annotated[str, AfterValidator(partial(_one_of, OPTIMISERS, own=_OWN))]
_Sampler = Annotated[
    str, AfterValidator(partial(_one_of, SAMPLERS)), WithJsonSchema({"enum": [*SAMPLERS]})
]
_Design = Annotated[
    str, AfterValidator(partial(_one_of, DESIGNS)), WithJsonSchema({"enum": [*DESIGNS]})
]


class Calibration(Search):
    """The search for the best parameters, which `calibrate` runs.

    It proposes rounds of members, in place of the study's `sweep`, `cases` and `sample`.
    """

    objective: str | dict[str, Any] | list[str | dict[str, Any]] | None = Field(
        None,
        description="What to make best: a score named `<set>__<variable>__<metric>`, `likelihood`, "
        "an output as in `{minimize: cost}`, or a weighted sum as in `{score: 0.5, other: 0.5}`. A "
        "list of these gives a Pareto front. By default it is the first metric of the first set, "
        "or the likelihood if several variables are compared. The first score that it names also "
        "ranks the members of an ordinary run.",
    )
    method: _Optimiser | None = Field(
        None,
        description="`cmaes`, which needs the `calibrate` extra, `surrogate`, or your own as "
        "`search.py:MySearch`. By default it is `cmaes` if there is one objective and the budget "
        "allows ten of its rounds, and otherwise `surrogate`.",
    )
    budget: Count = Field(
        2000,
        ge=4,
        description="The most members to run, replicates included. With `for_each`, every value "
        "has this many.",
    )
    population: Count | None = Field(
        None,
        ge=4,
        description="The parameter sets in a round. By default `cmaes` has 16 for each parameter, "
        "and other methods have 10.",
    )
    tolerance: Real = Field(
        1e-3,
        ge=0,
        lt=1,
        description="The search has converged once a round's standard deviation is below this "
        "share of every range. CMA-ES then starts again from another point.",
    )
    particles: Count | None = Field(
        None,
        ge=2,
        le=1_000_000,
        description="For the likelihood of a model that draws random numbers, the particles of its "
        "filter. They do not count in `budget`. By default some trial runs choose it.",
    )
    for_each: str | None = Field(
        None,
        description="A swept parameter, such as a site. Each of its values gets a search of its "
        "own, and they all share their rounds and one store.",
    )

    @field_validator("objective")
    @classmethod
    def _well_formed(cls, objective: Any) -> Any:
        if objective is not None:
            parse_objectives(objective)
        return objective


class Posterior(Search):
    """The sampling of the parameters that the observations allow, which `posterior` runs.

    Its `ranges` are the priors, and take the place of the study's `sweep`, `cases` and `sample`.
    Every validation set that has an `error` counts, and the others are only scored.
    """

    method: _Sampler = Field(
        "smc",
        description="`smc` is exact, and takes tens of thousands of runs. With a few hundred, use "
        "`emulator` for a few parameters and `smoother` for many.",
    )
    members: Count | None = Field(
        None,
        ge=4,
        le=1_000_000,
        description="How many members of equal weight the store holds in the end. By default "
        "`smc` has 1,000, and the other methods as many as suit their budget.",
    )
    budget: Count | None = Field(
        None,
        ge=4,
        description="The most runs of the model, the final members included. By default `smc` "
        "has no limit, and the other methods have 300, or more if `members` needs that.",
    )
    particles: Count | None = Field(
        None,
        ge=1,
        le=1_000_000,
        description="For `smc` on a model that draws random numbers, the particles behind each "
        "likelihood. By default some trial runs choose it.",
    )


class Sensitivity(Search):
    """The analysis of which parameters matter, which `sensitivity` runs.

    Its design takes the place of the study's `sweep`, `cases` and `sample`. The parameters must
    vary independently, so `require` is refused. This needs the `sensitivity` extra.
    """

    method: _Design = Field(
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
