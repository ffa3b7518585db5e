"""Inputs reach a model as bare arrays, so those that share a dimension must lie alike on it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.composition import Model
from prefect_ensemble.study.inputs.source import Input


def check_grids(
    model: Model, inputs: Mapping[str, Input], indexes: Mapping[str, NDArray[Any]]
) -> None:
    """Refuse inputs whose labels along a dimension disagree with each other or with the model.

    `indexes` are the model's own labels, once they are known.
    """
    first: dict[tuple[str, int], tuple[str, NDArray[Any]]] = {}
    for name, source in inputs.items():
        _check_order_of_dims(model, name, source)
        for dim, labels in source.labels().items():
            other, theirs = first.setdefault((dim, len(labels)), (name, labels))
            if not _are_equal(labels, theirs):
                raise InputError(
                    f"parameters.{name}: its labels of '{dim}' ({_span(labels)}) are not those of "
                    f"{other} ({_span(theirs)}). Put both on one grid, in one order, or give the "
                    "dimension another name for one of them."
                )
            # A model may well count from another origin, or in other units.
            if dim in indexes and _are_in_another_order(labels, indexes[dim]):
                raise InputError(
                    f"parameters.{name}: its labels of '{dim}' ({_span(labels)}) are in another "
                    f"order than the model's ({_span(indexes[dim])}). Sort it as the model does, "
                    f"with reverse: {dim} if it runs backwards, or else with xarray's sortby."
                )


def _check_order_of_dims(model: Model, name: str, source: Input) -> None:
    if model.parameters[name].dims:
        return
    declared = {dims for each in model.variables.values() for dims in each.dims}
    alike = sorted(dims for dims in declared if set(dims) == set(source.dims))
    if alike and source.dims not in alike:
        raise InputError(
            f"parameters.{name}: it has the dimensions {source.dims}, where the model has "
            f"{alike[0]}. Declare the order that it needs, as in param(dims={alike[0]})."
        )


def _are_numbers(*labels: NDArray[Any]) -> bool:
    return all(each.dtype.kind in "iuf" for each in labels)


def _are_equal(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if not _are_numbers(first, second):
        return bool(first.tolist() == second.tolist())
    # One file may hold them in single precision.
    rounding = 1e-6 * np.nanmax(np.abs(first), initial=0)
    return np.allclose(first, second, rtol=0, atol=rounding, equal_nan=True)


def _are_in_another_order(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if len(first) != len(second) or _are_equal(first, second):
        return False
    if _are_numbers(first, second):
        slopes = np.diff(first.astype(float)) * np.diff(second.astype(float))
        if slopes.size and (slopes < 0).all():
            return True
    return _are_equal(np.sort(first), np.sort(second))


def _span(labels: NDArray[Any]) -> str:
    return ", ".join(map(str, labels[:3])) + (f" ... {labels[-1]}" if len(labels) > 3 else "")
