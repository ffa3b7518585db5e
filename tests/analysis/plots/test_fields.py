import numpy as np
import pytest

from prefect_ensemble import Study, simulate
from prefect_ensemble.analysis.plots.ensemble import draw_ensemble
from prefect_ensemble.analysis.plots.fields import draw_fields, varied_arrays
from prefect_ensemble.analysis.plots.sample import StoreSample
from prefect_ensemble.cli import main
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate
from tests.analysis.support import line
from tests.study.ranges.test_arrays import Ground


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    store, ranges = tmp_path_factory.mktemp("fields") / "s.zarr", {"logk": [0, 1], "wells": [1, 9]}
    return store, simulate(Study(model=Ground, sample={"ranges": ranges, "n": 8}), store)


def test_a_field_gets_maps_of_its_mean_and_spread(sampled):
    place, results = locate(sampled[0]), sampled[1]
    catalog = read_catalog(place)
    assert varied_arrays(catalog) == ["logk", "wells"]
    maps, profile = draw_fields(place, catalog, ["logk", "wells"], np.arange(8)).subfigs
    mean, spread = (axes.collections[0].get_array() for axes in maps.axes[:2])
    np.testing.assert_allclose(mean, results.logk.mean("member"))
    np.testing.assert_allclose(spread, results.logk.std("member"))
    np.testing.assert_allclose(profile.axes[0].lines[0].get_ydata(), results.wells.median("member"))


@pytest.mark.parametrize(("names", "code"), [("logk", 0), ("logk,total", 2)])
def test_the_command_draws_arrays_apart_from_outputs(sampled, tmp_path, names, code):
    assert (
        main(["plot", str(sampled[0]), "--variables", names, "-o", str(tmp_path / "f.png")]) == code
    )


def test_series_on_a_logarithmic_scale(tmp_path):
    simulate(line(), tmp_path / "s")
    [axes] = draw_ensemble(StoreSample(locate(tmp_path / "s")), ["height"], is_log=True).axes
    assert axes.get_yscale() == "log"
