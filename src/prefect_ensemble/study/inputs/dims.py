"""Matching the dimensions of an input, by name, to those that its parameter declares."""

from collections.abc import Collection
from typing import NamedTuple

import xarray as xr

from prefect_ensemble.errors import InputError
from prefect_ensemble.io.wording import as_yaml
from prefect_ensemble.model.variables import SCALAR_TYPES, Dims, Variable
from prefect_ensemble.study.inputs.files import matching, spell_choice


class Roles(NamedTuple):
    """An array under the model's names, and what each of its dimensions is for."""

    array: xr.DataArray
    selectors: Dims
    dims: Dims
    """Those of one value. They include `time` if the model takes the whole series."""


def assign_roles(
    array: xr.DataArray, variable: Variable, member_names: Collection[str], has_clock: bool
) -> Roles:
    """Rename an input's dimensions as the model does, and find those that select members."""
    if "member" in array.dims:
        raise InputError(
            "it has a dimension 'member', but members have no fixed order. Name the dimension "
            "after the parameter that picks from it, or after replicate: add "
            "rename: {member: replicate}, or call .rename(member='replicate')."
        )
    declared = {dim for dims in variable.dims for dim in dims}
    for dim in array.dims:
        name = dim if dim in member_names else matching(dim, declared) or dim
        if name not in array.dims:
            array = array.drop_vars([name], errors="ignore").rename({dim: name})
    present = [str(dim) for dim in array.dims]
    selectors = tuple(sorted(set(present).intersection(member_names) - declared))
    spare = [dim for dim in present if dim not in selectors]
    options = variable.dims or (((),) if variable.type in SCALAR_TYPES else ())
    if not options:
        return Roles(array, selectors, tuple(d for d in spare if d != "time" or not has_clock))
    # The longest first, so that a dimension of length 1 is dropped only if it has to be.
    for dims in sorted(options, key=len, reverse=True):
        extra = [dim for dim in spare if dim not in dims and dim != "time"]
        if set(dims) <= set(spare) and all(array.sizes[dim] == 1 for dim in extra):
            return Roles(array.squeeze(extra, drop=True), selectors, dims)
    # xarray numbers the dimensions that nobody named, and then only their order can count.
    unnamed = [f"dim_{axis}" for axis in range(len(spare))]
    for dims in options:
        if spare == unnamed and len(dims) == len(spare):
            return Roles(array.rename(dict(zip(spare, dims, strict=True))), selectors, dims)
    raise _mismatch(array, [dim for dim in spare if dim != "time"], options)


def _mismatch(array: xr.DataArray, present: list[str], options: tuple[Dims, ...]) -> InputError:
    nearest = min(options, key=lambda dims: abs(len(dims) - len(present)))
    extra = [dim for dim in present if dim not in nearest]
    lacking = [dim for dim in nearest if dim not in array.dims]
    surplus = len(extra) - len(lacking)
    if extra == ["dim_0"] and surplus:
        return InputError(
            "no time was found. For one value at each step it needs a time axis; in a table, a "
            "time column. Name that with time."
        )
    if extra == ["dim_0", "dim_1"] and surplus > 0:
        return InputError(
            "it is a grid of numbers with no header, which the parameter does not take. For one "
            "column of it, give variable and time as numbers of columns, from 1."
        )
    if surplus > 0:
        # A short dimension is more likely a level or a version than an axis of the grid.
        picked = sorted(extra, key=array.sizes.__getitem__)[:surplus]
        picks = ", ".join(f"{as_yaml(dim)}: {spell_choice(array[dim])}" for dim in picked)
        remedy = (
            f"Pick one label, as in select: {{{picks}}}, or rename the dimension after the "
            "parameter that picks it."
        )
    elif surplus == 0:
        pairs = ", ".join(f"{as_yaml(old)}: {new}" for old, new in zip(extra, lacking, strict=True))
        remedy = f"Say which is which, as in rename: {{{pairs}}}."
    else:
        remedy = "Add what is lacking, or change dims in the model."
    takes = " or ".join(f"({', '.join(dims)})" if dims else "a single value" for dims in options)
    return InputError(
        f"it has the dimensions ({', '.join(map(str, array.dims))}), but the parameter takes "
        f"{takes}. {remedy}"
    )
