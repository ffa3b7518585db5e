"""Stored numbers as the dates that they stand for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import import_extra
from prefect_ensemble.study.clock import STANDARD_CALENDAR


def as_dates(values: NDArray[Any], attributes: Mapping[str, Any]) -> NDArray[Any] | None:
    """As datetime64, or cftime's in other calendars. None unless the units are CF's for dates."""
    units, calendar = str(attributes.get("units")), attributes.get("calendar", STANDARD_CALENDAR)
    if " since " not in units or values.dtype.kind not in "iuf":
        return None
    import xarray as xr

    if calendar not in (STANDARD_CALENDAR, "standard", "gregorian"):
        import_extra("cftime", "netcdf", f"The calendar {calendar}")
    # A clock counts whole seconds. A model's own times may be any number.
    coder = xr.coders.CFDatetimeCoder(time_unit="s" if values.dtype.kind in "iu" else "us")
    stored = xr.Variable("n", values.ravel(), {"units": units, "calendar": calendar})
    try:
        return np.asarray(coder.decode(stored)).reshape(values.shape)
    except ValueError:
        return None  # such as "days since planting"
