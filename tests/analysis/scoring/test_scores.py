import numpy as np
import properscoring
import pytest
import xarray as xr

from prefect_ensemble import (
    EnsembleError,
    InputError,
    Process,
    Study,
    open_results,
    param,
    simulate,
    state,
)
from prefect_ensemble.analysis.scoring import comparison
from prefect_ensemble.analysis.scoring.scorecard import read_scorecard
from prefect_ensemble.analysis.scoring.scores import store_to_score, update_scores
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import locate
from prefect_ensemble.study.experiment import prepare
from prefect_ensemble.study.observations import opening
from prefect_ensemble.study.validation_check import check_validation
from tests.analysis.support import Counting, Plane, gauge, line, series
from tests.support import contents, run, write

RMS_TIME = np.sqrt(6)


def rescore(study, store):
    executor = Counting()
    with Lease(locate(store)) as writer:
        update_scores(writer, study, executor)
    return executor


def test_scores_lie_on_member_with_units():
    results = simulate(line())
    np.testing.assert_allclose(results.gauge__height__rmse, np.array([1, 0, 2]) * RMS_TIME)
    np.testing.assert_allclose(results.gauge__height__bias, [-2, 0, 4])
    assert results.gauge__height__rmse.dims == ("member",)
    assert results.gauge__height__rmse.units == "m"
    assert simulate(line(), grid=True).gauge__height__nse.sel(slope=2) == 1


def test_members_of_a_store_are_picked_by_their_scores(tmp_path):
    results = simulate(line(), tmp_path / "line.zarr")
    error = results.gauge__height__rmse
    assert results.where(error < 1, drop=True).slope.values.tolist() == [2]
    assert results.isel(member=error.argmin("member")).slope == 2
    assert results.height.chunks, "outputs stay lazy"


def test_times_are_matched_by_label_and_the_rest_is_counted():
    values, times = [7, 0.2, np.nan, 5, -999, 5, 0.4], [0.3, 0.1, 0.2, 0.25, 0, 9, 0.1]
    study = line(
        gauge(values, np.float32(times), missing=-999), clock={"stop": 0.4, "step": 0.1}, slopes=[1]
    )
    bias = simulate(study).gauge__height__bias
    assert bias.item() == pytest.approx((0.3 - 7 + 0.1 - 0.2 + 0.1 - 0.4) / 3)
    counts = bias.observations_used, bias.observations_missing, bias.observations_unmatched
    assert counts == (3, 2, 2)


def test_windows_take_the_dates_of_the_file_before_its_shift(tmp_path):
    file = write(tmp_path, seen_csv="date;level\n01.03.2012;1\n02.03.2012;3\n13.03.2012;20\n")
    shared = {"file": file, "compare": {"height": "level"}, "shift": "1d"}
    study = line(
        {"name": "early", "window": [None, "2012-03-02"]} | shared,
        {"name": "late", "window": {"start": "2012-03-02"}} | shared,
        clock={"start": "2012-03-01", "stop": "2012-03-20", "step": "1d"},
        slopes=[1],
    )
    results = simulate(study)
    assert (results.early__height__bias.item(), results.late__height__bias.item()) == (-0.5, -4)


def test_members_that_stop_early_or_fail_have_no_score(tmp_path):
    cases = [{}, {"stop_at": 2}, {"steepest": 0}, {"stop_at": 4}]
    study = line(gauge(compare=["height", "whole"]), sweep={}, cases=cases, retries=0)
    with pytest.warns(RuntimeWarning, match="1 of 4 members failed"):
        results = simulate(study, tmp_path / "s.zarr")
    for name in ("height", "whole"):
        np.testing.assert_equal(results[f"gauge__{name}__bias"].values, [-2, np.nan, np.nan, -2])
        np.testing.assert_equal(results[f"gauge__{name}__count"].values, [5, 3, np.nan, 5])
    card = read_scorecard(locate(tmp_path / "s.zarr"), study)
    assert [each.member for each in card.best] == [0, 3]
    assert "2 of 4 members scored" in str(card)
    assert "; 1 stopped early" in str(card)


def test_an_output_saved_at_the_end_is_compared_with_one_value():
    total = {"name": "total", "data": xr.DataArray(9.0), "compare": "height"}
    results = simulate(line(total, gauge(), outputs={"variables": "height", "at": "end"}))
    np.testing.assert_allclose(results.total__height__bias, [-5, -1, 7])
    np.testing.assert_allclose(results.gauge__height__bias, [-4, 0, 8])


def test_an_output_that_spans_a_clock_of_another_calendar():
    class Record(Process):
        days: np.ndarray = state(dims="time")

        def initialize(self, ctx):
            self.days = np.arange(4.0)

        def step(self, ctx):
            pass

    dates = np.array(["2012-02-28", "2012-02-29", "2012-03-01"], "M8[s]")
    study = Study(
        model=Record,
        clock={"start": "2012-02-27", "stop": "2012-03-02", "step": "1d", "calendar": "noleap"},
        validation=gauge([0, 50, 0], dates, compare="days"),
    )
    bias = simulate(study).gauge__days__bias
    assert (bias.item(), bias.observations_unmatched) == (1.5, 1)


def test_the_padding_of_an_output_that_grows_is_no_value():
    class Queue(Process):
        length: int = param(1)
        waiting: np.ndarray = state(dims="place")

        def initialize(self, ctx):
            self.waiting = np.ones(self.length, int)

    seen = {"name": "seen", "data": xr.DataArray([0, 0], {"place": [0, 2]}), "compare": "waiting"}
    results = simulate(Study(model=Queue, sweep={"length": [2, 3, 70]}, validation=seen))
    np.testing.assert_equal(results.seen__waiting__mae.values, [np.nan, 1, 1])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("name", ["map.nc", "map.zarr"])
def test_fields_are_matched_by_label_and_read_in_pieces(tmp_path, monkeypatch, name):
    monkeypatch.setattr(opening, "MAX_VALUES_IN_MEMORY", 5)
    monkeypatch.setattr(comparison, "VALUES_AT_ONCE", 20)
    labels = {"lon": np.float32([1, 2 / 3, 1 / 3]), "time": [4, 1, 2, 3], "y": [2, 0]}
    seen = xr.DataArray(np.random.default_rng(0).normal(12, 5, (3, 4, 2)), labels, name="depth")
    seen[1, 0, 0] = seen[:, 3] = np.nan
    (seen.to_netcdf if name.endswith(".nc") else seen.to_zarr)(tmp_path / name)

    def worst(simulated, observed):
        return np.abs(simulated - observed).max()

    survey = {"name": "map", "file": tmp_path / name, "rename": {"lon": "x"}, "compare": "depth"}
    study = Study(
        model=Plane,
        clock={"stop": 4, "step": 1},
        sweep={"slope": [0, 1, 2, 3, 5]},
        encoding={"depth": {"chunks": {"member": 2, "time": 2, "x": 2}}},
        validation=survey | {"metrics": ["rmse", worst, "crps", "coverage"], "interval": 1},
    )
    results = simulate(study)
    seen = seen[1:].rename(lon="x").assign_coords(x=[2 / 3, 1 / 3]).stack(pair=[...]).dropna("pair")
    simulated = (results.slope * seen.time + seen.x + 10 * seen.y).values
    error = simulated - seen.values
    np.testing.assert_allclose(results.map__depth__rmse, np.sqrt((error**2).mean(1)))
    np.testing.assert_allclose(results.map__depth__worst, np.abs(error).max(1))
    crps = properscoring.crps_ensemble(seen.values, simulated.T).mean()
    assert results.map__depth__crps.item() == pytest.approx(crps)
    assert results.map__depth__coverage == ((error.min(0) <= 0) & (error.max(0) >= 0)).mean()


def test_a_long_table_gives_the_points_of_a_field(tmp_path):
    file = write(tmp_path, wells_csv="time,x,y,depth\n1,0,1,10\n2,0,2,25\n")
    wells = {"name": "wells", "file": file, "compare": "depth"}
    results = simulate(Study(model=Plane, clock={"stop": 2, "step": 1}, validation=wells))
    assert results.wells__depth__mae.item() == 2


def test_only_what_has_changed_is_scored_again(tmp_path):
    store, first = tmp_path / "s.zarr", gauge(metrics=["rmse", "crps"])
    simulate(line(first), store)
    before = contents(store)
    assert not rescore(line(first), store).parts
    assert contents(store) == before

    run(line(first, slopes=[1, 2, 4, 5]), store)
    assert np.concatenate(rescore(line(gauge(metrics="rmse")), store).parts).tolist() == [3]
    assert "gauge__height__crps" not in xr.open_zarr(store)

    rescore(line(gauge([0, 5, 10, 15, 20], metrics="bias"), gauge(name="other")), store)
    results = open_results(store)
    np.testing.assert_allclose(results.gauge__height__bias, [-8, -6, -2, 0])
    np.testing.assert_allclose(results.other__height__bias, [-2, 0, 4, 6])
    assert "gauge__height__rmse" not in results


def test_a_longer_clock_and_a_damaged_score_are_scored_again(tmp_path):
    store = tmp_path / "s.zarr"
    short = simulate(line(clock={"stop": 2, "step": 1}), store)
    np.testing.assert_allclose(short.gauge__height__bias, [-1, 0, 2])
    np.testing.assert_allclose(simulate(line(), store).gauge__height__bias, [-2, 0, 4])
    (store / "gauge__height__bias" / "c.0").write_bytes(b"torn")
    np.testing.assert_allclose(simulate(line(), store).gauge__height__bias, [-2, 0, 4])


def test_editing_what_a_metric_imports_scores_again(tmp_path):
    file = write(
        tmp_path,
        metric_py="from weights import WEIGHT\ndef last(s, o): return WEIGHT * (s[-1] - o[-1])",
    )
    study = line(gauge(metrics=f"{file}:last"))
    for weight in (1, 100):
        write(tmp_path, weights_py=f"WEIGHT = {weight}")
        scores = simulate(study, tmp_path / "s.zarr").gauge__height__last
        np.testing.assert_allclose(scores, weight * np.array([-4, 0, 8]))


def test_a_faulty_metric_is_named():
    def broken(simulated, observed):
        return simulated - observed

    with pytest.raises(EnsembleError, match=r"broken\(simulated, observed\) must return") as caught:
        simulate(line(gauge(metrics=broken)))
    assert not isinstance(caught.value, InputError)  # the members were run and stored


def test_the_best_members_are_rerun_on_other_inputs(tmp_path):
    def study(level):
        rerun = {"best": 2, "parameters": {"level": level}, "clock": {"stop": 9, "step": 1}}
        return line(gauge(), gauge([100], [9], name="hill", rerun=rerun), slopes=[4, 2, 1])

    store = tmp_path / "s.zarr"
    np.testing.assert_equal(simulate(study(80), store).hill__height__bias.values, [np.nan, -2, -11])
    assert rescore(study(80), store).computed == 0
    assert rescore(study(90), store).computed == 2
    np.testing.assert_equal(open_results(store).hill__height__bias.values, [np.nan, 8, -1])
    np.testing.assert_equal(simulate(study(90)).hill__height__bias.values, [np.nan, 8, -1])


def test_only_the_study_that_ran_can_be_rerun(tmp_path):
    store, edited = tmp_path / "s.zarr", {"parameters": {"level": 1}}
    sets = gauge(), gauge(name="hill", rerun={})
    simulate(line(*sets), store)
    assert store_to_score(line(gauge(), store=store, **edited)).location == str(store)
    with pytest.raises(InputError, match=r"(?s)level, from 0.0 to 1.0.*as it ran"):
        store_to_score(line(*sets, store=store, **edited))


def test_scattered_points_are_counted_by_their_rows(tmp_path):
    file = tmp_path / "points.csv"
    file.write_text("time,x,y,depth\n1,0,0,1\n1,0,1,\n2,0,2,22\n2,0,2.5,9\n9,0,1,5\n")
    seen = {"name": "points", "file": file, "compare": "depth"}
    score = simulate(Study(model=Plane, clock={"stop": 2, "step": 1}, validation=seen))
    counts = score.points__depth__rmse.attrs
    assert [counts[f"observations_{each}"] for each in ("used", "missing", "unmatched")] == [
        2,
        1,
        2,
    ]
    assert score.points__depth__rmse == 0


def test_other_units_are_refused():
    def check(units, **keys):
        check_validation(
            prepare(line(gauge(data=series([0, 1]).assign_attrs(units=units), **keys)))
        )

    check("Metres")
    check("m above datum", same_units=True)
    for units in ("mm", "m2", "m/s", "0.1 m"):
        with pytest.raises(InputError, match=f"are in {units}, and the output is in m"):
            check(units)


def test_a_rerun_that_fails_is_named_and_costs_no_other_score(tmp_path):
    study = line(gauge(), gauge(name="hill", rerun={"parameters": {"steepest": 0}}))
    with pytest.raises(EnsembleError, match=r"(?s)The rerun for 'hill' failed.*too steep"):
        simulate(study, tmp_path / "s.zarr")
    np.testing.assert_allclose(open_results(tmp_path / "s.zarr").gauge__height__bias, [-2, 0, 4])


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ([gauge([1, 2], [10, 11])], "run from 10 to 11, and the output from 0 to 4"),
        ([gauge([1], [0.5])], "no time is one at which the output is saved"),
        ([gauge(window=[7, 9])], "no time within the window"),
        ([gauge([np.nan])], "every value of 'height' .* is missing"),
        ([gauge([1], np.array(["2012-01-01"], "M8[s]"))], "dates, but the clock has none"),
        ([gauge(compare="heigth")], "Did you mean 'height'"),
        ([gauge(data=series([1, 2]).expand_dims(site=2))], r"dimensions \(site, time\)"),
        ([gauge(metrics="rsme")], "Did you mean 'rmse'"),
        ([gauge(metrics="absent.py:f")], "there is no file"),
        ([gauge(metrics=lambda s, o: 0)], "cannot be named '<lambda>'"),
        ([gauge(fill="hold")], "never filled"),
        ([gauge(name="../up")], "name"),
        ([gauge(), gauge()], "2 sets are named 'gauge'"),
        ([gauge(rerun={})], "a set without it"),
        ([gauge(), gauge(name="b", rerun={"parameters": {"levle": 1}})], "Did you mean 'level'"),
        ([gauge(), gauge(name="b", rerun={"clock": {"values": [7, 8]}})], "validation.b: no time"),
    ],
)
def test_a_set_that_cannot_be_scored_is_refused_beforehand(sets, message):
    with pytest.raises(InputError, match=message):
        check_validation(prepare(line(*sets)))


def test_places_that_never_meet_are_refused_before_a_store_is_made(tmp_path):
    seen = series([1]).expand_dims(x=[50.0], y=[0])
    study = Study(
        model=Plane, clock={"stop": 1, "step": 1}, validation=gauge(data=seen, compare="depth")
    )
    with pytest.raises(InputError, match="no label of 'x'"):
        simulate(study, tmp_path / "s.zarr")
    assert not list(tmp_path.iterdir())
