import numpy as np
import pytest
from scipy import stats
from scipy.stats import qmc

from prefect_ensemble import InputError, Process, Study, param, state
from prefect_ensemble.store.place import in_memory
from prefect_ensemble.study.experiment import prepare
from prefect_ensemble.study.members import space_of
from tests.support import run


class Anything(Process):
    a: float = param(0.0)
    b: float = param(0.5)
    rate: float = param(1.0, gt=0)
    count: int = param(1)
    on: bool = param(False)
    scheme: str = param("upwind", choices=["upwind", "central"])
    y: float = state()

    def initialize(self, ctx):
        self.y = self.a


def study(ranges, require=(), n=512, method="sobol", **keys):
    sample = {"ranges": ranges, "require": require, "n": n, "method": method}
    return Study(model=Anything, sample=sample, **keys)


def drawn(*arguments, **keys):
    return prepare(study(*arguments, **keys)).members.columns


@pytest.mark.parametrize(
    ("written", "cdf"),
    [
        ({"uniform": [1, 5], "le": 3}, lambda x: (x - 1) / 2),
        ({"loguniform": ["1e-4", 0.1]}, lambda x: np.log(x / 1e-4) / np.log(1e3)),
        ({"normal": [2, 1], "ge": 0}, stats.truncnorm(-2, np.inf, 2).cdf),
        ({"normal": [0, 1], "ge": 10, "le": 11}, stats.truncnorm(10, 11).cdf),
        ({"lognormal": [5, 0.3]}, lambda x: stats.norm.cdf(np.log(x / 5) / 0.3)),
        ({"exponential": 0.2}, lambda x: 1 - np.exp(-x / 0.2)),
        ({"triangular": [0, 1, 4]}, lambda x: np.where(x < 1, x**2 / 4, 1 - (4 - x) ** 2 / 12)),
        (stats.gamma(2), lambda x: 1 - (1 + x) * np.exp(-x)),
    ],
)
def test_values_are_the_quantiles_of_the_design(written, cdf):
    shares = qmc.Sobol(1, rng=np.random.default_rng(0)).random(512)[:, 0]
    np.testing.assert_allclose(cdf(drawn({"rate": written})["rate"]), shares, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "written", "shares"),
    [
        ("on", [False, True], {False: 0.5, True: 0.5}),
        ("on", {"choice": [True, False]}, {False: 0.5, True: 0.5}),
        ("scheme", {"choice": ["upwind", "central"]}, {"central": 0.5, "upwind": 0.5}),
        ("count", {"choice": [1, 10, 100], "le": 10}, {1: 0.5, 10: 0.5}),
        ("count", {"normal": [2, 1], "ge": 1, "le": 3}, {1: 0.279, 2: 0.442, 3: 0.279}),
        ("count", {"uniform": [1, 4], "ge": 3}, {3: 0.5, 4: 0.5}),
        ("count", stats.binom(2, 0.5), {0: 0.25, 1: 0.5, 2: 0.25}),
    ],
)
def test_whole_numbers_truths_and_categories(name, written, shares):
    values, counts = np.unique(drawn({name: written, "a": [0, 1]})[name], return_counts=True)
    assert dict(zip(values.tolist(), counts / 512, strict=True)) == pytest.approx(shares, abs=0.005)


@pytest.mark.parametrize("method", ["sobol", "random", "lhs"])
def test_n_counts_the_members_that_pass(method):
    members = drawn({"a": [0, 1], "b": [0, 1]}, ["a < b"], method=method)
    assert len(members["a"]) == 512
    assert (members["a"] < members["b"]).all()
    assert members["a"].mean() == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.parametrize("method", ["sobol", "random"])
def test_a_constrained_sample_grows(method):
    place, ranges = in_memory(), {"a": stats.norm(), "b": [0, 1]}
    run(study(ranges, "a > b", 5, method), place)
    summary = run(study(ranges, "a > b", 12, method), place)
    assert (summary.cached, summary.computed, summary.failed) == (5, 7, 0)


def test_a_hypercube_is_recognised_by_its_distributions():
    place = in_memory()
    run(study({"a": stats.norm(0, 1)}, n=4, method="lhs"), place)
    assert run(study({"a": {"normal": [0, 1]}}, n=4, method="lhs"), place).cached == 4
    with pytest.raises(InputError, match="Latin hypercube"):
        run(study({"a": stats.norm(0, 2)}, n=4, method="lhs"), place)


def test_constraints_take_arithmetic_text_and_fixed_parameters():
    ranges = {"a": [-2, 2], "on": [0, 1], "scheme": {"choice": ["upwind", "central"]}}
    require = ["-1 < 2 * a + 1 <= b ** 2", "scheme == 'upwind' or on == true"]
    members = drawn(ranges, require, parameters={"b": "2"})
    assert [members["a"].min(), members["a"].max()] == pytest.approx([-1, 1.5], abs=0.02)
    pairs = set(zip(members["scheme"].tolist(), members["on"].tolist(), strict=True))
    assert pairs == {("upwind", False), ("upwind", True), ("central", True)}


@pytest.mark.parametrize(
    ("ranges", "require", "message"),
    [
        ({"a": {"normal": [0, 0]}}, [], "ranges.a: normal takes .*deviation above 0"),
        ({"a": {"normal": 1}}, [], r"normal takes \[mean, deviation\]"),
        ({"a": {"loguniform": [0, 1]}}, [], "low above 0"),
        ({"a": {"triangular": [0, 5, 4]}}, [], "rising order"),
        ({"a": {"nromal": [0, 1]}}, [], "Did you mean 'normal'"),
        ({"a": {"exponential": 1, "le": -1}}, [], "nothing of this exponential"),
        ({"count": {"normal": [0, 1], "ge": 0.2, "le": 0.8}}, [], "no whole number"),
        ({"count": {"loguniform": [0.2, 0.8]}}, [], "no whole number lies between 0.2 and 0.8"),
        ({"count": [1.2, 1.8]}, [], "no whole number"),
        ({"a": {"exponential": True}}, [], r"exponential takes \[mean\]"),
        ({"a": {"normal": [0, 1], "correlation": {"x": 2}}}, [], "'a' is a single value"),
        ({"a": {"choice": []}}, [], "nothing to choose"),
        ({"a": [0, np.inf]}, [], r"\[low, high\]"),
        ({"a": stats.norm}, [], "give the distribution its parameters"),
        ({"a": stats.norm(0, -1)}, [], "Check its parameters"),
        ({"rate": {"normal": [2, 1]}}, [], "more than 0.*Truncate it"),
        ({"scheme": [0, 1]}, [], "is text"),
        ({"scheme": {"choice": ["upwind", "centrl"]}}, [], "Did you mean 'central'"),
        ({"a": [0, 1]}, ["a > 2"], "none of .* meet 'a > 2'"),
        ({"a": [0, 1]}, ["a < 2e-5"], "only . of"),
        ({"a": [0, 1]}, ["a > 9 ** 9 ** 9"], "none of"),
        ({"a": [0, 1]}, ["a < rat"], "Did you mean 'rate'"),
        ({"a": [0, 1]}, ["a < count"], "no single value"),
        ({"a": [0, 1]}, ["a < scheme"], "treats text as a number"),
        ({"a": [0, 1]}, ["scheme != 'centrl'"], "Did you mean 'central'"),
        ({"a": [0, 1]}, ["a"], "not a comparison"),
        ({"a": [0, 1]}, ["a = 1"], "not a comparison"),
        ({"a": [0, 1]}, ["print(a) < 1"], "not a comparison"),
        ({"a": [0, 1]}, ["a.real < 1"], "not a comparison"),
        ({"a": [0, 1]}, ["a < " + "-" * 500 + "1"], "200 characters"),
    ],
)
def test_refusals(ranges, require, message):
    with pytest.raises(InputError, match=message):
        drawn(ranges, require, sweep={"count": [1, 2]})


@pytest.mark.parametrize(
    "written",
    [[1, 4], {"choice": [1, 5, 9]}, {"normal": [2, 1], "ge": 0}, {"normal": [0, 1], "ge": 3}],
)
def test_equal_members_snap_to_one_point(written):
    given = study({"a": [0, 1], "count": written})
    space = space_of(given, given.sample, Anything._variables, ())
    points = np.random.default_rng(0).random((200, 2))
    snapped, counts = space.snap(points), space.values("count", points)
    np.testing.assert_array_equal(snapped[:, 0], points[:, 0])
    np.testing.assert_array_equal(space.values("count", snapped), counts)
    assert len(np.unique(snapped[:, 1])) == len(np.unique(counts))


def test_sensitivity_refuses_a_constraint():
    with pytest.raises(InputError, match="cannot honour a constraint"):
        Study(model=Anything, sensitivity={"ranges": {"a": [0, 1]}, "require": "a < b"})
