"""Inputs that vary in space or by member."""

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble.errors import InputError
from prefect_ensemble.study.inputs.source import is_input
from tests.study.inputs.opening import daily, declared, opened, refusal, series

pytestmark = pytest.mark.usefixtures("either_size")

FIELD = xr.DataArray([[1.0, 2, 3], [4, 5, 6]], {"y": [20, 10], "x": ["a", "b", "c"]}, ["y", "x"])
SITES = xr.DataArray([30, 10, 20], {"site": ["mid", "low", "high"]}, ["site"])


def test_what_counts_as_an_input():
    assert all(map(is_input, [FIELD, xr.Dataset({"a": FIELD}), {"file": "a"}, {"data": FIELD}]))
    assert not any(map(is_input, [1, "a.csv", [1], np.ones(2), {"data": [1]}]))


def test_dimensions_are_matched_by_name():
    field = opened(FIELD.rename(x="X").expand_dims("band"), None, declared(dims=("x", "y")))
    assert (field.dims, field.varies_in_time) == (("x", "y"), False)
    assert field.read({}, 1, 3).tolist() == [[[1, 4], [2, 5], [3, 6]]]
    assert {dim: labels.tolist() for dim, labels in field.labels().items()} == {
        "x": ["a", "b", "c"],
        "y": [20, 10],
    }


def test_the_alternative_that_fits_is_taken():
    either = declared(None, dims=[(), ("y", "x")])
    assert opened(daily([1, 2, 3]), None, either).dims == ()
    assert opened(FIELD * daily([1, 2, 3]), None, either).read({}, 2, 3)[0, 1, 2] == 18


def test_other_names_are_never_guessed():
    wanted = declared(dims=("lat", "x"))
    assert "rename: {y: lat}" in refusal(FIELD, None, wanted)
    assert opened(FIELD, None, wanted, rename={"y": "lat"}).dims == ("lat", "x")
    assert "select: {y: 20}" in refusal(FIELD, None, declared(dims="x"))
    assert series(FIELD, None, declared(dims="x"), select={"y": 10}) == [[4, 5, 6]]


def test_one_date_can_be_selected():
    assert "add select: {time: 2000-01-01}" in refusal(daily([1], "2000-01-01"))
    assert series(daily([1, 2, 3]), select={"time": "2012-01-02"}) == [2]


def test_part_of_a_field_may_be_missing_but_not_all():
    land = FIELD.where(FIELD != 2)
    values = opened(land * daily([1, 2, 3]), None, declared(dims=("y", "x"))).read({}, 0, 3)
    assert np.isnan(values).sum() == 3
    blank = land * daily([1, np.nan, 3])
    assert "2012-01-02 is missing" in refusal(blank, None, declared(dims=("y", "x")))


def test_members_pick_by_label_not_by_position():
    depths = xr.DataArray([1, 2], {"depth": np.array([0.3, 0.1], "f4")}, ["depth"])
    rain = opened(SITES * daily([1, 2, 3]) * depths, members=["site", "depth", "other"])
    assert set(rain.selectors) == {"site", "depth"}
    assert rain.read({"site": "low", "depth": 0.1}, 1, 3).tolist() == [40, 60]
    assert rain.read({"site": "high", "depth": 0.1 * 3}, 0, 1).tolist() == [20]


def test_members_with_no_data_are_refused():
    rain = opened(SITES, members=["site"])
    rain.check_members({"site": np.array(["low", "mid", "low"])})
    with pytest.raises(InputError, match=r"no data for site = hihg\. Did you mean 'high'"):
        rain.check_members({"site": np.array(["low", "hihg"])})


def test_a_bad_value_is_named_with_its_label():
    said = refusal(SITES * daily([1, 1, 2]), None, declared(lt=60), members=["site"])
    assert "2012-01-03, site = mid: 'rain' must be less than 60" in said


def test_a_dimension_named_member_must_be_renamed():
    ensemble = xr.DataArray([5, 6], dims="member")
    assert "rename: {member: replicate}" in refusal(ensemble)
    rain = opened(ensemble, rename={"member": "replicate"})
    assert rain.read({"replicate": 1}, 0, 1).tolist() == [6]


def test_values_cannot_be_changed_through_a_read():
    given = FIELD.copy()
    values = opened(given, None, declared(dims=("y", "x"))).read({}, 0, 1)
    assert not values.flags.writeable
    assert not np.shares_memory(values, given.values)
