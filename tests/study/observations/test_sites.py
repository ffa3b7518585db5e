import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import (
    InputError,
    Process,
    Study,
    calibrate,
    param,
    posterior,
    simulate,
    state,
)
from prefect_ensemble.analysis.scoring.live import LiveScores
from prefect_ensemble.analysis.scoring.scorecard import read_scorecard
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.study.experiment import prepare
from tests.support import write

GAUGES = "time,river,flow,sd\n1,Wye,2,1\n2,Wye,4,1\n3,Wye,6,1\n2,Exe,10,2\n3,Exe,15,2\n9,Dee,1,1\n"


class Rise(Process):
    river: str = param("Exe")
    rate: float = param(2.0)
    flow: float = state()

    def initialize(self, ctx):
        self.flow = 0.0

    def step(self, ctx):
        self.flow += self.rate


def study(folder, gauge=None, **keys):
    observed = {"name": "g", "file": write(folder, gauges_csv=GAUGES), "compare": "flow"}
    observed |= {"metrics": ["mae", "crps"]} | (gauge or {})
    return Study(
        model=Rise, clock={"stop": 3, "step": 1}, validation=observed, store=folder / "s", **keys
    )


def test_each_member_is_scored_against_its_own_site(tmp_path):
    both = study(tmp_path, sweep={"river": ["Wye", "Exe"], "rate": [2, 5]})
    results, place = simulate(both, tmp_path / "s"), locate(tmp_path / "s")
    assert results.g__flow__mae.values.ravel().tolist() == [0, 6, 7.5, 0]
    # Of two members, one of which is right, the CRPS is a quarter of their distance.
    assert results.g__flow__crps.item() == pytest.approx((3 + 6 + 9 + 6 + 9) / 4 / 5)
    [tally] = read_scorecard(place, both).observations
    assert (tally.used, tally.members, tally.partial) == (5, 4, 0)
    assert LiveScores(place, read_catalog(place), both).read().standings[0].median == 3


def test_a_fixed_parameter_picks_its_site(tmp_path):
    assert simulate(study(tmp_path)).g__flow__mae.item() == 7.5


def test_a_dimension_of_an_array_is_matched_too(tmp_path):
    data = xr.DataArray([[2.0, 7.0]], {"time": [1], "rate": [2, 5]})
    results = simulate(study(tmp_path, {"file": None, "data": data}, sweep={"rate": [5, 2]}))
    assert results.g__flow__mae.values.tolist() == [2, 0]


@pytest.mark.parametrize(
    ("river", "message"),
    [("Usk", "no data for river = Usk"), ("Dee", "for river = Dee: .*missing")],
)
def test_a_site_without_observations_is_refused(tmp_path, river, message):
    with pytest.raises(InputError, match=message):
        simulate(study(tmp_path, sweep={"river": ["Wye", river]}))


def test_a_posterior_and_a_filter_need_one_site(tmp_path):
    error, rivers = {"error": {"normal": "sd"}}, ["Wye", "Exe"]
    with pytest.raises(InputError, match="differ by 'river'"):
        posterior(study(tmp_path, error, posterior={"ranges": {"river": {"choice": rivers}}}))
    filtered = {"observations": "g", "update": "flow"}
    with pytest.raises(InputError, match="differ by 'river'"):
        simulate(study(tmp_path, error, sweep={"river": rivers}, assimilate=filtered))


@pytest.mark.slow
def test_each_site_is_calibrated_by_its_own_likelihood(tmp_path):
    search = {
        "ranges": {"rate": [0, 9]},
        "for_each": "river",
        "objective": "likelihood",
        "budget": 24,
    }
    result = calibrate(
        study(
            tmp_path, {"error": {"normal": "sd"}}, sweep={"river": ["Wye", "Exe"]}, calibrate=search
        )
    )
    np.testing.assert_allclose([case["rate"] for case in result.cases], [2, 5], atol=0.05)


def test_a_filter_takes_in_only_the_site_of_a_default_and_refuses_several(tmp_path):
    visits = write(tmp_path, visits_csv="time,river,flow\n1,Wye,50\n2,Exe,10\n3,Wye,60\n")
    gauge = {"file": visits, "error": {"normal": 1}}
    filtered = {"observations": "g", "update": "flow"}
    one = study(tmp_path, gauge, sweep={"rate": [2, 5]}, assimilate=filtered)
    [observed] = prepare(one).assimilation.observed
    assert (observed.steps.tolist(), observed.values.tolist()) == ([2], [10])
    with pytest.raises(InputError, match="differ by 'river'"):
        prepare(one.replace(cases=[{"river": "Wye"}, {"river": "Exe"}]))
