"""A vectorized helper's member axis is declared or measured, and otherwise the study is refused."""

import numpy as np
import pytest

from prefect_ensemble import InputError, Process, Study, param, simulate, state


def summing(make, read, made_at=0, **declared):
    """Each member adds up its rate in a helper that `make` gives, from step `made_at` on."""

    class Summing(Process):
        vectorized = True
        member_axes = declared
        rate: float = param(1.0)
        total: float = state()

        def initialize(self, ctx):
            self.total, self.kept = 0 * self.rate, None

        def step(self, ctx):
            if ctx.step >= made_at:
                before = 0 if self.kept is None else read(self.kept)
                self.total = before + self.rate
                self.kept = make(self.total)

    return Summing


def continued(folder, model):
    """Three members take three steps, and two of them, in another order, take two more."""
    first = Study(model=model, clock={"stop": 3, "step": 1}, sweep={"rate": [1, 10, 100]})
    simulate(first, folder / "first.zarr")
    later = {"clock": {"start": 3, "stop": 5, "step": 1}, "sweep": {"rate": [100, 1]}}
    return simulate(first.replace(start_from=folder / "first.zarr", **later)).total[:, -1]


def columns(total):
    return np.stack([total, 0 * total, 0 * total])


@pytest.mark.parametrize(
    ("model", "steps"),
    [
        (summing(columns, lambda kept: kept[0]), 5),
        (summing(list, np.array), 5),
        (summing(columns, lambda kept: kept[0], made_at=1, kept=1), 3),
        (summing(list, np.array, made_at=1, kept=0), 3),
        (
            summing(
                lambda total: {"sums": total, "gains": np.array([1, 2, 3])},
                lambda kept: kept["sums"] * kept["gains"][0],
                made_at=1,
                **{"kept": 0, "kept.gains": None},
            ),
            3,
        ),
    ],
)
def test_each_member_takes_its_own_share(tmp_path, model, steps):
    assert continued(tmp_path, model).values.tolist() == [100 * steps, steps]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (summing(columns, lambda kept: kept[0], made_at=1), "is made after the first step"),
        (summing(list, np.array, made_at=1), "is filled after the first step"),
        (summing(lambda total: total.repeat(2), lambda kept: kept[::2]), "has no single axis"),
        (summing(np.diag, np.diag), "has no single axis"),
        (
            summing(lambda total: dict(enumerate(total)), lambda kept: np.array([*kept.values()])),
            "has keys that depend on the members",
        ),
        (summing(lambda total: total[None], lambda kept: kept[0], kept=0), "has the shape"),
    ],
)
def test_an_uncertain_axis_is_refused(tmp_path, model, reason):
    with pytest.raises(InputError, match=rf"Summing\.kept {reason}.*member_axes"):
        continued(tmp_path, model)


def test_what_a_models_own_save_state_returns_is_dealt_out_too(tmp_path):
    class Saving(summing(columns, lambda kept: kept[0])):
        def save_state(self):
            return self.total, self.kept

        def load_state(self, saved):
            self.total, self.kept = saved

    assert continued(tmp_path, Saving).values.tolist() == [500, 5]
