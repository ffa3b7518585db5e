"""The shapes, dimensions and coordinates of a BMI model's outputs."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_STRUCTURED = ("uniform_rectilinear", "rectilinear", "structured_quadrilateral")
_AXES = ("z", "y", "x")


class Field(NamedTuple):
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    units: str | None
    is_input: bool


def empty_value(model: Any, name: str) -> NDArray[Any]:
    count = model.get_var_nbytes(name) // model.get_var_itemsize(name)
    return np.empty(count, model.get_var_type(name))


def grid_shape(model: Any, name: str) -> tuple[int, ...]:
    """Empty unless the variable lies on a structured grid."""
    return _shape(model, _optional(model, "get_var_grid", name))


def describe_outputs(model: Any) -> tuple[list[Field], dict[str, NDArray[Any]]]:
    """The outputs, and the labels of those dimensions that have them."""
    sizes = {}
    for name in sorted(model.get_output_var_names()):
        try:
            sizes[name] = empty_value(model, name).size
        except LookupError:
            continue  # landlab lists optional fields that this configuration does not make
    grids = {name: _optional(model, "get_var_grid", name) for name in sizes}
    first = min((grids[n] for n in sizes if sizes[n] > 1 and grids[n] is not None), default=None)
    fields, inputs = [], _optional(model, "get_input_var_names") or ()
    labels: dict[str, NDArray[Any]] = {}
    for name, size in sizes.items():
        grid, location = grids[name], _optional(model, "get_var_location", name) or "node"
        suffix = "" if grid == first else f"_{grid}"
        shape = _shape(model, grid) if location == "node" else ()
        if shape and math.prod(shape) == size:
            dims = tuple(axis + suffix for axis in _AXES[-len(shape) :])
            labels |= dict(zip(dims, _coordinates(model, grid, shape), strict=False))
        elif size == 1:
            dims, shape = (), ()
        else:
            is_placed = grid is not None and location != "none" and not shape
            dims, shape = (location + suffix if is_placed else f"{name}_item",), (size,)
        fields.append(Field(name, dims, shape, model.get_var_units(name) or None, name in inputs))
    return fields, labels


def _optional(model: Any, method: str, *arguments: object) -> Any:
    """Models with no grid or no inputs commonly leave these methods out."""
    try:
        return getattr(model, method)(*arguments)
    except (AttributeError, NotImplementedError):
        return None


def _shape(model: Any, grid: int | None) -> tuple[int, ...]:
    if grid is None or _optional(model, "get_grid_type", grid) not in _STRUCTURED:
        return ()
    shape = np.empty(model.get_grid_rank(grid), np.int32)
    model.get_grid_shape(grid, shape)
    return tuple(shape.tolist()) if len(shape) <= len(_AXES) else ()


def _coordinates(model: Any, grid: int, shape: tuple[int, ...]) -> list[NDArray[Any]]:
    kind = model.get_grid_type(grid)
    if kind == "uniform_rectilinear":
        origin, spacing = np.empty((2, len(shape)))
        model.get_grid_origin(grid, origin)
        model.get_grid_spacing(grid, spacing)
        return [origin[axis] + spacing[axis] * np.arange(size) for axis, size in enumerate(shape)]
    if kind != "rectilinear":
        return []
    axes = [np.empty(size) for size in shape]
    for name, values in zip(_AXES[-len(shape) :], axes, strict=True):
        getattr(model, f"get_grid_{name}")(grid, values)
    return axes
