import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.spatial.distance import cdist

from prefect_ensemble import InputError, Process, Study, index, param, simulate, state
from prefect_ensemble.study.experiment import prepare
from prefect_ensemble.study.ranges.correlation import Correlation

DEPTHS = np.array([0.0, 1.0, 10.0])


class Ground(Process):
    logk: np.ndarray = param(np.zeros((4, 5)), dims=("y", "x"))
    wells: np.ndarray = param(np.zeros(2, int), dims="well")
    rate: float = param(1.0)
    total: float = state()

    def initialize(self, ctx):
        self.total = float(self.logk.sum())


class Column(Process):
    depth: np.ndarray = index()
    stretch: float = param(1.0)
    heat: np.ndarray = param(dims="depth")
    warmest: float = state()

    def initialize(self, ctx):
        self.depth = self.stretch * DEPTHS
        self.warmest = self.heat.max()


def drawn(model, ranges, n=4000, require=(), **keys):
    sample = {"ranges": ranges, "n": n, "method": "random", "require": require}
    return prepare(Study(model=model, sample=sample, **keys)).members.columns


def test_the_factor_gives_the_exponential_correlation():
    y, x = np.arange(20) / 6, np.arange(25) ** 1.2 / 9
    correlation, cells = Correlation((20, 25), {0: y, 1: x}), np.eye(500)
    factor = correlation.colour(cells).T
    places = np.stack(np.meshgrid(y, x, indexing="ij"), axis=-1).reshape(-1, 2)
    np.testing.assert_allclose(factor @ factor.T, np.exp(-cdist(places, places)), atol=0.02)
    np.testing.assert_allclose(correlation.transposed(cells), factor, atol=1e-12)


def test_a_dimension_that_is_not_named_is_independent():
    field = drawn(Ground, {"logk": {"normal": [0, 1], "correlation": {"x": 2}}})["logk"]
    along_x = np.exp(-np.abs(np.subtract.outer(range(5), range(5))) / 2)
    np.testing.assert_allclose(
        np.cov(field.reshape(-1, 20).T), np.kron(np.eye(4), along_x), atol=0.08
    )


def test_correlated_elements_keep_their_distribution():
    field = drawn(Ground, {"logk": {"uniform": [2, 3], "correlation": {"y": 3, "x": 3}}})["logk"]
    assert stats.kstest(field[:, 2, 3], stats.uniform(2, 1).cdf).pvalue > 0.01


def test_distances_are_in_the_labels_of_an_index():
    prior = {"normal": [0, 1], "correlation": {"depth": 4}}
    heat = drawn(Column, {"heat": prior}, parameters={"stretch": 2})["heat"]
    expected = np.exp(-np.abs(np.subtract.outer(DEPTHS, DEPTHS)) / 2)
    np.testing.assert_allclose(np.cov(heat.T), expected, atol=0.08)


def test_an_input_gives_the_shape_and_the_labels():
    value = xr.DataArray(np.zeros((1, 2)), {"y": [0], "x": [0, 500]})
    prior = {"normal": [0, 1], "correlation": {"x": 500}}
    field = drawn(Ground, {"logk": prior}, parameters={"logk": value})["logk"]
    assert field.shape == (4000, 1, 2)
    assert np.corrcoef(field[:, 0].T)[0, 1] == pytest.approx(np.exp(-1), abs=0.05)


@pytest.mark.slow
def test_labels_that_only_a_run_shows_are_not_taken_for_cells():
    def profile(heat=param(np.zeros(3), dims="depth")):  # noqa: B008
        return xr.Dataset({"flux": ("depth", -heat)}, {"depth": DEPTHS})

    sample = {"n": 2, "ranges": {"heat": {"normal": [0, 1], "correlation": {"depth": 4}}}}
    with pytest.raises(InputError, match=r"labels of 'depth' \(0 to 10\) only when it has run"):
        simulate(Study(model=profile, sample=sample))
    given = {"heat": xr.DataArray(np.zeros(3), {"depth": DEPTHS})}
    found = simulate(Study(model=profile, sample=sample, parameters=given))
    np.testing.assert_array_equal(
        found.heat, prepare(Study(model=Column, sample=sample)).members.columns["heat"]
    )


def test_a_larger_sample_begins_with_the_same_bits():
    ranges = {"logk": {"normal": [0, 1], "correlation": {"y": 2, "x": 2}}, "rate": [0, 1]}
    few, many = (drawn(Ground, ranges, n, ["rate > 0.5"])["logk"] for n in (1, 9))
    np.testing.assert_array_equal(few, many[:1])


def test_arrays_reach_the_model_and_the_store():
    sample = {"ranges": {"logk": [0, 1], "wells": [1, 3]}, "n": 16}
    results = simulate(Study(model=Ground, sample=sample))
    assert results.logk.dims == ("member", "y", "x")
    assert len(np.unique(results.logk)) == 16 * 20
    assert (results.wells.dtype.kind, *np.unique(results.wells)) == ("i", 1, 2, 3)
    np.testing.assert_allclose(results.total, results.logk.sum(["y", "x"]))


@pytest.mark.parametrize(
    ("correlation", "require", "message"),
    [
        ({"z": 2}, [], "correlation: 'logk' has no dimension 'z'"),
        ({"x": 0}, [], "a distance above 0"),
        ({"x": True}, [], "a distance above 0"),
        (6, [], "for each dimension"),
        ({"x": 0.1}, [], "distances count its cells"),
        (None, ["logk < 1"], "compares single values"),
    ],
)
def test_refusals(correlation, require, message):
    with pytest.raises(InputError, match=message):
        drawn(Ground, {"logk": {"normal": [0, 1], "correlation": correlation}}, 2, require)
