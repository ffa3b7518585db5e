"""The sections for `calibrate`, `sensitivity` and `posterior`, which choose their own members."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from prefect_ensemble.study.notation import Count, Real
from prefect_ensemble.study.observations.sections import listed
from prefect_ensemble.study.options import PathText
from prefect_ensemble.study.ranges.section import Ranged
from prefect_ensemble.study.section import Section


class Search(Ranged):
    store: PathText | None = Field(None, description="Default: beside the study's own.")


class Calibration(Search):
    """Rounds of members, proposed by CMA-ES."""

    objective: str | None = Field(None, description="A score's name. Default: the first.")
    budget: Count = Field(2000, ge=4, description="The most members to run.")
    population: Count | None = Field(None, ge=4, description="Default: 16 for each parameter.")
    tolerance: Real = Field(1e-3, ge=0, lt=1, description="Of each range: the spread to stop at.")


class Posterior(Search):
    """Its ranges are the priors."""

    members: Count = Field(1000, ge=4, le=1_000_000, description="In each round, and at the end.")


class Quantity(Section):
    """One number for each member: a score, or an output reduced over time and space."""

    variable: str
    reduce: Literal["last", "mean", "sum", "min", "max"] = "last"
    over: Literal["time"] | None = Field(None, description="Indices at each snapshot.")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        return {"variable": given} if isinstance(given, str) else given

    def __str__(self) -> str:
        return self.variable if self.reduce == "last" else f"{self.reduce} of {self.variable}"


class Sensitivity(Search):
    """A Sobol or Morris design, and the quantities whose causes are sought."""

    method: Literal["sobol", "morris"] = "sobol"
    n: Count = Field(1024, ge=4, description="Base samples, or Morris's trajectories.")
    of: Annotated[list[Quantity], BeforeValidator(listed)] = []
    second_order: bool = False
    confidence: Real = Field(0.95, gt=0, lt=1)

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
