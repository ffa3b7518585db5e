"""The built-in models, against mathematics."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.special import lambertw

from prefect_ensemble import Process, Study, link, simulate, state
from prefect_ensemble.gallery.diffusion import diffusion
from tests.support import clock


def solve_sir(beta, gamma, days, population=763):
    def slope(_, y):
        new = beta * y[0] * y[1] / population
        return [-new, new - gamma * y[1], gamma * y[1]]

    start = [population - 1, 1, 0]
    return solve_ivp(slope, (0, days[-1]), start, "DOP853", days, rtol=1e-12, atol=1e-12).y


def sir(stop, step):
    given = {"beta": 1.7, "gamma": 0.45, "population": 763}
    outputs = {"variables": ["susceptible", "infected", "recovered"], "at": "end"}
    return simulate(Study(model="sir", clock=clock(stop, step), parameters=given, outputs=outputs))


def test_sir_converges_at_fourth_order():
    exact = solve_sir(1.7, 0.45, [4])[1, 0]
    coarse, fine = (abs(sir(4, step).infected.item() - exact) for step in (0.05, 0.025))
    assert np.log2(coarse / fine) == pytest.approx(4, abs=0.1)


def test_sir_keeps_its_people_and_reaches_the_final_size():
    end, r0 = sir(120, 0.1), 1.7 / 0.45
    assert (end.susceptible + end.infected + end.recovered).item() == pytest.approx(763, rel=1e-12)
    escaped = -lambertw(-r0 * 762 / 763 * np.exp(-r0)).real / r0
    assert end.susceptible.item() / 763 == pytest.approx(escaped, rel=1e-4)


class Cosine(Process):
    x = link("grid")
    y = link("grid")
    field = state(dims=("y", "x"))

    def initialize(self, ctx):
        self.field = np.outer(np.cos(2 * np.pi * self.y), np.cos(np.pi * self.x))


def test_diffusion_damps_a_cosine_at_the_exact_rate_to_second_order():
    def error(size):
        study = Study(
            model=diffusion.replace(start=Cosine),
            clock=clock(1, 0.5),
            parameters={"grid__size": size},
        )
        field = simulate(study).tracer__concentration[0]
        return abs(field[-1] - field[0] * np.exp(-0.01 * 5 * np.pi**2)).max().item()

    assert np.log2(error(32) / error(64)) == pytest.approx(2, abs=0.15)
    assert error(64) < 1e-4


def test_diffusion_keeps_its_mass_and_stays_positive_at_any_step():
    outputs = ["tracer__mass", "tracer__concentration"]
    stored = simulate(Study(model="diffusion", clock=clock(20, 10), outputs=outputs))
    np.testing.assert_allclose(stored.tracer__mass, 2 * np.pi * 0.1**2, rtol=1e-5)
    np.testing.assert_allclose(stored.tracer__mass, stored.tracer__mass[0, 0].item(), rtol=1e-12)
    assert stored.tracer__concentration.min() > 0
