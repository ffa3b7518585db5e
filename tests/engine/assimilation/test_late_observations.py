"""A late or corrected observation takes the whole ensemble back."""

import numpy as np
import pytest

from prefect_ensemble import InputError, debug
from tests.engine.assimilation.models import Tank, Tanks, series, tank
from tests.engine.faults import Crash, dying
from tests.support import assert_same_members, copy_of, in_memory, results, run


def gauged(stop, readings, **keys):
    values = [readings.get(time, np.nan) for time in range(stop + 1)]
    return tank(stop, observed=series(values), checkpoint={"revise_within": 4}, **keys)


def fresh(study):
    run(study, place := in_memory())
    return results(place)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"block": 2},
        {"model": Tanks, "method": "particle"},
        {"model": Tank, "block": 2, "parameters": {"breaks_at": 6}},
    ],
)
def test_nightly_runs_with_late_readings_equal_one_run(keys, caplog):
    place, readings = in_memory(), {2: 0.9, 5: 1.0}
    # At the store's last label, at the window's first, and a correction.
    for stop, news in [(8, {}), (9, {8: 1.3}), (10, {5: 0.7, 10: 1.1}), (10, {10: 0.6})]:
        readings |= news
        run(gauged(stop, readings, **keys), place)
    assert_same_members(results(place), fresh(gauged(10, readings, **keys)))
    assert "start again" not in caplog.text
    with pytest.raises(InputError, match="before 6, where revise_within begins"):
        run(gauged(10, readings | {5: 1.0}, **keys), place)


@pytest.mark.slow
@pytest.mark.parametrize("block", [None, 3])
def test_a_rewind_of_a_filter_is_safe_to_kill(block):
    start, revised = in_memory(), gauged(7, {2: 0.9, 5: 0.7}, block=block)
    run(gauged(6, {2: 0.9, 6: 1.0}, block=block), start)
    expected, counted = fresh(revised), dying(copy_of(start))
    run(revised, counted)
    for operation in range(0, counted.volume.operations, 3):
        place = copy_of(start)
        doomed = dying(place, operation)
        with pytest.raises(Crash):
            run(revised, doomed)
        doomed.volume.bury(place.lock, "some")
        run(revised, place)
        assert_same_members(results(place), expected)


def test_no_member_of_a_filter_runs_alone():
    with pytest.raises(InputError, match="depend on each other"):
        run(tank(), in_memory(), redo=1)
    with pytest.raises(InputError, match="depend on each other"):
        debug(tank(), 1)
