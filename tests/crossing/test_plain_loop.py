"""Whatever features meet, and whatever befalls the run, a store holds what a plain loop gives."""

import random

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import Process, Study, param, state
from tests.engine.faults import Crash, dying
from tests.support import in_memory, results, run

END, SPIN_UP, ERROR = 12, 4, 0.5
OUTPUTS = ["level", {"variables": "level", "reduce": ["mean", "max"], "every": 4, "dim": "spell"}]


class Tank(Process):
    leak: float = param(0.5)
    rain: float = param(0.0)
    level: float = state()

    def initialize(self, ctx):
        self.level, self.soaked = 8 + 0 * self.leak, 0 * self.leak

    def step(self, ctx):
        self.soaked = 0.5 * self.soaked + self.rain
        self.level = self.level * (1 - self.leak) + self.soaked


class Tanks(Tank):
    vectorized = True


class Compiled(Tank):
    compiled = True


def plain_loop(leaks, rain, start, stop, readings):
    """The levels from `start` on, by member. Only from there on are readings taken in."""
    leaks = np.array(leaks)
    level, soaked, levels = np.full(len(leaks), 8.0), 0.0, []
    for time in range(stop + 1):
        if time in readings:  # the square-root Kalman filter of one variable
            mean, variance = level.mean(), level.var(ddof=1)
            gain = variance / (variance + ERROR**2)
            level = mean + gain * (readings[time] - mean) + np.sqrt(1 - gain) * (level - mean)
        levels.append(level)
        soaked = 0.5 * soaked + rain[time]
        level = level * (1 - leaks) + soaked
    return np.array(levels[start:]).T


def series(values):
    return xr.DataArray(list(values.values()), {"time": list(values)}, name="level")


def cross(model, seed, folder):
    rng = random.Random(seed)
    rain = {time: rng.randint(0, 4) / 2 for time in range(END + 1)}
    leaks = rng.sample([0.125, 0.25, 0.375, 0.5, 0.625, 0.75], 6)
    start, is_filtered = rng.choice([0, SPIN_UP]), rng.random() < 0.5
    times = rng.sample(range(start + 2, END + 1), 4) * is_filtered
    readings = {time: rng.uniform(2, 6) for time in sorted(times)}
    keys = {"model": model, "outputs": OUTPUTS, "batch_size": rng.choice([None, 1, 4])}
    keys["checkpoint"] = {"every_steps": rng.choice([None, 2, 3]), "revise_within": END}

    def study(first, stop, members, **more):
        parts = {"parameters": {"rain": series(rain)}, "sweep": {"leak": leaks[:members]}}
        return Study(clock={"start": first, "stop": stop, "step": 1}, **parts | keys | more)

    if start:
        run(study(0, start, 6), folder / "spin_up.zarr")
        keys["start_from"] = folder / "spin_up.zarr"
    if is_filtered:
        gauge = {"data": series(readings), "compare": "level", "error": {"normal": ERROR}}
        keys["validation"] = {"name": "gauge", **gauge}
        keys["assimilate"] = {"observations": "gauge", "update": "level", "inflation": 1}
        keys["encoding"] = {"level": {"chunks": {"member": rng.choice([2, 6])}}}
    place, members = in_memory(), 6 if is_filtered else 2
    earliest = max(start + 1, min(readings, default=0))
    for stop in sorted({*rng.choices(range(earliest, END + 1), k=2), END}):
        members = rng.randint(members, 6)
        if rng.random() < 0.5:  # a correction, for which the members go back
            rain[rng.randrange(start + 1, END)] += 1
        doomed = dying(place, rng.randrange(60))
        try:
            run(study(start, stop, members), doomed)
        except Crash:
            doomed.volume.bury(place.lock, lose="some")
        run(study(start, stop, members), place)
        found, expected = results(place), plain_loop(leaks[:members], rain, start, stop, readings)
        found = found.swap_dims(member="leak").sel(leak=leaks[:members])
        np.testing.assert_allclose(found.level, expected, rtol=1e-9)
        spells = [expected[:, first : first + 4] for first in range(1, stop - start + 1, 4)]
        np.testing.assert_allclose(found.level_mean.T, [each.mean(axis=1) for each in spells])
        np.testing.assert_allclose(found.level_max.T, [each.max(axis=1) for each in spells])


@pytest.mark.parametrize(
    ("model", "seeds"),
    [
        (Tank, range(4)),
        (Tanks, range(4, 8)),
        (Compiled, range(8, 10)),
        *(
            pytest.param(model, range(10, 22), marks=pytest.mark.slow)
            for model in (Tank, Tanks, Compiled)
        ),
    ],
)
def test_sweeps_kills_growth_statistics_start_from_filters_and_rewinding(model, seeds, tmp_path):
    for seed in seeds:
        print("seed", seed)
        cross(model, seed, tmp_path / str(seed))
