"""The types, shapes, dimensions and coordinates of a BMI model's variables.

A model may have hundreds, and fail or crash when it is asked about some. So only those that a study
uses are asked about.
"""

import contextlib
import math
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_STRUCTURED = ("uniform_rectilinear", "rectilinear", "structured_quadrilateral")
_AXES = ("z", "y", "x")
_MOST_GRIDS = 100
# The first word that fits decides. The item size gives the rest, as C's float is NumPy's float32.
_KINDS = {
    "c": r"complex",
    "f": r"float|real|double",
    "u": r"unsigned|uint|size_t",
    "i": r"int|long|short|logical|bool",
}


class BmiVariable(NamedTuple):
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    units: str | None
    is_input: bool


def output_name(name: str) -> str:
    """Return the name under which a store keeps one of the model's variables."""
    return re.sub(r"\W", "_", name)


def empty_value(model: Any, name: str) -> NDArray[Any]:
    size = model.get_var_itemsize(name)
    return np.empty(
        model.get_var_nbytes(name) // size, _dtype(name, model.get_var_type(name), size)
    )


def grid_shape(model: Any, name: str) -> tuple[int, ...]:
    """Empty unless the variable lies on a structured grid."""
    return _shape(model, _optional(model, "get_var_grid", name))


def describe_outputs(
    model: Any, wanted: Collection[str] | None
) -> tuple[dict[str, BmiVariable], dict[str, NDArray[Any]]]:
    """Return the outputs by their names in a store, and the labels of their dimensions."""
    sizes = _sizes(model, wanted)
    grids = {name: _optional(model, "get_var_grid", name) for name in sizes}
    first = min((grids[n] for n in sizes if sizes[n] > 1 and grids[n] is not None), default=None)
    if first and len(sizes) < len(model.get_output_var_names()) and wanted is not None:
        first = _first_of_all(model, first)
    fields, inputs = dict[str, BmiVariable](), _optional(model, "get_input_var_names") or ()
    labels: dict[str, NDArray[Any]] = {}
    for name, size in sizes.items():
        grid, location = grids[name], _optional(model, "get_var_location", name) or "node"
        suffix, stored = "" if grid == first else f"_{grid}", output_name(name)
        shape = _shape(model, grid) if location == "node" else ()
        if shape and math.prod(shape) == size:
            dims = tuple(axis + suffix for axis in _AXES[-len(shape) :])
            labels |= dict(zip(dims, _coordinates(model, grid, shape), strict=False))
        elif size == 1:
            dims, shape = (), ()
        else:
            is_placed = grid is not None and location != "none" and not shape
            # A released store may have a dot or a space here.
            own = re.sub(r"[/\\]", "_", f"{name}_item")
            dims, shape = (location + suffix if is_placed else own,), (size,)
        if stored in fields:
            raise ValueError(f"{fields[stored].name} and {name} would both be saved as {stored}.")
        units = _optional(model, "get_var_units", name) or None
        fields[stored] = BmiVariable(name, dims, shape, units, name in inputs)
    return fields, labels


def _dtype(name: str, kind: Any, size: int) -> np.dtype[Any]:
    """Convert the name that NumPy, C or Fortran gives a type to a dtype."""
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        if np.dtype(kind).itemsize == size:
            return np.dtype(kind)  # type: ignore[no-any-return]
    for code, words in _KINDS.items():
        if re.search(words, str(kind).lower()):
            with contextlib.suppress(TypeError):
                return np.dtype(f"{code}{size}")
    raise ValueError(f"{name} has the type '{kind}' of {size} bytes, which is no kind of number.")


def _sizes(model: Any, wanted: Collection[str] | None) -> dict[str, int]:
    sizes = {}
    for name in sorted(model.get_output_var_names()):
        try:
            if wanted is None or output_name(name) in wanted:
                sizes[name] = empty_value(model, name).size
        except LookupError:
            continue  # landlab lists optional fields that this configuration does not make
        except Exception as error:
            if wanted is None:
                error.add_note(
                    f"It was asked about {name}. List the study's outputs to avoid that."
                )
            raise
    return sizes


def _first_of_all(model: Any, first_used: int) -> int:
    """Choose the grid whose dimensions get plain names, whichever outputs a study asks for."""
    for grid in range(min(first_used, _MOST_GRIDS)):
        with contextlib.suppress(Exception):  # it need not exist
            if math.prod(_shape(model, grid) or [model.get_grid_size(grid)]) > 1:
                return grid
    return first_used


def _optional(model: Any, method: str, *arguments: object) -> Any:
    """Models with no grid, units or inputs commonly leave these methods out."""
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
    axes = []
    for name, size in zip(_AXES[-len(shape) :], shape, strict=True):
        # MODFLOW writes the edges of its cells, and along y as many as there are along x.
        room = np.full(sum(shape) + 2, np.nan)
        getattr(model, f"get_grid_{name}")(grid, room[:size])
        written = room[~np.isnan(room)]
        if len(written) not in (size, size + 1):
            return []
        axes.append(written if len(written) == size else (written[:-1] + written[1:]) / 2)
    return axes
