"""Short ways to open an input, as a study would."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.variables import param
from prefect_ensemble.study.clock import Clock, ClockSpec
from prefect_ensemble.study.inputs.opening import open_input


def declared(kind=float, **options):
    return replace(param(**options), type=kind)


def days(start="2012-01-01", stop="2012-01-04", step="1d", **options):
    return Clock(ClockSpec(start=start, stop=stop, step=step, **options))


def numbers(start=0, stop=3, step=1, **options):
    return Clock(ClockSpec(start=start, stop=stop, step=step, **options))


def daily(values, start="2012-01-01"):
    times = np.datetime64(start, "s") + np.arange(len(values)) * np.timedelta64(1, "D")
    return xr.DataArray(np.asarray(values), {"time": times}, ["time"], name="rain")


def opened(given, clock=None, variable=None, members=("replicate",), **options):
    """`given` is a path or an xarray object; `options` are the keys beside it."""
    if isinstance(given, Path):
        given = {"file": str(given), **options}
    elif options:
        given = {"data": given, **options}
    return open_input(
        "rain", variable or declared(), given, clock or days(), Path(), frozenset(members)
    )


def series(given, clock=None, variable=None, **options):
    clock = clock or days()
    return opened(given, clock, variable, **options).read({}, 0, clock.steps).tolist()


def refusal(*arguments, **options):
    with pytest.raises(InputError) as caught:
        opened(*arguments, **options)
    return str(caught.value)


def column(path, name, clock=None, variable=None, **options):
    """The input for a named column or variable of a file."""
    given = {"file": str(path), "variable": name, **options}
    members = frozenset({"replicate", "level"})
    return open_input("rain", variable or declared(), given, clock or days(), Path(), members)


def monthly_means(place=0.5):
    """Each month's number, with CF bounds, and stamped at this share of the month."""
    edges = pd.date_range("2012-01-01", periods=8, freq="MS")
    stamps = edges[:-1] + place * (edges[1:] - edges[:-1])
    return xr.Dataset(
        {"rain": ("time", np.arange(1, 8)), "edges": (("time", "n"), np.c_[edges[:-1], edges[1:]])},
        {"time": ("time", stamps, {"bounds": "edges"})},
    )
