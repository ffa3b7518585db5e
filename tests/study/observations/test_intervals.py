"""Observed means are compared with the statistic of their own interval."""

import re
from pathlib import Path

import pandas as pd
import pytest

from prefect_ensemble import InputError
from prefect_ensemble.study.observations.matching import Axes
from prefect_ensemble.study.observations.opening import open_observations
from prefect_ensemble.study.observations.sections import ValidationSet
from tests.study.inputs.opening import days, monthly_means

CLOCK = days(stop="2012-06-01")
MONTH_ENDS = monthly_means().rain.assign_coords(
    time=pd.date_range("2012-01-31", periods=7, freq="ME")
)
EACH_ITS_OWN = {0: 1, 1: 2, 2: 3, 3: 4, 4: 5}


def compared(data, every="1mo", **options):
    """The observation for each interval of a statistic."""
    edges = CLOCK.every(every)
    spec = ValidationSet(name="a", data=data, compare="rain", **options)
    found = open_observations(spec, "rain", Path(), Axes(CLOCK, edges[:-1], {}, {}, edges[1:]))
    return dict(zip(found.snapshots, found.source.read(slice(None))[:, 0], strict=True))


@pytest.mark.parametrize("data", [monthly_means(), monthly_means(1), MONTH_ENDS])
@pytest.mark.parametrize("options", [{}, {"tolerance": "1d"}])
def test_a_monthly_mean_meets_its_own_month(data, options):
    assert compared(data, **options) == EACH_ITS_OWN


def test_a_shift_may_not_move_a_month_end_into_the_next_month():
    assert compared(MONTH_ENDS, shift="-30d", tolerance="3d") == EACH_ITS_OWN
    with pytest.raises(InputError, match="Remove shift"):
        compared(MONTH_ENDS, shift="1d")


def test_a_monthly_mean_is_not_compared_with_the_mean_of_its_first_day():
    with pytest.raises(InputError, match="an interval of another length"):
        compared(monthly_means(), every="1d")


@pytest.mark.parametrize("options", [{}, {"tolerance": "16d"}])
def test_means_without_bounds_get_advice_that_works(options):
    means = monthly_means(0.6).rain
    with pytest.raises(InputError) as caught:
        compared(means, **options)
    advice = re.search(
        r"add shift: (?P<shift>\S+) and tolerance: (?P<tolerance>\w+)", str(caught.value)
    )
    assert compared(means, **advice.groupdict()) == EACH_ITS_OWN
