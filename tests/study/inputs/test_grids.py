"""Inputs that share dimensions with each other, and with the model."""

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import InputError, Process, Study, index, param, simulate, state

FIELD = xr.DataArray([[1.0, 2, 3], [4, 5, 6]], {"y": [0.1, 0.7], "x": [0, 1, 2]}, ["y", "x"])


class Difference(Process):
    top: np.ndarray = param(dims=("y", "x"))
    bottom: np.ndarray = param()
    y: np.ndarray = index()
    depth: np.ndarray = state(dims=("y", "x"))

    def initialize(self, ctx):
        self.y, self.depth = np.array([100, 200]), self.top - self.bottom


def depth(top, bottom):
    return simulate(Study(model=Difference, parameters={"top": top, "bottom": bottom})).depth


def test_labels_may_differ_by_rounding_and_from_the_models_by_their_origin():
    assert not depth(FIELD.T, FIELD.assign_coords(y=FIELD.y.astype("f4"))).any()


@pytest.mark.parametrize(
    ("top", "bottom", "message"),
    [
        (FIELD, FIELD[::-1], r"bottom: its labels of 'y' \(0.7, 0.1\) are not those of top"),
        (FIELD, FIELD.assign_coords(x=[1, 2, 3]), "labels of 'x' .* are not those of top"),
        (FIELD[::-1], FIELD[::-1], r"another order than the model's \(100, 200\)"),
        (FIELD[:, :2], FIELD[:, :2].T, r"param\(dims=\('y', 'x'\)\)"),
    ],
)
def test_fields_that_would_be_flipped_shifted_or_transposed_are_refused(top, bottom, message):
    with pytest.raises(InputError, match=message):
        depth(top, bottom)
