"""What `sample` and the searches have in common."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from prefect_ensemble.study.notation import Listed
from prefect_ensemble.study.ranges.constraints import Constraint
from prefect_ensemble.study.ranges.distributions import (
    Interval,
    parse_correlation,
    parse_distribution,
)
from prefect_ensemble.study.section import Section


def _checked_range(given: Any) -> Any:
    """Check a range, and return it as it was written, or an interval as a pair of floats."""
    parsed = parse_distribution(given)
    is_plain = not parse_correlation(given)
    return (parsed.low, parsed.high) if isinstance(parsed, Interval) and is_plain else given


_Range = Annotated[Any, AfterValidator(_checked_range)]
_Requirement = Annotated[str, AfterValidator(lambda text: Constraint(text).text)]


class Ranged(Section):
    ranges: dict[str, _Range] = Field(
        min_length=1,
        description="For each parameter, a range such as `[0, 1]` or a distribution such as "
        "`{normal: [2, 1]}`. For an array, each element is drawn.",
    )
    require: Listed[_Requirement] = Field(
        [],
        description="Constraints that every member must meet, such as `ks < kq` or `a + b <= 1`. A "
        "point that breaks one is never run.",
    )

    def describe_ranges(self) -> list[object]:
        """Describe the ranges and constraints, in a form whose `repr` stores can record."""
        ranges = [
            (name, given if isinstance(given, tuple) else parse_distribution(given))
            for name, given in sorted(self.ranges.items())
        ]
        correlations = [
            (name, lengths)
            for name, given in sorted(self.ranges.items())
            if (lengths := parse_correlation(given))
        ]
        return [*ranges, *correlations, *sorted(self.require)]
