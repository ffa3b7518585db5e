import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import Study, simulate
from prefect_ensemble.analysis.plots import scores
from prefect_ensemble.analysis.plots.scores import update_picture
from prefect_ensemble.analysis.scoring.comparison import compare
from prefect_ensemble.analysis.scoring.traces import trace_of
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.table import read_members
from tests.analysis.plots.test_ensemble import Flood
from tests.analysis.support import Counting, Plane, gauge, line


def plane(times):
    seen = xr.DataArray([[[1, np.nan, 3]]] * len(times), {"time": times, "x": [0], "y": [0, 1, 2]})
    return Study(
        model=Plane,
        clock={"stop": 4, "step": 1},
        sweep={"slope": [1, 2]},
        validation=gauge(data=seen, compare="depth"),
    )


STUDIES = {
    "a series": (line(gauge([5, 7], [1, 3])), [1, 2, 3], [5, 7], [2, 4, 6]),
    "fields": (plane([1, 3]), [1, 3], [2, 2], [12, 16]),
    "one field": (plane([3]), [0, 2], [1, 3], [6, 26]),
    "one value": (
        line(gauge([5], [4]), outputs={"variables": "height", "at": "end"}),
        [0],
        [5],
        [8],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("study", "x", "observed", "second"), STUDIES.values(), ids=list(STUDIES))
def test_what_is_drawn_and_that_it_is_drawn_once(tmp_path, study, x, observed, second):
    simulate(study, tmp_path / "s.zarr")
    place = locate(tmp_path / "s.zarr")
    trace = trace_of(*compare(place, read_catalog(place), study.validation[0], tmp_path))
    assert (trace.x.tolist(), trace.observed.tolist()) == (x, observed)
    assert trace.simulate(np.array([1])).tolist() == [second]

    first, again = Counting(), Counting()
    with Lease(place) as writer:
        assert update_picture(writer, study, first) == update_picture(writer, study, again)
    assert first.parts and not again.parts
    assert (tmp_path / "s-scores.png").read_bytes().startswith(b"\x89PNG")


def test_the_fit_of_a_long_series_keeps_its_peak(tmp_path, monkeypatch):
    study = Study(
        model=Flood,
        clock={"stop": 9000, "step": 1},
        validation=gauge([4, 5], [0, 9000], compare="flow"),
    )
    simulate(study, tmp_path / "s.zarr")
    drawn = []
    monkeypatch.setattr(scores, "draw_bands", lambda axes, x, values: drawn.append((x, values)))
    with Lease(locate(tmp_path / "s.zarr")) as writer:
        update_picture(writer, study, Counting())
    ((x, values),) = drawn
    assert (x[values.argmax()], values.max()) == (1234, 109) and len(x) < 4000


def test_each_site_has_a_panel_with_its_own_best_member(tmp_path):
    seen = xr.DataArray([[1.0, 2.0], [7.1, 9.1]], {"level": [0, 5], "time": [1, 2]})
    study = line(gauge(data=seen, metrics="rmse"), sweep={"slope": [1, 2], "level": [0, 5]})
    ranked = simulate(study, tmp_path / "s.zarr").gauge__height__rmse.values.argsort()
    place = locate(tmp_path / "s.zarr")
    members = read_members(place, read_catalog(place))
    fits = scores._fits(place, study, members.take(ranked), Counting())
    assert [each.title.partition(", ")[0] for each in fits] == ["level 0.0", "level 5.0"]
    assert [each.best.tolist() for each in fits] == [[[1, 2]], [[7, 9]]]
