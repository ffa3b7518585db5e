"""The limits within which a filter's update keeps a variable."""

import math

from prefect_ensemble.model.variables import Variable


def limits_of(variable: Variable) -> tuple[float, float]:
    """Give the least and the greatest value that a variable's bounds allow."""
    low, high = -math.inf, math.inf
    for key, limit in variable.bounds.items():
        margin = max(abs(limit) * 1e-9, 1e-12) if key in ("gt", "lt") else 0
        if key in ("ge", "gt"):
            low = max(low, limit + margin)
        else:
            high = min(high, limit - margin)
    return low, high
