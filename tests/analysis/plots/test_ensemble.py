"""The numbers behind the pictures, and the command that draws them."""

import itertools

import numpy as np
import pytest
from matplotlib.image import imread

from prefect_ensemble import Process, Study, index, param, simulate, state
from prefect_ensemble.analysis.plots import sample as plot_data
from prefect_ensemble.analysis.plots.ensemble import draw_ensemble
from prefect_ensemble.analysis.plots.parts import label_x, new_figure, quantiles
from prefect_ensemble.analysis.plots.sample import StoreSample
from prefect_ensemble.cli import main
from prefect_ensemble.store.place import Place, locate
from tests.integration.models import Shapes, Talkative, Walk

CLOCK = {"start": 0, "stop": 4, "step": 1}


def stored(folder, model, clock=CLOCK, **keys):
    simulate(Study(model=model, clock=clock, **keys), folder / "store.zarr")
    return locate(folder / "store.zarr")


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("shapes"), Shapes, sweep={"slope": list(range(1, 22))})


def test_quantiles_equal_numpys_where_values_are_missing():
    rng = np.random.default_rng(1)
    values = np.where(rng.random((30, 4, 5)) < 0.3, np.nan, rng.normal(size=(30, 4, 5)))
    shares = [0, 0.05, 0.5, 1]
    np.testing.assert_allclose(quantiles(values, shares), np.nanquantile(values, shares, axis=0))


def test_a_series_is_drawn_as_its_median_and_bands(shapes):
    (axes,) = draw_ensemble(StoreSample(shapes), ["height"]).axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), 11 * np.arange(5))
    corners = [band.get_paths()[0].vertices for band in axes.collections]
    assert [set(each[each[:, 0] == 1, 1]) for each in corners] == [{6, 16}, {2, 20}]


def test_a_field_is_drawn_as_the_map_of_its_last_median(shapes):
    axes, _ = draw_ensemble(StoreSample(shapes), ["field"]).axes
    np.testing.assert_array_equal(axes.collections[0].get_array(), [[44, 45, 46], [54, 55, 56]])
    assert axes.get_title("left") == "field\nmedian of 21 members, time = 4"
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x (km)", "y (km)")


def test_codes_are_drawn_as_shares(shapes):
    (axes,) = draw_ensemble(StoreSample(shapes), ["cover"]).axes
    assert [bar.get_height() for bar in axes.patches] == pytest.approx([100 / 3, 200 / 3])
    assert [label.get_text() for label in axes.get_xticklabels()] == ["sea", "land"]


def test_what_is_no_result_is_not_drawn(tmp_path):
    cases = [{"slope": 1, "last": 2}, {"slope": 3, "last": 3}]
    sample = StoreSample(stored(tmp_path, Shapes, cases=cases))
    nan = np.nan
    np.testing.assert_array_equal(
        sample.panels("count")[0].values, [[0, 1, 2, nan, nan], [0, 1, 2, 3, nan]]
    )
    assert sample.panels("field")[0].where == "time = 3"


def test_a_title_counts_only_the_members_that_are_drawn(tmp_path):
    sample = StoreSample(stored(tmp_path, Shapes, sweep={"last": [2, 3, 9]}))
    titles = {axes.get_title("left") for axes in draw_ensemble(sample, ["field", "count"]).axes}
    assert {"field\n1 of 3 members, time = 4", "count\n3 members, 1 at the end"} <= titles


def test_axes_are_sorted_and_categories_are_named(tmp_path):
    class Herds(Process):
        z: np.ndarray = index()
        kind: np.ndarray = index()
        size: np.ndarray = state(dims=("kind", "z"))

        def initialize(self, ctx):
            self.z, self.kind = np.array([0, 5, 1]), np.array(["hare", "fox"])
            self.size = np.outer([1, 10], self.z)

    axes, _ = draw_ensemble(StoreSample(stored(tmp_path, Herds))).axes
    np.testing.assert_array_equal(axes.collections[0].get_array(), [[0, 1, 5], [0, 10, 50]])
    assert [label.get_text() for label in axes.get_yticklabels()] == ["hare", "fox"]


def test_padding_is_not_drawn(shapes):
    values = StoreSample(shapes, among=np.array([0, 4])).panels("ragged")[0].values
    assert np.isfinite(values).sum(axis=1).tolist() == [1, 5]


def test_failed_members_are_left_out(tmp_path):
    with pytest.warns(RuntimeWarning):
        outputs = [{"variables": ["distance"], "at": "end"}]
        place = stored(tmp_path, Talkative, sweep={"speed": [1, 13, 2]}, outputs=outputs)
    assert StoreSample(place).panels("distance")[0].values.tolist() == [4, 8]
    assert sum(bar.get_height() for bar in draw_ensemble(StoreSample(place)).axes[0].patches) == 2


def test_dates_are_drawn_as_dates(tmp_path):
    place = stored(tmp_path, Walk, {"start": "2020-02-28", "stop": "2020-03-01", "step": "1d"})
    assert str(StoreSample(place).panels("position")[0].axes[0].values[1]) == "2020-02-29T00:00:00"


def test_the_hours_of_a_day_do_not_run_into_each_other():
    figure = new_figure(3.7, 3.2)
    axes, hours = figure.subplots(), np.arange("2020-12-29T00", "2020-12-30T01", dtype="M8[h]")
    axes.plot(hours, np.linspace(18.5, 20.5, 25))
    axes.margins(x=0)
    label_x(axes, hours, "time")
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
    assert min(right.x0 - left.x1 for left, right in itertools.pairwise(boxes)) > 10


def test_a_large_store_is_sampled(tmp_path, monkeypatch):
    place = stored(
        tmp_path,
        Talkative,
        {"start": 0, "stop": 99, "step": 1},
        sweep={"speed": list(range(100, 180))},
        encoding={"distance": {"chunks": {"member": 2, "time": 25}}},
    )
    keys, get = [], Place.get
    monkeypatch.setattr(Place, "get", lambda self, key: keys.append(key) or get(self, key))
    monkeypatch.setattr(plot_data, "MOST_CHUNKS", 20)
    panel = StoreSample(place).panels("distance")[0]
    assert sum(key.startswith("distance/") for key in keys) == 20
    np.testing.assert_array_equal(panel.values, np.outer(panel.values[:, 1], np.arange(100)))
    assert "10 sampled from 80" in draw_ensemble(StoreSample(place)).axes[0].get_title("left")


class Flood(Process):
    base: float = param(4.5)
    flow: float = state(units="m3/s")

    def initialize(self, ctx):
        self.flow = self.base

    def step(self, ctx):
        self.flow = {1233: 109, 2001: -7}.get(ctx.step, self.base)


@pytest.mark.parametrize("members", [1, 7])
def test_thinning_keeps_a_flood_of_one_day_in_its_place(tmp_path, monkeypatch, members):
    monkeypatch.setattr(plot_data, "MOST_VALUES", 12_000)
    place = stored(tmp_path, Flood, {"stop": 3650, "step": 1}, replicates=members)
    (axes,) = draw_ensemble(StoreSample(place)).axes
    x, y = axes.lines[0].get_data()
    assert {(at, flow) for at, flow in zip(x, y, strict=True) if flow != 4.5} == {
        (1234, 109),
        (2002, -7),
    }
    assert (x[0], x[-1]) == (0, 3650) and len(x) < 800
    assert "thinned: extremes of every 10 values" in axes.get_title("left")


def test_a_thinned_map_keeps_a_peak_and_a_pit_of_one_cell(tmp_path):
    class Spots(Process):
        level = state(dims=("y", "x"))

        def initialize(self, ctx):
            self.level = np.ones((5, 1000))
            self.level[1, 301], self.level[3, 998] = 9, -4

    axes, _ = draw_ensemble(StoreSample(stored(tmp_path, Spots))).axes
    cells = axes.collections[0].get_array()
    assert (cells.shape, cells[1, 100], cells[3, 332], (cells != 1).sum()) == ((5, 334), 9, -4, 2)
    assert "thinned" in axes.get_title("left")


def test_each_scenario_has_its_own_curve_and_map(tmp_path):
    place = stored(tmp_path, Shapes, sweep={"slope": [3, 1, 2]}, replicates=5)
    sample = StoreSample(place, where={"slope": ["1", "3"]}, by="slope")
    figure = draw_ensemble(sample, ["height", "field"])
    series, *maps = (axes for axes in figure.axes if axes.get_title("left"))
    ends = {
        line.get_label(): line.get_ydata()[-1]
        for line in series.lines
        if line.get_label().startswith("slope")
    }
    assert ends == {"slope = 1": 4, "slope = 3": 12}
    assert [each.get_title("left").splitlines()[1] for each in maps] == list(ends)
    assert {each.collections[0].get_clim() for each in maps} == {(4, 12 + 12)}
    assert figure.get_suptitle() == "Members with slope = 1 or 3"


@pytest.mark.slow
def test_the_command_draws_every_kind_of_output(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["plot", shapes.location]) == 0
    assert capsys.readouterr().out == "store.png\n"
    assert imread("store.png").std() > 0.1
    assert main(["plot", shapes.location, "-o", "new/one.svg", "--variables", "count"]) == 0
    assert "<svg" in (tmp_path / "new/one.svg").read_text()
    some = ["--by", "slope", "--where", "slope=1", "--where", "slope=21", "--variables", "height"]
    assert main(["plot", shapes.location, "-o", "two.svg", *some]) == 0
    assert "slope = 21" in (tmp_path / "two.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--variables", "hieght"], "Did you mean 'height'"),
        (["--variables", "word"], "real numbers"),
        (["--by", "slop"], "by: 'slop' does not vary between members. Did you mean 'slope'"),
        (["--by", "slope"], "has 21 values, and a picture can tell 8 apart. Choose some"),
        (["--where", "slope=99"], "no member has slope = 99"),
        (["-o", "picture.doc"], "End it in .png"),
    ],
)
def test_the_command_refuses_what_it_cannot_draw(shapes, capsys, options, message):
    assert main(["plot", shapes.location, *options]) == 2
    assert message in capsys.readouterr().err
