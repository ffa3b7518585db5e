"""The numbers behind the pictures, and the command that draws them."""

import numpy as np
import pytest
from matplotlib.image import imread

from prefect_ensemble import Process, Study, index, simulate, state
from prefect_ensemble.analysis.plots import sample as plot_data
from prefect_ensemble.analysis.plots.ensemble import draw_ensemble
from prefect_ensemble.analysis.plots.parts import quantiles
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
        sample.panel("count").values, [[0, 1, 2, nan, nan], [0, 1, 2, 3, nan]]
    )
    assert sample.panel("field").where == "time = 3"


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
    values = StoreSample(shapes, among=np.array([0, 4])).panel("ragged").values
    assert np.isfinite(values).sum(axis=1).tolist() == [1, 5]


def test_failed_members_are_left_out(tmp_path):
    with pytest.warns(RuntimeWarning):
        outputs = [{"variables": ["distance"], "at": "end"}]
        place = stored(tmp_path, Talkative, sweep={"speed": [1, 13, 2]}, outputs=outputs)
    assert StoreSample(place).panel("distance").values.tolist() == [4, 8]
    assert sum(bar.get_height() for bar in draw_ensemble(StoreSample(place)).axes[0].patches) == 2


def test_dates_are_drawn_as_dates(tmp_path):
    place = stored(tmp_path, Walk, {"start": "2020-02-28", "stop": "2020-03-01", "step": "1d"})
    assert str(StoreSample(place).panel("position").axes[0].values[1]) == "2020-02-29T00:00:00"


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
    panel = StoreSample(place).panel("distance")
    assert sum(key.startswith("distance/") for key in keys) == 20
    np.testing.assert_array_equal(panel.values, np.outer(panel.values[:, 1], np.arange(100)))
    assert "10 sampled from 80" in draw_ensemble(StoreSample(place)).axes[0].get_title("left")


def test_the_command_draws_every_kind_of_output(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["plot", shapes.location]) == 0
    assert capsys.readouterr().out == "store.png\n"
    assert imread("store.png").std() > 0.1
    assert main(["plot", shapes.location, "-o", "new/one.svg", "--variables", "count"]) == 0
    assert "<svg" in (tmp_path / "new/one.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--variables", "hieght"], "Did you mean 'height'"),
        (["--variables", "word"], "real numbers"),
        (["-o", "picture.doc"], "End it in .png"),
    ],
)
def test_the_command_refuses_what_it_cannot_draw(shapes, capsys, options, message):
    assert main(["plot", shapes.location, *options]) == 2
    assert message in capsys.readouterr().err
