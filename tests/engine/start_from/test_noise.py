"""The random numbers of a study that starts from another."""

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import InputError, Process, Study, param, simulate, state
from prefect_ensemble.engine.start_from.lineage import Lineage
from prefect_ensemble.format import Rule
from prefect_ensemble.study.members import Members
from tests.engine.assimilation.models import series


class Walk(Process):
    push: float = param(0.0)
    tag: float = param(0.0)
    x: float = state()

    def initialize(self, ctx):
        self.x = ctx.rng.normal()

    def step(self, ctx):
        self.x = self.x + self.push + ctx.rng.normal()


class Walks(Walk):
    vectorized = True


def walk(start, model=Walk, **keys):
    return Study(model=model, clock={"start": start, "stop": start + 2, "step": 1}, **keys)


def filtered(store, **keys):
    gauge = {"name": "g", "data": series([0], [1]), "compare": "x", "error": {"normal": 1}}
    study = walk(0, validation=gauge, assimilate={"observations": "g", "update": "x"}, **keys)
    return simulate(study, store).x.values[:, -1]


@pytest.mark.parametrize("model", [Walk, Walks])
def test_no_study_of_a_chain_repeats_a_draw_of_another(tmp_path, model):
    """The clock of `c` is that of `b`, and `d` starts from `a` on a later night."""
    a, b = tmp_path / "a", tmp_path / "b"
    found = [
        simulate(walk(0, model), a),
        simulate(walk(0, model, start_from={"store": a, "spin_up": True}), b),
        simulate(walk(0, model, start_from={"store": b, "spin_up": True})),
    ]
    simulate(Study(model=model, clock={"stop": 3, "step": 1}), a)
    found.append(simulate(walk(3, model, start_from=a)))
    assert len(np.unique(np.diff([each.x for each in found]).round(9))) == 8
    assert [each.prefect_ensemble_format for each in found] == [1, 3, 3, 3]


@pytest.mark.parametrize("takes", ["start_from", "cases"])
def test_scenarios_share_a_path_for_each_of_a_filters_members(tmp_path, takes):
    filtered(store := tmp_path / "a", sweep={"tag": [1, 2, 3]}, replicates=2)
    found = simulate(walk(2, sweep={"push": [0, 5]}, noise="common", **{takes: {"store": store}}))
    luck = (found.x[:, 1] - found.x[:, 0] - found.push).values.round(9)
    assert len(set(luck)) == 6
    np.testing.assert_array_equal(luck[found.push == 0], luck[found.push == 5])


@pytest.mark.parametrize("sweep", [{}, {"tag": [1, 2]}])
def test_every_state_of_a_filter_meets_every_trace(tmp_path, sweep):
    states = filtered(store := tmp_path / "a", sweep=sweep, replicates=4)
    traces = xr.DataArray([0.0, 100, 200], {"replicate": range(3)})
    study = walk(2, start_from=store, replicates=3, parameters={"push": traces})
    x = simulate(study, tmp_path / "b").x.values
    pairs = zip(x[:, 0], (x[:, 1] - x[:, 0]).round(-2), strict=True)
    assert sorted(pairs) == sorted((state, push) for state in states for push in (0, 100, 200))
    with pytest.raises(InputError, match="the state that start_from names"):
        more = xr.DataArray([0.0, 100, 200, 300], {"replicate": range(4)})
        simulate(study.replace(replicates=4, parameters={"push": more}), tmp_path / "b")


@pytest.mark.parametrize(("rules", "sources"), [([Rule.OWN_PATHS], [0, 2, 1]), ([], [0, 0, 1])])
def test_equal_draws_of_a_posterior_are_taken_in_turn(rules, sources):
    draws = Members({"size": np.array([1, 3, 1]), "replicate": np.array([5, 2, 9])})
    labels = {"size": np.array([1, 1, 3]), "replicate": np.array([0, 1, 0])}
    assert Lineage(draws, True, [], rules).sources(labels, 3).tolist() == sources


class Drift(Walk):
    field: np.ndarray = param(np.zeros(2), dims="cell")


class Drifts(Drift):
    vectorized = True


@pytest.mark.parametrize("model", [Drift, Drifts])
@pytest.mark.parametrize(("noise", "paths"), [("independent", 4), ("common", 1)])
def test_members_that_differ_in_a_field_alone(tmp_path, model, noise, paths):
    keys = {"sample": {"n": 4, "ranges": {"field": [0, 1]}}, "noise": noise}
    first = simulate(walk(0, model, **keys), tmp_path / "a").x.values
    second = simulate(walk(2, model, start_from=tmp_path / "a", **keys)).x.values
    np.testing.assert_array_equal(second[:, 0], first[:, -1])
    assert len(np.unique(first, axis=0)) == len(np.unique(np.diff(second), axis=0)) == paths
